"""Cached batch voxelization of a mesh archive into a shape store. Workers compute grids; only the caller writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numcodecs import Zstd

from shapewright.datasets.mesh_archive import Triangles, deserialize_shape
from shapewright.datasets.shapes import QUANTIZED_MAX, SHAPES_PER_SHARD, ShapeStore, get_shard_size, quantize_distances
from shapewright.datasets.zip_files import open_zip
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.discs import Discs
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import check_resolution, compute_cloud_distances, compute_signed_distances
from shapewright.runtime.cache import compute_digest, write_atomically
from shapewright.runtime.fingerprint import compute_fingerprint
from shapewright.runtime.progress import Progress, track_progress
from shapewright.runtime.resources import get_mesh_timeout
from shapewright.runtime.workers import active_cluster, count_processes, map_jobs

MESHES_PER_PROCESS = 16  # fewer do not amortize the start of a worker process
QUANTIZATION_SLAB_CELLS = 2**22  # bounds the temporary float arrays at high resolutions

CompressedGrids = dict[int, bytes]  # resolution -> Zstandard-compressed quantized grid


@cache
def compute_voxelizer_fingerprint() -> str:
    """Hash all the code that determines a grid: this module and its transitive imports."""
    return compute_fingerprint(__name__)


class VoxelizationJob(NamedTuple):
    """A self-contained unit of work, which can run on another machine."""

    serialized_mesh: bytes
    resolutions: Sequence[int]
    settings: GridSettings
    code_fingerprint: str


def voxelize_mesh(job: VoxelizationJob) -> CompressedGrids:
    """Return the mesh's compressed grid at each of `job.resolutions`."""
    if job.code_fingerprint != compute_voxelizer_fingerprint():
        raise ShapewrightError("A worker has another version of Shapewright. Install this one on the whole cluster.")
    shape = deserialize_shape(job.serialized_mesh)
    return {
        resolution: Zstd(1).encode(compute_quantized_grid(shape, resolution, job.settings))
        for resolution in job.resolutions
    }


