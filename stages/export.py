"""Gather the trained networks into a self-contained model directory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.pipeline import paths
from shapewright.pipeline.export import assemble_model
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    assemble_model(params).save(paths.MODEL, params.export.half)
