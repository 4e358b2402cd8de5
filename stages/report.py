"""Write the tables, the figures and the HTML report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.generation.model import load_model
from shapewright.pipeline import paths
from shapewright.pipeline.report import write_report
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    write_report(load_model(paths.MODEL), ShapeStore.open(paths.GRIDS), progress)
    print(f"Wrote the report to {paths.PAGE}.")
