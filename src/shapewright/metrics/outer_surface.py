"""Sample the outer surface of a mesh: the part that is reachable from outside.

Meshes often contain faces that no generator produces, such as the shelves of a closed cabinet or the intersection of
two parts. The voxelizer's flood fill identifies them. The points themselves lie exactly on the input triangles.
"""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import map_coordinates
from trimesh import Trimesh

from shapewright.errors import MeshError
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import Frame, grid_to_index_coordinates
from shapewright.geometry.reading import get_referenced_vertices
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances

RESOLUTION = 128

# Lengths are in cells. The outer surface lies `offset` below the voxelizer's surface, and up to √3 times as deep in a
# concave corner. 0.87 is the smallest offset that captures every triangle.
_GRID_SETTINGS = GridSettings(offset=0.87, truncation=2)
_MAX_DEPTH = 3**0.5 * _GRID_SETTINGS.offset
_MAX_BATCH_COUNT = 100  # of the rejection sampler


def create_outer_filter(mesh: Trimesh) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that keeps those points of `mesh`, in grid coordinates, that are on its outer surface."""
    distances = compute_signed_distances(mesh.vertices, mesh.faces, RESOLUTION, _GRID_SETTINGS)

    def filter_points(points: np.ndarray) -> np.ndarray:
        depths = -map_coordinates(distances, grid_to_index_coordinates(points, RESOLUTION).T, order=1) * RESOLUTION / 2
        return points[depths <= _MAX_DEPTH]

    return filter_points


def sample_outer_surface(mesh: Trimesh, count: int, seed: tuple[int, ...]) -> np.ndarray:
    """Return float64 (count, 3) points, uniform by area on the outer surface. A duplicated face counts once.

    Fewer points are returned if less than 1 / `_MAX_BATCH_COUNT` of the area is outer surface.
    """
    frame = Frame.fit(get_referenced_vertices(mesh))
    grid_mesh = Trimesh(frame.to_grid(mesh.vertices), mesh.faces, process=False)
    grid_mesh.merge_vertices()
    grid_mesh.update_faces(grid_mesh.unique_faces())
    filter_points, points = create_outer_filter(grid_mesh), np.empty((0, 3), np.float32)
    for batch_index in range(_MAX_BATCH_COUNT):
        points = np.concatenate([points, filter_points(sample_surface(grid_mesh, count, (*seed, batch_index)))])
        if len(points) >= count:
            break
    if not len(points):
        raise MeshError("it has no outer surface")
    return frame.to_source(points[:count])
