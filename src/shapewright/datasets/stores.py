"""I/O for the data that stages exchange: versioned, sharded Zarr stores and JSON tables."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from numpy.typing import ArrayLike
from zarr.codecs import ZstdCodec

from shapewright.errors import ShapewrightError
from shapewright.runtime.migration import Migrations, migrate_metadata
from shapewright.runtime.resources import get_host_memory

FORMAT_VERSION = 1
MIGRATIONS: Migrations = {}  # MIGRATIONS[n] upgrades a store's attributes from format n to n + 1
MAX_MEMORY_FRACTION = 0.25  # of host or device memory for one array; a larger array is read on demand
MAX_ROW_GAP = 8  # between two requested rows that are read with one slice
MAX_SLICE_ROWS = 32


def create_store(path: Path, kind: str, **attributes: Any) -> zarr.Group:
    """Create a Zarr group whose attributes record `kind` and the current format version."""
    return zarr.create_group(path, attributes={"kind": kind, "format_version": FORMAT_VERSION, **attributes})


def open_store(path: Path, kind: str) -> tuple[zarr.Group, dict[str, Any]]:
    """Return the read-only group and its attributes, migrated in memory to the current format version."""
    try:
        group = zarr.open_group(path, mode="r")
    except (OSError, ValueError) as error:
        raise ShapewrightError(f"{path}: no Zarr store exists at this path.") from error
    attributes: dict[str, Any] = group.attrs.asdict()
    if attributes.get("kind") != kind:
        raise ShapewrightError(
            f"{path}: not a Shapewright store of {kind} (attribute kind is {attributes.get('kind')!r})."
        )
    return group, migrate_metadata(path, attributes, FORMAT_VERSION, MIGRATIONS)


def create_sharded_array(
    group: zarr.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: str,
    rows_per_chunk: int,
    rows_per_shard: int,
    fill_value: int = 0,
) -> zarr.Array:
    """Create an array that is chunked along its first axis only. Sharding keeps the file count low for DVC."""
    return group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=(rows_per_chunk, *shape[1:]),
        shards=(rows_per_shard, *shape[1:]),
        fill_value=fill_value,
        compressors=ZstdCodec(level=3),
    )


def get_array(group: zarr.Group, name: str) -> zarr.Array:
    array = group[name]
    assert isinstance(array, zarr.Array)
    return array


def load_array_if_small(array: zarr.Array) -> np.ndarray | zarr.Array:
    """Load `array` if it takes at most MAX_MEMORY_FRACTION of host memory; otherwise return it unchanged."""
    return np.asarray(array) if array.nbytes <= MAX_MEMORY_FRACTION * get_host_memory() else array


def read_rows(array: zarr.Array, rows: ArrayLike) -> np.ndarray:
    """Return `array[rows]`, read by slices, which are many times faster than Zarr's fancy indexing."""
    row_indices = np.asarray(rows, int)
    values = np.empty((len(row_indices), *array.shape[1:]), array.dtype)
    if not len(row_indices):
        return values
    order = np.argsort(row_indices)
    sorted_rows = row_indices[order]
    starts_slice = (np.diff(sorted_rows) > MAX_ROW_GAP) | (np.diff(sorted_rows // MAX_SLICE_ROWS) > 0)
    for positions in np.split(order, np.flatnonzero(starts_slice) + 1):
        first_row, last_row = row_indices[positions[[0, -1]]].tolist()
        values[positions] = np.asarray(array[first_row : last_row + 1])[row_indices[positions] - first_row]
    return values


def write_records(path: Path, table: pd.DataFrame) -> None:
    """Write `table` as JSON, which, unlike CSV, preserves ids such as "007" and "NA"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(table.to_dict("list")) + "\n", encoding="utf-8")


def read_records(path: Path) -> pd.DataFrame:
    """Read a table written by `write_records`."""
    return pd.DataFrame(json.loads(path.read_bytes()))


def read_annotations(path: Path) -> pd.DataFrame | None:
    """Read an attribute table of the built-in dataset. Return None if `path` is missing, as for other sources."""
    return pd.read_csv(path, dtype=str, keep_default_na=False) if path.exists() else None
