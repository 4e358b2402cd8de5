"""The source geometry of stored shapes, as a reference that voxelization has not altered."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from trimesh import Trimesh

from shapewright.datasets.mesh_archive import Triangles, read_archived_shape
from shapewright.geometry.clouds import resample_points, sample_surface


def read_source_meshes(archive_path: Path, shapes: pd.DataFrame) -> Iterator[Trimesh]:
    """Yield the meshes of `shapes`, rows of a store's table, in grid coordinates. Point clouds are omitted."""
    for mesh_key in shapes["mesh"]:
        if isinstance(shape := read_archived_shape(archive_path, mesh_key), Triangles):
            yield Trimesh(*shape, process=False)


def read_source_points(archive_path: Path, shapes: pd.DataFrame, count: int, seed: int) -> list[np.ndarray]:
    """Return float32 (count, 3) points in grid coordinates for each of `shapes`, which are rows of a store's table.

    They are a random subset of a point cloud, or uniform samples of all faces of a mesh, including hidden ones.
    """
    clouds = []
    for row, mesh_key in zip(shapes.index, shapes["mesh"], strict=True):
        shape = read_archived_shape(archive_path, mesh_key)
        if isinstance(shape, Triangles):
            clouds.append(sample_surface(Trimesh(*shape, process=False), count, (seed, row)))
        else:
            clouds.append(resample_points(shape.centers, count, (seed, row)).astype(np.float32))
    return clouds
