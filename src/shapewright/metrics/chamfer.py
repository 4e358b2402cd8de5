"""Exact Chamfer distances on a CPU.

Each cloud is partitioned once, like the leaves of a k-d tree, into blocks of 16 points with a bounding box each. The
search for a query block visits only the target blocks whose box is closer than the nearest neighbors found so far.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from shapewright.metrics import simd
from shapewright.metrics.simd import LANE_COUNT, Vector, broadcast_scalar, load_vector, sum_squares

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.intp]


class BlockedClouds(NamedTuple):
    """Clouds of `point_count` points each, in blocks. The last block is padded with copies of the last point."""

    points: FloatArray  # (clouds, blocks, 3, LANE_COUNT)
    boxes: FloatArray  # (clouds, 6, blocks padded to a multiple of LANE_COUNT): min and max corners; padding is inf
    point_count: int

    def select_clouds(self, indices: slice) -> "BlockedClouds":
        points, boxes = np.ascontiguousarray(self.points[indices]), np.ascontiguousarray(self.boxes[indices])
        return BlockedClouds(points, boxes, self.point_count)


def partition_clouds(clouds: FloatArray) -> BlockedClouds:
    """Partition `clouds` (n, p, 3) into blocks. The input is not modified."""
    cloud_count, point_count, _ = clouds.shape
    block_count = -(-point_count // LANE_COUNT)
    points = np.empty((cloud_count, block_count, 3, LANE_COUNT), np.float32)
    boxes = np.full((cloud_count, 6, -(-block_count // LANE_COUNT) * LANE_COUNT), np.inf, np.float32)
    for cloud, cloud_points, cloud_boxes in zip(clouds, points, boxes, strict=True):
        _fill_blocks(np.array(cloud, np.float32, order="C"), cloud_points, cloud_boxes)
    return BlockedClouds(points, boxes, point_count)


def subsample_blocks(clouds: BlockedClouds, point_count: int) -> BlockedClouds:
    """Select up to `point_count` points of each cloud, evenly spaced in block order and so stratified in space."""
    count = min(point_count, clouds.point_count)
    starts = np.arange(count + 1) * clouds.point_count // count
    indices = starts[:-1] + np.arange(count) % np.diff(starts)  # the order within a block is not random
    blocks, lanes = np.divmod(indices, LANE_COUNT)
    return partition_clouds(clouds.points.transpose(0, 1, 3, 2)[:, blocks, lanes])


def compute_bounds(clouds: BlockedClouds) -> tuple[FloatArray, FloatArray]:
    """Return the min and max corners of each cloud's bounding box."""
    boxes = clouds.boxes[:, :, : clouds.points.shape[1]]
    return boxes[:, :3].min(axis=2), boxes[:, 3:].max(axis=2)


@njit(cache=True, nogil=True)
def _fill_blocks(cloud: FloatArray, points: FloatArray, boxes: FloatArray) -> None:
    """Split `cloud` recursively at the median of its longest axis, and write the leaves to `points` and `boxes`."""
    block_ranges = [(0, len(points))]
    while block_ranges:
        first_block, end_block = block_ranges.pop()
        start, stop = first_block * LANE_COUNT, min(end_block * LANE_COUNT, len(cloud))
        split_axis, max_extent = 0, 0.0
        for axis in range(3):
            low = high = cloud[start, axis]
            for index in range(start, stop):
                low, high = min(low, cloud[index, axis]), max(high, cloud[index, axis])
            boxes[axis, first_block], boxes[3 + axis, first_block] = low, high  # a leaf overwrites its ancestors' box
            if high - low > max_extent:
                split_axis, max_extent = axis, high - low
        if end_block - first_block > 1:
            middle_block = (first_block + end_block) // 2
            _partition_points(cloud, split_axis, start, middle_block * LANE_COUNT, stop)
            block_ranges.append((first_block, middle_block))
            block_ranges.append((middle_block, end_block))
        else:
            for axis in range(3):
                for lane in range(LANE_COUNT):
                    points[first_block, axis, lane] = cloud[min(start + lane, stop - 1), axis]


