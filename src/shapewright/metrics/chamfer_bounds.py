"""Lower bounds of all Chamfer distances between two sets, by matrix products.

Let d(x) be the distance from x to a cloud. d(x)² - |x|² is a minimum of affine functions, so it is concave and no less
than its trilinear interpolation. With the weights w(v) of x on the vertices v of its lattice cell, that is

    d(x)² >= sum of w(v) d(v)² - sum of w(v) |v - x|².

Averaged over the points x of a second cloud, the first term is a dot product of one vector per cloud. The second term,
the variance of the weights, depends only on the second cloud.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from shapewright.metrics.chamfer import (
    BlockedClouds,
    FloatArray,
    compute_bounds,
    compute_squared_distance_fields,
    partition_clouds,
)

_VERTICES_PER_POINT = 6.75  # 24³ vertices for 2,048 points
_MAX_RESOLUTION = 32
_OUTLIER_FRACTION = 0.02  # of the clouds, which may extend beyond each face of the lattice
_CHUNK_SIZE = 256  # clouds whose lattice vectors exist at a time, which bounds the working memory
_RELATIVE_MARGIN = 2.5e-3  # exceeds the worst rounding error of a float32 sum of _MAX_RESOLUTION³ positive terms
_ABSOLUTE_MARGIN = 1e-30  # exceeds the error of float32 underflow

Axes = tuple[FloatArray, ...]  # the increasing coordinates of a lattice's vertices along X, Y and Z


def compute_lower_bounds(first: BlockedClouds, second: BlockedClouds, thread_count: int = 1) -> FloatArray:
    """Return a matrix (n, m) with no entry above the Chamfer distance that `compute_chamfer_pairs` computes."""
    axes = _fit_lattice(first, second)
    bounds = _compute_directed_bounds(first, second, axes, thread_count)
    return bounds + (bounds if second is first else _compute_directed_bounds(second, first, axes, thread_count)).T


def _fit_lattice(first: BlockedClouds, second: BlockedClouds) -> Axes:
    resolution = min(round((_VERTICES_PER_POINT * first.point_count) ** (1 / 3)), _MAX_RESOLUTION)
    min_corners, max_corners = np.concatenate([compute_bounds(first), compute_bounds(second)], axis=1)
    low = np.quantile(min_corners, _OUTLIER_FRACTION, axis=0, method="lower")
    high = np.quantile(max_corners, 1 - _OUTLIER_FRACTION, axis=0, method="higher")
    high = np.nextafter(high, np.float32(np.inf))  # cells exclude their upper faces, and a flat set needs one cell
    return tuple(np.unique(coordinates) for coordinates in np.linspace(low, high, resolution, dtype=np.float32).T)


def _compute_directed_bounds(
    queries: BlockedClouds, targets: BlockedClouds, axes: Axes, thread_count: int
) -> FloatArray:
    """Bound the mean squared distance from the points of each of `queries` to each of `targets`."""
    vertices = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    probes = partition_clouds(vertices[None])
    # Partitioning permutes the vertices. The weights are accumulated in the same order.
    permuted = probes.points[0].transpose(1, 0, 2).reshape(3, -1)[:, : len(vertices)]
    probe_indices = np.empty([len(axis) for axis in axes], np.intp)
    probe_indices[tuple(map(np.searchsorted, axes, permuted))] = np.arange(len(vertices))

    def compute_columns(start: int) -> None:
        columns = slice(start, start + _CHUNK_SIZE)
        fields = compute_squared_distance_fields(probes, targets.select_clouds(columns))
        for top in range(0, len(bounds), _CHUNK_SIZE):
            rows = slice(top, top + _CHUNK_SIZE)
            weights, variances = _accumulate_weights(queries.select_clouds(rows), axes, probe_indices)
            with np.errstate(over="ignore", invalid="ignore"):
                values = (1 - _RELATIVE_MARGIN) * (weights @ fields.T) - variances[:, None] - _ABSOLUTE_MARGIN
                bounds[rows, columns] = np.where(np.isfinite(values) & (values > 0), values, 0)

    bounds = np.empty((len(queries.points), len(targets.points)), np.float32)
    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(compute_columns, range(0, len(targets.points), _CHUNK_SIZE)))
    return bounds


@njit(cache=True, forceinline=True)
def _locate_cell(axis: FloatArray, coordinate: float) -> tuple[int, float, float]:
    """Return the cell's index (-1 outside `axis`), the weight of its upper vertex, and the variance of the weights."""
    if not axis[0] <= coordinate < axis[-1]:
        return -1, 0.0, 0.0
    index = min(
        int((np.float64(coordinate) - axis[0]) / (np.float64(axis[-1]) - axis[0]) * (len(axis) - 1)), len(axis) - 2
    )
    while coordinate < axis[index]:  # rounding to float32 makes the spacing uneven
        index -= 1
    while coordinate >= axis[index + 1]:
        index += 1
    below, above = np.float64(coordinate) - axis[index], axis[index + 1] - np.float64(coordinate)
    return index, below / (below + above), below * above


@njit(cache=True, nogil=True)
def _accumulate_weights(clouds: BlockedClouds, axes: Axes, probe_indices: np.ndarray) -> tuple[FloatArray, np.ndarray]:
    """Return each cloud's mean trilinear weights (n, vertices) and their mean variance (n,).

    A point outside the lattice adds to neither, which bounds its distance by 0.
    """
    cloud_count, _, _, lane_count = clouds.points.shape
    weights, variances = np.empty((cloud_count, probe_indices.size), np.float32), np.zeros(cloud_count)
    sums = np.empty(probe_indices.size)
    x_axis, y_axis, z_axis = axes
    for cloud in range(cloud_count):
        sums[:] = 0
        for point in range(clouds.point_count):
            block, lane = divmod(point, lane_count)
            i, x, x_variance = _locate_cell(x_axis, clouds.points[cloud, block, 0, lane])
            j, y, y_variance = _locate_cell(y_axis, clouds.points[cloud, block, 1, lane])
            k, z, z_variance = _locate_cell(z_axis, clouds.points[cloud, block, 2, lane])
            if min(i, j, k) < 0:
                continue
            variances[cloud] += x_variance + y_variance + z_variance
            for plane, plane_weight in ((i, 1 - x), (i + 1, x)):
                for row, row_weight in ((j, 1 - y), (j + 1, y)):
                    sums[probe_indices[plane, row, k]] += plane_weight * row_weight * (1 - z)
                    sums[probe_indices[plane, row, k + 1]] += plane_weight * row_weight * z
        for vertex in range(len(sums)):
            weights[cloud, vertex] = sums[vertex] * (1 / clouds.point_count)
    return weights, variances / clouds.point_count
