"""Solid voxels of a surface at 32³, as ShapeNet provides them, and their IoU."""

import numpy as np
from scipy.ndimage import binary_fill_holes
from trimesh import Trimesh

from shapewright.geometry.grid import grid_to_index_coordinates

VOXEL_RESOLUTION = 32
VOXEL_SHAPE = (VOXEL_RESOLUTION,) * 3


def voxelize_solid(mesh: Trimesh | None) -> np.ndarray:
    """Return bool (32, 32, 32): the cells of [-1, 1]³ that `mesh` intersects, and the cells that those enclose.

    None stands for the surface of an empty grid.
    """
    voxels = np.zeros(VOXEL_SHAPE, bool)
    if mesh is None:
        return voxels
    vertices = grid_to_index_coordinates(np.asarray(mesh.vertices), VOXEL_RESOLUTION)
    vertex_cells = np.floor(vertices + 0.5).astype(np.intp).clip(0, VOXEL_RESOLUTION - 1)
    faces = np.asarray(mesh.faces)
    corner_cells = vertex_cells[faces.T]
    voxels[tuple(corner_cells.reshape(-1, 3).T)] = True
    # On a marching cubes mesh, the vertices mark nearly all cells, so few pairs need the exact test.
    face_indices, cells = _list_box_cells(corner_cells.min(axis=0), corner_cells.max(axis=0))
    is_unmarked = ~voxels[tuple(cells.T)]
    face_indices, cells = face_indices[is_unmarked], cells[is_unmarked]
    voxels[tuple(cells[_intersects_cell(vertices[faces[face_indices]] - cells[:, None])].T)] = True
    return binary_fill_holes(voxels)


def _list_box_cells(lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the box index and the coordinates of each cell in the boxes with the inclusive corners (boxes, 3)."""
    sizes = upper - lower + 1
    cell_counts = sizes.prod(axis=1)
    box_indices = np.repeat(np.arange(len(sizes)), cell_counts)
    flat_indices = np.arange(len(box_indices)) - (cell_counts.cumsum() - cell_counts)[box_indices]
    xy, z = np.divmod(flat_indices, sizes[box_indices, 2])
    return box_indices, lower[box_indices] + np.column_stack([*np.divmod(xy, sizes[box_indices, 1]), z])


def _intersects_cell(triangles: np.ndarray) -> np.ndarray:
    """Return whether each of `triangles` (n, 3, 3) intersects the unit cube at the origin, if their bounds overlap.

    The separating axes are the normal and the cross products of edges and coordinate axes (Akenine-Möller, 2001).
    """
    edges = np.roll(triangles, -1, axis=1) - triangles
    edge_axes = np.cross(edges[:, :, None], np.eye(3)).reshape(-1, 9, 3)
    axes = np.concatenate([np.cross(edges[:, :1], edges[:, 1:2]), edge_axes], axis=1)
    projections, radii = triangles @ axes.transpose(0, 2, 1), np.abs(axes).sum(axis=2) / 2
    return ((projections.min(axis=1) <= radii) & (projections.max(axis=1) >= -radii)).all(axis=1)


def compute_iou_matrix(first: np.ndarray, second: np.ndarray, empty_iou: float = 0) -> np.ndarray:
    """Return the IoUs (n, m) of solid voxels (n, 32, 32, 32) and (m, 32, 32, 32), or `empty_iou` if either is empty."""
    first_bits, second_bits = (
        np.packbits(voxels.reshape(len(voxels), -1), axis=1).view(np.uint64) for voxels in (first, second)
    )

    def count_bits(bits: np.ndarray) -> np.ndarray:
        return np.bitwise_count(bits).sum(axis=1, dtype=np.int32)

    intersections = np.array([count_bits(bits & second_bits) for bits in first_bits])
    first_counts, second_counts = count_bits(first_bits)[:, None], count_bits(second_bits)
    ious = intersections / np.maximum(first_counts + second_counts - intersections, 1)
    return np.where((first_counts == 0) | (second_counts == 0), empty_iou, ious)


def compute_tmd(voxels: np.ndarray) -> float:
    """Return Diffusion-SDF's TMD, the mean pairwise IoU; lower is more diverse. A pair with an empty grid has IoU 1."""
    return float(compute_iou_matrix(voxels, voxels, empty_iou=1)[np.triu_indices(len(voxels), 1)].mean())