def compute_quantized_grid(shape: Triangles | Discs, resolution: int, settings: GridSettings) -> np.ndarray:
    if isinstance(shape, Triangles):
        distances = compute_signed_distances(shape.vertices, shape.faces, resolution, settings)
    else:
        distances = compute_cloud_distances(shape, resolution, settings)
    if distances.min() >= 0:
        raise MeshError(f"the {settings.engine} engine found no interior cell at {resolution}³")
    quantized, scale = np.empty(distances.shape, np.int8), resolution / 2 / settings.truncation
    slab_size = max(QUANTIZATION_SLAB_CELLS // resolution**2, 1)
    for start in range(0, resolution, slab_size):
        quantized[start : start + slab_size] = quantize_distances(distances[start : start + slab_size] * scale)
    return quantized


@dataclass(frozen=True)
class GridCache:
    """One file for each mesh and resolution. With `directory` None, nothing is cached."""

    directory: Path | None

    def get_paths(self, mesh_key: str, resolutions: Sequence[int]) -> dict[int, Path]:
        if self.directory is None:
            return {}
        return {resolution: self.directory / mesh_key[:2] / f"{mesh_key}-{resolution}" for resolution in resolutions}

    def list_missing_resolutions(self, mesh_key: str, resolutions: Sequence[int]) -> list[int]:
        paths = self.get_paths(mesh_key, resolutions)
        return [resolution for resolution in resolutions if not (paths and paths[resolution].exists())]

    def read_grids(self, mesh_key: str, resolutions: Sequence[int]) -> CompressedGrids:
        return {resolution: path.read_bytes() for resolution, path in self.get_paths(mesh_key, resolutions).items()}

    def write_grids(self, mesh_key: str, grids: CompressedGrids) -> None:
        for resolution, path in self.get_paths(mesh_key, list(grids)).items():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(grids[resolution])

    def remove_partial_files(self) -> None:
        """Remove the temporary files of writes that a killed process did not finish."""
        for path in self.directory.glob("*/*.partial") if self.directory else ():
            path.unlink(missing_ok=True)


def voxelize_meshes(
    archive_path: Path, requests: Sequence[tuple[str, Sequence[int]]], settings: GridSettings, grid_cache: GridCache
) -> Iterator[CompressedGrids | MeshError]:
    """Yield the grids or the error for each (mesh key, resolutions) request. Only cache misses are computed."""
    misses = [grid_cache.list_missing_resolutions(mesh_key, resolutions) for mesh_key, resolutions in requests]
    archive, code_fingerprint = open_zip(archive_path), compute_voxelizer_fingerprint()
    jobs = (
        VoxelizationJob(archive.read(mesh_key), missing, settings, code_fingerprint)
        for (mesh_key, _), missing in zip(requests, misses, strict=True)
        if missing
    )
    process_count = count_processes(sum(map(bool, misses)), MESHES_PER_PROCESS)
    results = map_jobs(voxelize_mesh, jobs, process_count, get_mesh_timeout(), active_cluster.get())
    for (mesh_key, resolutions), missing in zip(requests, misses, strict=True):
        result = next(results) if missing else {}
        if not isinstance(result, MeshError):
            grid_cache.write_grids(mesh_key, result)
            result |= grid_cache.read_grids(mesh_key, sorted(set(resolutions) - set(missing)))
        yield result


def write_rows(
    store: ShapeStore, resolution: int, first_row: int, results: Sequence[CompressedGrids | MeshError]
) -> None:
    """Write consecutive rows from `first_row`. The row of a failed mesh is an empty grid."""
    array, shard_size = store.get_array(resolution), get_shard_size(resolution)
    for start in range(0, len(results), shard_size):
        shard_results = results[start : start + shard_size]
        shard = np.full((len(shard_results), resolution, resolution, resolution), QUANTIZED_MAX, np.int8)
        for grid, result in zip(shard, shard_results, strict=True):
            if not isinstance(result, MeshError):
                Zstd().decode(result[resolution], grid)
        array[first_row + start : first_row + start + len(shard)] = shard


def write_grids(
    path: Path,
    archive_path: Path,
    shapes: pd.DataFrame,
    counts: Mapping[int, int],
    settings: GridSettings,
    cache_directory: Path | None,
    progress: Progress,
) -> list[tuple[str, str]]:
    """Write a store of the first `counts[resolution]` shapes at each resolution. Return (id, reason) for failures.

    `cache_directory` keys each grid by mesh, settings and code fingerprint, so a rerun computes only new grids.
    """
    for resolution in counts:
        check_resolution(resolution)
    counts = {resolution: min(count, len(shapes)) for resolution, count in counts.items() if count}
    store, shapes = ShapeStore.create(path, settings, counts), shapes.reset_index(drop=True)
    cache_key = compute_digest(store.settings.model_dump_json(), compute_voxelizer_fingerprint())
    grid_cache = GridCache(cache_directory and cache_directory / cache_key)
    grid_cache.remove_partial_files()
    requests = [
        (mesh_key, [resolution for resolution, count in counts.items() if row < count])
        for row, mesh_key in enumerate(shapes["mesh"])
    ]
    results = voxelize_meshes(archive_path, requests, store.settings, grid_cache)
    results = track_progress(results, len(requests), "Voxelizing", progress)
    failures, first_row = dict[int, str](), 0
    while batch := list(islice(results, SHAPES_PER_SHARD)):
        for resolution, count in counts.items():
            if first_row < count:
                write_rows(store, resolution, first_row, batch[: count - first_row])
        failures |= {row: str(result) for row, result in enumerate(batch, first_row) if isinstance(result, MeshError)}
        first_row += SHAPES_PER_SHARD
    store.write_table(shapes.drop(index=list(failures)))
    return [(shapes["id"][row], reason) for row, reason in failures.items()]
