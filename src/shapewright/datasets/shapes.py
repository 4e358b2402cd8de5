"""The shape store: a table of shapes and, for each resolution, an int8 array of their quantized TSDFs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import zarr

from shapewright.datasets.stores import create_sharded_array, create_store, get_array, open_store, read_rows
from shapewright.errors import ShapewrightError
from shapewright.geometry.settings import GridSettings

QUANTIZED_MAX = 127  # the quantized value of +truncation
SHAPES_PER_SHARD = 32  # up to 128³; see `get_shard_size`
MAX_BLOCK_BYTES = 2**26  # of the grids that are read or written at a time, unless one grid is larger


def get_shard_size(resolution: int) -> int:
    """Return the shape count of a shard: a divisor of SHAPES_PER_SHARD, so that a shard can be written in memory."""
    shape_count = SHAPES_PER_SHARD
    while shape_count > 1 and shape_count * resolution**3 > MAX_BLOCK_BYTES:
        shape_count //= 2
    return shape_count


def quantize_distances(distances: np.ndarray) -> np.ndarray:
    """Quantize `distances`, given as fractions of the truncation, to nonzero int8 values of the same sign."""
    quantized = np.rint(distances * QUANTIZED_MAX).clip(-QUANTIZED_MAX, QUANTIZED_MAX).astype(np.int8)
    zero_mask = quantized == 0
    quantized[zero_mask] = np.where(distances[zero_mask] < 0, -1, 1)
    return quantized


def select_shapes(table: pd.DataFrame, split: str, categories: Sequence[str] = ()) -> pd.DataFrame:
    """Return the rows of `split` that are in one of `categories`, or all its rows if `categories` is empty."""
    available = sorted(set(table["category"]) - {""})
    if unknown := [name for name in categories if name not in available]:
        raise ShapewrightError(
            f'No shape is in the category "{unknown[0]}". Available categories: {", ".join(available) or "none"}.'
        )
    selected = table[(table["split"] == split) & (table["category"].isin(categories) | (not categories))]
    if selected.empty:
        raise ShapewrightError(f'The split "{split}" has no shapes of {", ".join(categories) or "any category"}.')
    return selected


def interleave_categories(table: pd.DataFrame) -> pd.DataFrame:
    """Reorder `table` round-robin by category."""
    return table.iloc[np.argsort(table.groupby("category").cumcount().to_numpy(), kind="stable")]


@dataclass(frozen=True)
class ShapeStore:
    """An open shape store."""

    group: zarr.Group
    settings: GridSettings
    table: pd.DataFrame  # indexed by array row; shapes that failed to voxelize are omitted

    @classmethod
    def create(cls, path: Path, settings: GridSettings, counts: Mapping[int, int]) -> Self:
        """Create empty arrays of `counts[resolution]` grids. Each shard must be written by only one process."""
        grid_settings = GridSettings(**settings.model_dump(include=set(GridSettings.model_fields)))
        group = create_store(path, "shapes", grid=grid_settings.model_dump())
        for resolution, count in counts.items():
            shape = (count, resolution, resolution, resolution)
            create_sharded_array(group, str(resolution), shape, "int8", 1, get_shard_size(resolution), QUANTIZED_MAX)
        return cls(group, grid_settings, pd.DataFrame())

    @classmethod
    def open(cls, path: Path | str) -> Self:
        """Open the store read-only."""
        group, attributes = open_store(Path(path), "shapes")
        return cls(group, GridSettings(**attributes["grid"]), pd.DataFrame(attributes["table"]).set_index("row"))

    @classmethod
    def open_for_resume(cls, path: Path) -> tuple[Self | None, int]:
        """Return the writable store and its table's row count, or (None, 0) if no table has been written."""
        try:
            store = cls.open(path)
        except (ShapewrightError, KeyError):
            return None, 0
        return replace(store, group=zarr.open_group(path, mode="r+")), len(store.table)

    def write_table(self, table: pd.DataFrame) -> None:
        """Store `table`, whose index gives the array row of each shape."""
        self.group.attrs["table"] = table.reset_index(names="row").to_dict("list")

    @property
    def resolutions(self) -> list[int]:
        return sorted(map(int, self.group))

    def get_array(self, resolution: int) -> zarr.Array:
        """Return the int8 array (shapes, n, n, n) for n = `resolution`."""
        if str(resolution) not in self.group:
            raise ShapewrightError(f"The store has no grids at {resolution}³, only at {self.resolutions}.")
        return get_array(self.group, str(resolution))

    def select_shapes(self, split: str, categories: Sequence[str] = ()) -> pd.DataFrame:
        """Apply `select_shapes` to the store's table."""
        return select_shapes(self.table, split, categories)

    def filter_by_resolution(self, resolution: int, shapes: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `shapes` that have a grid at `resolution`."""
        stored_count = self.get_array(resolution).shape[0] if str(resolution) in self.group else 0
        return shapes[shapes.index < stored_count]

    def read_grids(self, resolution: int, rows: Sequence[int] | pd.Index) -> np.ndarray:
        """Return the quantized grids of `rows` as int8 (rows, n, n, n)."""
        return read_rows(self.get_array(resolution), rows)

    def iterate_grids(self, resolution: int, rows: pd.Index) -> Iterator[np.ndarray]:
        """Yield the quantized grid of each row, reading about MAX_BLOCK_BYTES at a time."""
        block_size = max(MAX_BLOCK_BYTES // resolution**3, 1)
        for start in range(0, len(rows), block_size):
            yield from self.read_grids(resolution, rows[start : start + block_size])

    def dequantize_grids(self, quantized: np.ndarray) -> np.ndarray:
        """Convert quantized values to float32 signed distances in cells."""
        return quantized * np.float32(self.settings.truncation / QUANTIZED_MAX)