@njit(cache=True, nogil=True)
def _partition_points(cloud: FloatArray, axis: int, start: int, middle: int, stop: int) -> None:
    """Partition `cloud[start:stop]` in place around index `middle` by coordinate `axis` (Hoare's quickselect)."""
    last = stop - 1
    while start < last:
        pivot, left, right = cloud[middle, axis], start, last
        while left <= right:
            while cloud[left, axis] < pivot:
                left += 1
            while cloud[right, axis] > pivot:
                right -= 1
            if left <= right:
                for k in range(3):
                    cloud[left, k], cloud[right, k] = cloud[right, k], cloud[left, k]
                left, right = left + 1, right - 1
        if right < middle:
            start = left
        if middle < left:
            last = right


@njit(cache=True, forceinline=True)
def _compute_gap(low: Vector, high: Vector, other_low: Vector, other_high: Vector) -> Vector:
    """Return the distance between two intervals, which is 0 where they overlap."""
    return simd.maximum(simd.maximum(other_low - high, low - other_high), broadcast_scalar(0.0))


@njit(cache=True, forceinline=True)
def _search_block(x: Vector, y: Vector, z: Vector, points: FloatArray, block: int, skip_coincident: bool) -> Vector:
    """Return the squared distance from each query (x, y, z) to the nearest point of `points[block]`."""
    min_squares = broadcast_scalar(np.inf)
    for k in range(LANE_COUNT):
        squares = sum_squares(
            x - broadcast_scalar(points[block, 0, k]),
            y - broadcast_scalar(points[block, 1, k]),
            z - broadcast_scalar(points[block, 2, k]),
        )
        candidates = simd.select_positive(squares, min_squares) if skip_coincident else squares
        min_squares = simd.minimum(candidates, min_squares)
    return min_squares


@njit(cache=True, forceinline=True)
def _find_closest_block(x: Vector, y: Vector, z: Vector, boxes: FloatArray) -> int:
    """Return the block whose box center is closest to (x, y, z) / 2, a point that is broadcast to all lanes."""
    closest_block, min_square = 0, np.float32(np.inf)
    for group in range(0, boxes.shape[1], LANE_COUNT):
        squares = sum_squares(
            load_vector(boxes, (0, group)) + load_vector(boxes, (3, group)) - x,
            load_vector(boxes, (1, group)) + load_vector(boxes, (4, group)) - y,
            load_vector(boxes, (2, group)) + load_vector(boxes, (5, group)) - z,
        )
        group_min = simd.reduce_min(squares)
        block = group + simd.count_trailing_zeros(~simd.compare_less(broadcast_scalar(group_min), squares))
        closest_block, min_square = (block if group_min < min_square else closest_block), min(group_min, min_square)
    return closest_block


@njit(cache=True, forceinline=True)
def _broadcast_corner(boxes: FloatArray, first_row: int, block: int) -> tuple[Vector, Vector, Vector]:
    """Return the min corner (`first_row` 0) or the max corner (`first_row` 3) of a block's box in all lanes."""
    return (
        broadcast_scalar(boxes[first_row, block]),
        broadcast_scalar(boxes[first_row + 1, block]),
        broadcast_scalar(boxes[first_row + 2, block]),
    )


