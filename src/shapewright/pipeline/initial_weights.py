"""Checking and copying the weights that `init_from` names."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from shapewright.config.base import check_settings_match
from shapewright.config.model import METADATA_FILE_NAME, STARTER_DIRECTORY, read_model_metadata
from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.runtime.cache import compute_digest

if TYPE_CHECKING:
    from shapewright.config.params import Params

SINGLE_NETWORK_KINDS = "autoencoder", "text", "placer", "refiner"


def check_source_model(params: Params, kind: str, model_directory: Path) -> None:
    """The stored truncation may differ, since each network has its own."""
    metadata, source = read_model_metadata(model_directory), f"init_from.{kind}: the model {model_directory}"
    grid = {"voxelize": metadata.grid.model_dump(include={"engine", "offset"})}
    check_settings_match(source, grid, {"voxelize": params.voxelize.model_dump()})
    if kind == "text" and metadata.text:
        stored, current = metadata.text.text_encoder.model_dump(), params.text_encoder.model_dump()
        check_settings_match(source, {"text_encoder": stored}, {"text_encoder": current})


def copy_network(model_directory: Path, kind: str, name: str) -> None:
    for suffix in (".json", ".safetensors"):
        shutil.copyfile(model_directory / f"{name}{suffix}", paths.INITIAL_WEIGHTS / kind / f"{name}{suffix}")


def copy_initial_weights(params: Params) -> None:
    """Give each kind of network its own directory of initial weights, so that a change retrains only that kind."""
    names_by_kind = {kind: [kind] for kind in SINGLE_NETWORK_KINDS} | {
        "voxel": [f"voxel-{name}" for name in params.voxel.runs],
        "superres": [f"superres-{resolution}" for resolution in params.superres.resolutions],
        "completion": [f"completion-{mode}" for mode in params.completion.modes],
    }
    for kind in names_by_kind:
        (paths.INITIAL_WEIGHTS / kind).mkdir(parents=True, exist_ok=True)
        (paths.INITIAL_WEIGHTS / kind / "start").touch()
    if params.refiner.pretrained:
        copy_network(STARTER_DIRECTORY, "refiner", "refiner")
    for kind, directory in params.init_from.items():
        if (directory / METADATA_FILE_NAME).exists():
            check_source_model(params, kind, directory)
        names, available = names_by_kind[kind], sorted(file.stem for file in directory.glob("*.safetensors"))
        if names and not set(names) & set(available):
            raise ShapewrightError(
                f"init_from.{kind}: {directory} has no network {' or '.join(names)}. "
                f"It has: {', '.join(available) or 'none'}."
            )
        for name in names:
            print(f"{name} starts from {directory if name in available else 'random weights'}.")
            if name in available:
                copy_network(directory, kind, name)
        if kind == "text" and "autoencoder" in available:
            paths.LATENT_SPACE_DIGEST.write_text(compute_digest(directory / "autoencoder.safetensors"), "utf-8")
