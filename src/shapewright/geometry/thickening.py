"""Thicken the walls and struts of a shape to a minimum, and leave the rest of its surface in place.

Moving vertices is exact, but cannot merge parts that grow into each other. A thickness of several cells is therefore
first added to the grid.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from shapewright.geometry.components import fill_cavities
from shapewright.geometry.grid import Tsdf, grid_to_index_coordinates, index_to_grid_coordinates
from shapewright.geometry.intersections import average_neighbors, build_vertex_adjacency, resolve_intersections
from shapewright.geometry.jit import kernel
from shapewright.geometry.normals import compute_vertex_normals, normalize_rows
from shapewright.geometry.surface import InsetSurface, extract_surface
from shapewright.geometry.thickness import ThinFaces, WallIndex

TARGET_RATIO = 1.08  # of the thickness that a thin wall is given to the minimum, so that most need one iteration
MAX_ITERATION_COUNT = 15  # of pushing, in one round
MAX_ROUND_COUNT = 4  # each ends with the removal of self-intersections, which can make a wall thin again
_SOLE_DIRECTION_SCALE = 2, 1, 2  # a sole cannot move down, so it widens faster
_MAX_PUSH = 0.3  # in cells, per iteration
_STALLED_PUSH_COUNT = 4  # a vertex is smoothed from its second push on, and after this many so are its neighbors
_NEIGHBOR_PUSH_FRACTION = 0.3  # of the largest push; it offsets the shrinkage that smoothing those neighbors causes
_FOLD_SMOOTHING, _PUSH_SMOOTHING = 0.5, 0.25  # fractions of the way to the mean of a vertex's neighbors
_UNREFINED_GROWTH = 0.2  # in cells
_MERGE_RADIUS = 1.8  # in cells
_BALL_MARGIN = 2.0  # cells around a ball in which the grid is updated


def find_thin_centers(shape: Tsdf, min_thickness: float) -> np.ndarray:
    """Return points in the middle of the thin walls of `shape`, without the cost of extracting its final surface."""
    vertices, faces = extract_surface(shape.values, shape.cell_size, 0.0)
    walls = WallIndex(index_to_grid_coordinates(vertices, shape.resolution), faces)
    centers = walls.locate_centers(walls.find_thin_faces(TARGET_RATIO * min_thickness + 2 * shape.offset))
    # A ball that reached below the shape would lift its base off the bed.
    centers[:, 1] = centers[:, 1].clip(walls.vertices[:, 1].min() + shape.offset + min_thickness / 2)
    return centers


def add_balls(shape: Tsdf, centers: np.ndarray, min_thickness: float, fixed_mask: np.ndarray | None) -> Tsdf:
    """Return `shape` united with balls of at least the diameter `min_thickness`, except in the cells `fixed_mask`."""
    centers = grid_to_index_coordinates(centers, shape.resolution)
    cells = np.ravel_multi_index(tuple(np.rint(centers).astype(int).T), shape.values.shape, mode="clip")
    if fixed_mask is not None:
        centers, cells = centers[~fixed_mask.flat[cells]], cells[~fixed_mask.flat[cells]]
    if not len(cells):
        return shape
    centers = _merge_centers(centers, cells)
    radius = (TARGET_RATIO * min_thickness / 2 + shape.offset) / shape.cell_size
    squared_distances = np.full(shape.values.shape, 1e12, np.float32)
    _fill_squared_distances(squared_distances, centers, radius + _BALL_MARGIN)
    values = np.minimum(shape.values, (np.sqrt(squared_distances) - np.float32(radius)) * np.float32(shape.cell_size))
    values = np.where(fill_cavities(values < 0) & (values >= 0), -shape.truncation, values.clip(-shape.truncation))
    if fixed_mask is not None:
        values = np.where(fixed_mask, shape.values, values)
    return replace(shape, values=values, refiner=shape.refiner and partial(_refine_unchanged_vertices, shape))


def _merge_centers(centers: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return one center per cell: the mean of those nearby. Scattered balls would make a strut lumpy."""
    _, groups, counts = np.unique(cells, return_inverse=True, return_counts=True)
    sums = np.column_stack([*(np.bincount(groups, column) for column in centers.T), counts])
    pairs = KDTree(sums[:, :3] / sums[:, 3:]).query_pairs(_MERGE_RADIUS, output_type="ndarray")
    adjacency = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(sums),) * 2)
    sums += adjacency @ sums + adjacency.T @ sums
    return sums[:, :3] / sums[:, 3:]


def _refine_unchanged_vertices(original: Tsdf, values: np.ndarray, surface: InsetSurface) -> np.ndarray:
    """Apply the refiner of `original` only where `values` equal its own: it would roughen the surface of the balls."""
    assert original.refiner
    growths = map_coordinates(original.values - values, surface.offset_vertices.T, order=1) / original.cell_size
    weights = (growths / _UNREFINED_GROWTH).clip(0, 1)[:, None]
    return weights * surface.vertices + (1 - weights) * original.refiner(values, surface)


