"""Switching a project's params.yaml to another preset."""

from pathlib import Path
from typing import Any

from shapewright.config.params import read_yaml_mapping
from shapewright.config.presets import create_round_trip_yaml, expand_preset, find_preset, format_yaml
from shapewright.datasets.sources import is_shapenet, list_meshes
from shapewright.pipeline import paths
from shapewright.pipeline.project import back_up_files, write_files


def merge_data_sections(current: Any, preset: Any) -> Any:
    """Return the `current` data section, unless that would defeat a preset that names a dataset of its own.

    Such a preset replaces the built-in dataset, and selects its categories from an unfiltered copy of ShapeNet.
    """
    source = current.get("source", "builtin")
    if source == "builtin" and preset["source"] != "builtin":
        return preset
    if preset["source"] == "shapenet" and not current.get("categories"):
        meshes = (current.get("files") or {}).get("meshes")
        is_local_copy = (
            source == "folder" and meshes and Path(meshes).exists() and is_shapenet(list_meshes(Path(meshes)))
        )
        if source == "shapenet" or is_local_copy:
            current.update(source="shapenet", categories=preset["categories"])
    return current


def apply_preset(name: str) -> tuple[Any, Path]:
    """Replace params.yaml by a preset, keeping the user's data and init_from. Return `data` and the backup's path."""
    document, current = (
        expand_preset(find_preset(Path(), name)),
        read_yaml_mapping(paths.PARAMS, create_round_trip_yaml()),
    )
    if isinstance(current.get("data"), dict):
        document["data"] = merge_data_sections(current["data"], document["data"])
    if "init_from" in current:
        document["init_from"] = current["init_from"]
    backup_directory = back_up_files(paths.PARAMS)
    write_files(Path(), {paths.PARAMS: format_yaml(document).encode()})
    return document["data"], backup_directory / paths.PARAMS
