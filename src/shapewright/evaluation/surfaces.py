"""Point clouds and solid voxels of the surfaces of stored grids."""

import gc
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from shapewright.datasets.shapes import SHAPES_PER_SHARD, ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.errors import MeshError
from shapewright.evaluation.grid_cache import GridCache, compute_grid_digests
from shapewright.geometry.clouds import sample_surface
from shapewright.metrics.settings import SetSettings
from shapewright.metrics.solid_voxels import VOXEL_SHAPE, voxelize_solid
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.fingerprint import compute_fingerprint
from shapewright.runtime.progress import Progress, track_progress
from shapewright.runtime.workers import map_jobs

MIN_SHARDS_PER_PROCESS = 6


def describe_meshing(store: ShapeStore, resolution: int) -> str:
    """Return the protocol entry that states how meshes are extracted from the grids."""
    offset = "retained" if store.settings.keep_offset else "removed"
    return f"marching cubes at {resolution}³ with the offset {offset} and no postprocessing, for real shapes too"


def cache_shard_surfaces(
    store: ShapeStore,
    resolution: int,
    settings: SetSettings,
    cache: GridCache,
    with_voxels: bool,
    digests: pd.Series,
) -> None:
    """Mesh each grid of `digests`, and write its "cloud", and its "voxels" if `with_voxels` is true."""
    for digest, shape in zip(digests, read_tsdfs(store, resolution, store.table.loc[digests.index]), strict=True):
        mesh, seed = None if shape.is_empty else shape.to_mesh(), (settings.seed, int(digest, 16))
        cloud = np.empty((0, 3)) if mesh is None else sample_surface(mesh, settings.dense_point_count, seed)
        cache.write_array(digest, "cloud", cloud)
        if with_voxels:
            cache.write_array(digest, "voxels", np.packbits(voxelize_solid(mesh)))
    gc.collect()  # a Trimesh has reference cycles, and thousands of them would take gigabytes


@dataclass(frozen=True)
class SurfaceReader:
    """Reads through a disk cache. `read_voxels` caches the clouds too, so calling it first meshes each grid once."""

    resolution: int
    settings: SetSettings
    cache_directory: Path
    progress: Progress

    @cached_property
    def cache(self) -> GridCache:
        key = compute_digest(compute_fingerprint(__name__), f"{self.settings.dense_point_count} {self.settings.seed}")
        return GridCache(self.cache_directory / "surfaces" / key)

    def read_clouds(self, store: ShapeStore, shapes: pd.DataFrame, label: str) -> list[np.ndarray | None]:
        """Return `settings.dense_point_count` surface points for each row of `shapes`, or None for an empty grid."""
        return [cloud if len(cloud) else None for cloud in self._read_arrays(store, shapes, "cloud", label)]

    def read_voxels(self, store: ShapeStore, shapes: pd.DataFrame, label: str) -> np.ndarray:
        """Return the solid voxels of `shapes` as bool (shapes, 32, 32, 32)."""
        bits = np.array(self._read_arrays(store, shapes, "voxels", label), np.uint8)
        return np.unpackbits(bits).view(bool).reshape(len(shapes), *VOXEL_SHAPE)

    def _read_arrays(self, store: ShapeStore, shapes: pd.DataFrame, name: str, label: str) -> list[np.ndarray]:
        digests = compute_grid_digests(store, self.resolution, shapes)
        uncached = self.cache.select_incomplete(digests, [name]).sort_index()
        shards = [
            uncached.iloc[start : start + SHAPES_PER_SHARD] for start in range(0, len(uncached), SHAPES_PER_SHARD)
        ]
        job = partial(cache_shard_surfaces, store, self.resolution, self.settings, self.cache, name == "voxels")
        process_count = len(shards) // MIN_SHARDS_PER_PROCESS
        results = map_jobs(job, shards, process_count if process_count > 1 else 0)  # one worker gives no speedup
        for result in track_progress(results, len(shards), label, self.progress):
            if isinstance(result, MeshError):
                raise MeshError(f"Meshing a stored {self.resolution}³ grid failed: {result}.")
        return [self.cache.read_array(digest, name) for digest in digests]