@njit(cache=True, nogil=True)
def _search_cloud(
    queries: FloatArray,
    query_boxes: FloatArray,
    points: FloatArray,
    boxes: FloatArray,
    skip_coincident: bool,
    out: FloatArray,
) -> None:
    """Write each query's squared distance to its nearest point to `out`. `skip_coincident` ignores distances of 0."""
    for query in range(len(queries)):
        x = load_vector(queries, (query, 0, 0))
        y = load_vector(queries, (query, 1, 0))
        z = load_vector(queries, (query, 2, 0))
        x0, y0, z0 = _broadcast_corner(query_boxes, 0, query)
        x1, y1, z1 = _broadcast_corner(query_boxes, 3, query)
        closest_block = _find_closest_block(x0 + x1, y0 + y1, z0 + z1, boxes)
        min_squares = _search_block(x, y, z, points, closest_block, skip_coincident)
        for group in range(0, boxes.shape[1], LANE_COUNT):
            box_to_box_squares = sum_squares(
                _compute_gap(x0, x1, load_vector(boxes, (0, group)), load_vector(boxes, (3, group))),
                _compute_gap(y0, y1, load_vector(boxes, (1, group)), load_vector(boxes, (4, group))),
                _compute_gap(z0, z1, load_vector(boxes, (2, group)), load_vector(boxes, (5, group))),
            )
            candidate_mask = simd.compare_less(box_to_box_squares, broadcast_scalar(simd.reduce_max(min_squares)))
            visit_mask = 0
            while candidate_mask:
                lane = simd.count_trailing_zeros(candidate_mask)
                candidate_mask &= candidate_mask - 1
                block = group + lane
                low_x, low_y, low_z = _broadcast_corner(boxes, 0, block)
                high_x, high_y, high_z = _broadcast_corner(boxes, 3, block)
                point_to_box_squares = sum_squares(
                    _compute_gap(x, x, low_x, high_x),
                    _compute_gap(y, y, low_y, high_y),
                    _compute_gap(z, z, low_z, high_z),
                )
                can_improve = simd.compare_less(point_to_box_squares, min_squares) != 0
                visit_mask |= (can_improve & (block != closest_block)) << lane
            while visit_mask:
                block = group + simd.count_trailing_zeros(visit_mask)
                visit_mask &= visit_mask - 1
                min_squares = simd.minimum(_search_block(x, y, z, points, block, skip_coincident), min_squares)
        simd.store_vector(out, (query * LANE_COUNT,), min_squares)


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _compute_directed_chamfer(
    queries: BlockedClouds, row: int, targets: BlockedClouds, column: int, skip_coincident: bool, buffer: FloatArray
) -> float:
    """Return the mean squared distance from the points of `queries[row]` to their nearest in `targets[column]`."""
    _search_cloud(
        queries.points[row], queries.boxes[row], targets.points[column], targets.boxes[column], skip_coincident, buffer
    )
    total = 0.0
    for index in range(queries.point_count):
        total += buffer[index]
    return total / queries.point_count


@njit(cache=True, nogil=True)
def compute_directed_chamfer_pairs(
    queries: BlockedClouds, targets: BlockedClouds, rows: IndexArray, columns: IndexArray
) -> NDArray:
    """Return the mean squared distance from the points of `queries[rows[k]]` to `targets[columns[k]]` for each k."""
    distances = np.empty(len(rows))
    buffer = np.empty(queries.point_count + LANE_COUNT, np.float32)
    for k in range(len(rows)):
        distances[k] = _compute_directed_chamfer(queries, rows[k], targets, columns[k], False, buffer)
    return distances


def compute_chamfer_pairs(
    first: BlockedClouds, second: BlockedClouds, rows: IndexArray, columns: IndexArray
) -> NDArray:
    """Return the Chamfer distance between `first[rows[k]]` and `second[columns[k]]` for each k."""
    forward = compute_directed_chamfer_pairs(first, second, rows, columns)
    return forward + compute_directed_chamfer_pairs(second, first, columns, rows)


@njit(cache=True, nogil=True)
def compute_point_spacings(clouds: BlockedClouds) -> NDArray:
    """Return, for each cloud, the mean squared distance from a point to its nearest distinct point."""
    spacings = np.empty(len(clouds.points))
    buffer = np.empty(clouds.point_count + LANE_COUNT, np.float32)
    for k in range(len(spacings)):
        spacings[k] = _compute_directed_chamfer(clouds, k, clouds, k, True, buffer)
    return spacings


def compute_squared_distance_fields(probes: BlockedClouds, clouds: BlockedClouds) -> FloatArray:
    """Return the squared distances (clouds, k) to each cloud from the k points of `probes[0]`, in block order."""
    squares = np.empty((len(clouds.points), probes.points.shape[1] * LANE_COUNT), np.float32)
    for points, boxes, out in zip(clouds.points, clouds.boxes, squares, strict=True):
        _search_cloud(probes.points[0], probes.boxes[0], points, boxes, False, out)
    return squares[:, : probes.point_count]
