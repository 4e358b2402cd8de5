"""Write the data report before any training: every shape, counts, duplicates and skipped inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_records
from shapewright.pipeline import paths
from shapewright.reporting.data_report import DataReport, create_skipped_table
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    report = DataReport(
        ShapeStore.open(paths.GRIDS),
        captions=read_records(paths.CAPTIONS),
        near_duplicates=read_records(paths.NEAR_DUPLICATES),
        truncated_captions=read_records(paths.LONG_CAPTIONS),
        skipped_table=create_skipped_table([paths.CATALOG_SKIPPED, paths.GRIDS_SKIPPED]),
    )
    report.write_files(paths.DATA_REPORT, progress)
