"""Conversion between shape stores and `Tsdf` objects."""

import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from shapewright.datasets.shapes import SHAPES_PER_SHARD, ShapeStore, quantize_distances
from shapewright.geometry.coordinates import UNKNOWN_COORDINATE_SYSTEM, CoordinateSystem
from shapewright.geometry.grid import Frame, Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.runtime.progress import Progress


def read_tsdfs(
    store: ShapeStore, resolution: int, shapes: pd.DataFrame, in_source_units: bool = False
) -> Iterator[Tsdf]:
    """Yield a `Tsdf` for each row of `shapes`, a subset of `store.table`.

    With `in_source_units`, each one carries the frame that maps it back to its source mesh's coordinates.
    """
    if shapes.empty:
        return
    cell_size, settings = 2 / resolution, store.settings
    for quantized, shape in zip(store.iterate_grids(resolution, shapes.index), shapes.to_dict("records"), strict=True):
        frame, source = Frame(), UNKNOWN_COORDINATE_SYSTEM
        if in_source_units:
            frame = Frame(tuple(shape["centre"]), shape["scale"], tuple(map(tuple, shape["axes"])))
            source = CoordinateSystem(**shape.get("source", {}))
        values = store.dequantize_grids(quantized)
        values *= cell_size
        truncation, offset = settings.truncation * cell_size, settings.inset_distance * cell_size
        yield Tsdf(values, truncation, offset, frame, source=source)
        del values  # release it before the next grid is allocated: 0.5 GB at 512³


def write_tsdfs(
    path: Path,
    grid_settings: GridSettings,
    generate_tsdfs: Callable[[int], Iterator[Tsdf]],
    table: pd.DataFrame,
    label: str,
    progress: Progress,
) -> None:
    """Write a shape store with one grid for each row of `table`. All must share a resolution and a truncation.

    `generate_tsdfs(start)` yields the grids from row `start` on. If an interrupted call left a store at `path`,
    writing resumes after its last complete shard.
    """
    store, written_count = ShapeStore.open_for_resume(path)
    progress(label, written_count, len(table))
    tsdfs = generate_tsdfs(written_count)
    while shard := list(islice(tsdfs, SHAPES_PER_SHARD)):
        first = shard[0]
        if store is None:
            shutil.rmtree(path, ignore_errors=True)
            settings = grid_settings.model_copy(update={"truncation": first.truncation / first.cell_size})
            store = ShapeStore.create(path, settings, {first.resolution: len(table)})
        quantized = np.stack([quantize_distances(tsdf.values / tsdf.truncation) for tsdf in shard])
        store.get_array(first.resolution)[written_count : written_count + len(shard)] = quantized
        written_count += len(shard)
        store.write_table(table[:written_count])
        progress(label, written_count, len(table))
