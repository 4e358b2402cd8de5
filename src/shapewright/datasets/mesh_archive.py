"""The mesh archive: a zip of normalized meshes and point clouds as safetensors, each named by its digest."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load, save

from shapewright.datasets.zip_files import open_zip
from shapewright.geometry.discs import Discs

DISC_ATTRIBUTES = "normals", "radii", "spacings"


class Triangles(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray


def serialize_mesh(vertices: np.ndarray, faces: np.ndarray) -> bytes:
    """Serialize `vertices`, in grid coordinates, as float32 and `faces` as int32."""
    return save({"vertices": np.ascontiguousarray(vertices, np.float32), "faces": faces.astype(np.int32)})


def serialize_discs(discs: Discs) -> bytes:
    """Serialize a point cloud, in grid coordinates, with its discs, since fitting them costs as much as voxelizing."""
    attributes = {name: np.ascontiguousarray(getattr(discs, name), np.float16) for name in DISC_ATTRIBUTES}
    return save({"centers": np.ascontiguousarray(discs.centers, np.float32), **attributes})


def deserialize_shape(content: bytes) -> Triangles | Discs:
    arrays = load(content)
    if "faces" in arrays:
        return Triangles(**arrays)
    return Discs(**{name: array.astype(np.float64) for name, array in arrays.items()})


def read_archived_shape(archive_path: Path, mesh_key: str) -> Triangles | Discs:
    """Return the shape stored under `mesh_key`, a value of the catalog's `mesh` column, in grid coordinates."""
    return deserialize_shape(open_zip(archive_path).read(mesh_key))
