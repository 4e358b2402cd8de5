"""Ingest meshes in their estimated orientations.

A mesh whose orientation changes is read again, since the removal of ground planes depends on the up axis.
"""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from shapewright.datasets.ingestion import ingest_meshes
from shapewright.datasets.orientation.estimation import estimate_orientations
from shapewright.datasets.orientation.inference import Y_UP
from shapewright.datasets.orientation.overrides import Directions
from shapewright.datasets.sources import MeshEntry
from shapewright.geometry.orientation import ROTATIONS, format_up_and_front
from shapewright.runtime.cache import write_atomically
from shapewright.runtime.progress import Progress

# `orientation` is "given" by the user's axes or the layout, from the "table", or estimated and "kept" or "changed".
ORIENTATION_COLUMNS = ["orientation", "doubtful"]


def estimate_directions(meshes: pd.DataFrame) -> tuple[dict[str, Directions], set[str]]:
    """Return the new directions by id, for those of `meshes` that change, and the ids of doubtful ones."""
    if meshes.empty:
        return {}, set()
    names = list(meshes["category"] + " " + meshes["id"])
    file_formats = [source["file_format"] for source in meshes["source"]]
    rotations, is_doubtful = estimate_orientations(list(meshes["descriptor"]), names, file_formats)
    directions = {
        shape_id: format_up_and_front(ROTATIONS[rotation] @ axes)
        for shape_id, axes, rotation in zip(meshes["id"], meshes["axes"], rotations, strict=True)
        if rotation != Y_UP
    }
    return directions, set(meshes["id"][is_doubtful])


def replace_meshes(
    meshes: pd.DataFrame, entries: Sequence[MeshEntry], archive_path: Path, progress: Progress
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Ingest `entries` again, replacing their rows of `meshes` and their members of the archive."""
    if not entries:
        return meshes, []
    unchanged = meshes[~meshes["id"].isin({entry.id for entry in entries})]
    with write_atomically(archive_path) as temporary_path:
        replacements, skipped = ingest_meshes(entries, temporary_path, progress, label="Rotating meshes")
        with zipfile.ZipFile(archive_path) as old_archive, zipfile.ZipFile(temporary_path, "a") as new_archive:
            for mesh_key in sorted(set(unchanged["mesh"]) - set(replacements["mesh"])):
                new_archive.writestr(zipfile.ZipInfo(mesh_key), old_archive.read(mesh_key))
    rows = {row["id"]: row for table in (unchanged, replacements) for row in table.to_dict("records")}
    return pd.DataFrame([rows[id_] for id_ in meshes["id"] if id_ in rows], columns=meshes.columns), skipped


def ingest_oriented_meshes(
    entries: Sequence[MeshEntry], overrides: Mapping[str, Directions], archive_path: Path, progress: Progress
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Apply `ingest_meshes`, and add ORIENTATION_COLUMNS. Entries without an up or front axis are estimated.

    `overrides` take no part in the estimation, so that correcting one mesh changes no other.
    """
    meshes, skipped = ingest_meshes(entries, archive_path, progress, with_descriptors=True)
    estimated = meshes[meshes["descriptor"].notna()]
    changes, doubtful_ids = estimate_directions(estimated)
    directions, usable_ids = changes | dict(overrides), set(meshes["id"])
    rotated_entries = [
        replace(entry, up=directions[entry.id][0], front=directions[entry.id][1])
        for entry in entries
        if entry.id in directions and entry.id in usable_ids
    ]
    meshes, unreadable = replace_meshes(meshes.drop(columns="descriptor"), rotated_entries, archive_path, progress)
    labels = dict.fromkeys(estimated["id"], "kept") | dict.fromkeys(changes, "changed")
    labels |= dict.fromkeys(overrides, "table")
    meshes["orientation"] = [labels.get(shape_id, "given") for shape_id in meshes["id"]]
    meshes["doubtful"] = meshes["id"].isin(doubtful_ids - overrides.keys())
    return meshes, skipped + unreadable


def summarize_orientations(shapes: pd.DataFrame) -> str:
    """Return a sentence with the numbers of changed and doubtful `shapes`, or "" if there are none."""
    changed_count, doubtful_count = (shapes["orientation"] == "changed").sum(), shapes["doubtful"].sum()
    if not (changed_count or doubtful_count):
        return ""
    return f"Orientation: {changed_count} of {len(shapes)} shapes rotated, {doubtful_count} doubtful."
