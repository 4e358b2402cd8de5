"""Make every shape watertight, and store its truncated signed distances at each resolution."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from shapewright.datasets.stores import read_records, write_records
from shapewright.datasets.voxelization import write_grids
from shapewright.pipeline import paths
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    shapes = read_records(paths.SHAPES)
    counts = {32: len(shapes), 64: len(shapes), 128: params.voxelize.shapes_at_128}
    cache_directory = paths.CACHE / "grids"
    skipped = write_grids(paths.GRIDS, paths.MESH_ARCHIVE, shapes, counts, params.voxelize, cache_directory, progress)
    write_records(paths.GRIDS_SKIPPED, pd.DataFrame(skipped, columns=["name", "reason"]))
    for name, reason in skipped:
        print(f"Skipped {name}: {reason}")