@kernel
def _fill_squared_distances(squared_distances: np.ndarray, centers: np.ndarray, radius: float) -> None:
    """Lower each cell within `radius` of a center, along every axis, to its squared distance from that center."""
    size = len(squared_distances)
    for index in range(len(centers)):
        x, y, z = centers[index, 0], centers[index, 1], centers[index, 2]
        for i in range(max(int(x - radius + 1), 0), min(int(x + radius + 1), size)):
            for j in range(max(int(y - radius + 1), 0), min(int(y + radius + 1), size)):
                for k in range(max(int(z - radius + 1), 0), min(int(z + radius + 1), size)):
                    squared_distance = (i - x) * (i - x) + (j - y) * (j - y) + (k - z) * (k - z)
                    squared_distances[i, j, k] = min(squared_distances[i, j, k], squared_distance)


class MeshThickener:
    """Pushes the two sides of each thin wall apart, and keeps the mesh free of self-intersections.

    `safe_vertices` have no self-intersection. Vertices in `fixed_mask` do not move, and their faces may stay thin.
    Vertices at the lowest y stay there, and none moves below it.
    """

    def __init__(
        self, safe_vertices: np.ndarray, vertices: np.ndarray, faces: np.ndarray, fixed_mask: np.ndarray
    ) -> None:
        self.safe_vertices, self.fixed_mask, self.walls = safe_vertices, fixed_mask, WallIndex(vertices, faces)
        self.adjacency, self.push_counts = build_vertex_adjacency(faces, len(vertices)), np.zeros(len(vertices), int)
        self.bed_height = vertices[:, 1].min()
        self.is_on_bed = vertices[:, 1] == self.bed_height
        # Pushes follow smoothed normals that never change. Following the current normals would amplify every wrinkle.
        self.directions = compute_vertex_normals(vertices, faces)
        for _ in range(2):
            self.directions = normalize_rows(self.directions + self.adjacency @ self.directions)
        self.directions[self.is_on_bed] *= _SOLE_DIRECTION_SCALE

    def thicken_walls(
        self, get_min_thickness: Callable[[float], float], cell_size: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the new vertices, and the centers of the walls that are still thin.

        `get_min_thickness` takes the length of the longest side, which thickening can increase.
        """
        min_thickness = get_min_thickness(self.walls.bvh.extents.max())
        thin_faces = self._find_free_walls(min_thickness)
        for _ in range(MAX_ROUND_COUNT):
            for _ in range(MAX_ITERATION_COUNT):
                if not len(thin_faces.indices):
                    break
                moved_indices = self._push_vertices(thin_faces, TARGET_RATIO * min_thickness, _MAX_PUSH * cell_size)
                thin_faces = self._find_free_walls(min_thickness, moved_indices)
            self.safe_vertices = resolve_intersections(
                self.safe_vertices, self.walls.vertices, self.walls.faces, self.fixed_mask
            )
            self.walls.update_vertices(self.safe_vertices)
            min_thickness = max(min_thickness, get_min_thickness(self.walls.bvh.extents.max()))
            thin_faces = self._find_free_walls(min_thickness)
            if not len(thin_faces.indices):
                break
        return self.safe_vertices, self.walls.locate_centers(thin_faces)

    def _find_free_walls(self, min_thickness: float, face_indices: np.ndarray | None = None) -> ThinFaces:
        thin_faces = self.walls.find_thin_faces(min_thickness, face_indices)
        is_free = ~self.fixed_mask[self._get_corners(thin_faces)].any(axis=(0, 2))
        return ThinFaces(*(column[is_free] for column in thin_faces))

    def _get_corners(self, thin_faces: ThinFaces) -> np.ndarray:
        """Return (2, walls, 3): the vertex indices of both sides."""
        return self.walls.faces[np.stack([thin_faces.indices, thin_faces.opposite_indices])]

    def _push_vertices(self, thin_faces: ThinFaces, target_thickness: float, max_distance: float) -> np.ndarray:
        """Take one step, and return the indices of the faces that moved."""
        corners, vertices = self._get_corners(thin_faces), self.walls.vertices.copy()
        # Both sides of a fold have the same direction, so no push separates them. Smoothing does.
        is_fold = self.directions[corners].sum(axis=2).prod(axis=0).sum(axis=1) > 0
        wall_distances = np.where(is_fold, 0, (target_thickness - thin_faces.thicknesses) / 2).clip(max=max_distance)
        distances, weights = np.zeros((2, len(vertices)))
        np.maximum.at(distances, corners.ravel(), np.tile(wall_distances.repeat(3), 2))
        weights[corners] = np.where(self.push_counts[corners] > 0, _PUSH_SMOOTHING, 0)
        weights[corners[:, is_fold]] = _FOLD_SMOOTHING
        indices = np.unique(corners)
        self.push_counts[indices] += 1
        neighbors = self.adjacency[indices[self.push_counts[indices] > _STALLED_PUSH_COUNT]].indices
        neighbors = neighbors[~self.fixed_mask[neighbors]]
        weights[neighbors] = _FOLD_SMOOTHING
        np.maximum.at(distances, neighbors, _NEIGHBOR_PUSH_FRACTION * max_distance)
        indices = np.union1d(indices, neighbors)
        vertices[indices] += distances[indices, None] * self.directions[indices]
        means = average_neighbors(self.adjacency, vertices, indices)
        vertices[indices] += weights[indices, None] * (means - vertices[indices])
        heights = vertices[indices, 1].clip(self.bed_height)
        vertices[indices, 1] = np.where(self.is_on_bed[indices], self.bed_height, heights)
        return self.walls.update_vertices(vertices)
