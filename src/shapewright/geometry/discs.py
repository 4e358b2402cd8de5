"""The surface of a dense point cloud as one small tangent disc per point, and unsigned distances to those discs."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from shapewright.geometry.grid import Frame
from shapewright.geometry.jit import float32, int32, kernel, uint64

NEIGHBOR_COUNT = 8
RADIUS_FRACTION = 0.6  # of the distance to the farthest neighbor. Larger discs extend beyond the edges of the surface.
_CHUNK_LENGTH = 8  # covers the diameter of the band around one disc at the default settings


class Discs(NamedTuple):
    centers: np.ndarray  # (n, 3)
    normals: np.ndarray  # (n, 3), of unit length and arbitrary sign; zero where the neighbors are collinear
    radii: np.ndarray  # (n,)
    spacings: np.ndarray  # (n,), the distance to the farthest of the neighbors

    def to_grid(self, frame: Frame) -> "Discs":
        normals = self.normals @ np.transpose(frame.axes)
        return Discs(frame.to_grid(self.centers), normals, self.radii * frame.scale, self.spacings * frame.scale)


def fit_discs(points: np.ndarray) -> Discs:
    """Fit a disc to the neighborhood of each of `points` (n, 3), where n > NEIGHBOR_COUNT."""
    points = np.array(points, dtype=np.float64, order="C")
    tree = KDTree(points, balanced_tree=False)
    spacings, neighbor_indices = np.empty(len(points)), np.empty((len(points), NEIGHBOR_COUNT + 1), np.int64)
    distances, indices = tree.query(points[tree.indices], NEIGHBOR_COUNT + 1)  # faster in the order of the leaves
    spacings[tree.indices], neighbor_indices[tree.indices] = distances[:, -1], indices
    normals, planarities = _fit_planes(points, neighbor_indices)
    return Discs(points, normals, RADIUS_FRACTION * spacings * planarities, spacings)


@kernel
def _fit_planes(points: np.ndarray, neighbor_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each neighborhood's normal, and its planarity in [0, 1], which is low on struts, edges and thin sheets.

    The normal is the dominant eigenvector of the adjugate of the covariance matrix, found by power iteration.
    """
    normals, planarities = np.zeros(points.shape), np.zeros(len(points))
    for index in range(len(points)):
        xx = xy = xz = yy = yz = zz = sum_x = sum_y = sum_z = 0.0
        for neighbor in neighbor_indices[index]:
            x, y = points[neighbor, 0] - points[index, 0], points[neighbor, 1] - points[index, 1]
            z = points[neighbor, 2] - points[index, 2]
            sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        count = neighbor_indices.shape[1]
        xx, yy, zz = xx - sum_x * sum_x / count, yy - sum_y * sum_y / count, zz - sum_z * sum_z / count
        xy, xz, yz = xy - sum_x * sum_y / count, xz - sum_x * sum_z / count, yz - sum_y * sum_z / count
        row_x = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
        row_y = row_x[1], xx * zz - xz * xz, xy * xz - xx * yz
        row_z = row_x[2], row_y[2], xx * yy - xy * xy
        trace = row_x[0] + row_y[1] + row_z[2]
        if trace <= 1e-9 * (xx + yy + zz) ** 2:
            continue
        x, y, z = row_x if row_x[0] >= max(row_y[1], row_z[2]) else row_y if row_y[1] >= row_z[2] else row_z
        length = 0.0
        for _ in range(4):
            x, y, z = (
                row_x[0] * x + row_x[1] * y + row_x[2] * z,
                row_y[0] * x + row_y[1] * y + row_y[2] * z,
                row_z[0] * x + row_z[1] * y + row_z[2] * z,
            )
            length = math.sqrt(x * x + y * y + z * z)
            x, y, z = x / length, y / length, z / length
        normals[index, 0], normals[index, 1], normals[index, 2] = x, y, z
        planarities[index] = max(2 * length / trace - 1, 0.0)  # `length` is now the dominant eigenvalue
    return normals, planarities


@kernel
def compute_disc_distances(
    centers: np.ndarray, normals: np.ndarray, radii: np.ndarray, shape: tuple[int, int, int], band_radius: float
) -> np.ndarray:
    """Return the distance from each sample of a grid of `shape` to the nearest disc, clamped to `band_radius`.

    Sample [i, j, k] is at (i, j, k).
    """
    stride, zero = shape[2] + _CHUNK_LENGTH, float32(0)
    squared_distances = np.full(shape[0] * shape[1] * stride, band_radius * band_radius, dtype=np.float32)
    for disc in range(len(centers)):
        cx, cy, cz = centers[disc, 0], centers[disc, 1], centers[disc, 2]
        nx, ny, nz = float32(normals[disc, 0]), float32(normals[disc, 1]), float32(normals[disc, 2])
        radius, reach = float32(radii[disc]), band_radius + radii[disc]
        for z in range(max(math.ceil(cz - reach), 0), min(math.floor(cz + reach) + 1, shape[2]), _CHUNK_LENGTH):
            chunk_dz = float32(z - cz)
            for x in range(max(math.ceil(cx - reach), 0), min(math.floor(cx + reach) + 1, shape[0])):
                dx, margin = float32(x - cx), math.sqrt(max(reach * reach - (x - cx) ** 2, 0.0))
                for y in range(max(math.ceil(cy - margin), 0), min(math.floor(cy + margin) + 1, shape[1])):
                    dy, chunk_start = float32(y - cy), uint64((x * shape[1] + y) * stride + z)
                    for lane in range(_CHUNK_LENGTH):
                        dz = chunk_dz + float32(int32(lane))
                        squared_height = (dx * nx + dy * ny + dz * nz) ** 2
                        gap = max(math.sqrt(max(dx * dx + dy * dy + dz * dz - squared_height, zero)) - radius, zero)
                        index = chunk_start + uint64(lane)
                        squared_distances[index] = min(squared_distances[index], squared_height + gap * gap)
    return np.sqrt(squared_distances.reshape(shape[0], shape[1], stride)[:, :, : shape[2]])
