"""Check the dataset's size and estimate the run's time and disk space, before any long stage starts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.stores import read_records
from shapewright.pipeline import paths
from shapewright.pipeline.data_checks import check_data_size
from shapewright.pipeline.forecast import format_cost_estimate

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params) -> None:
    shapes = read_records(paths.SHAPES)
    warnings = check_data_size(params, shapes)
    print(format_cost_estimate(params, shapes, read_records(paths.CAPTIONS)))
    for warning in warnings:
        print(f"Warning: {warning}")
    paths.FORECAST.write_text("The data is enough.\n", encoding="utf-8")
