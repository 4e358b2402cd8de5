"""Earth mover's distances on a CPU: the approximate matching that the literature reports, and the exact one.

Notation: n sources with remaining masses a, m sinks with remaining capacities b, squared distances D, and inverse
temperature g. Sources and sinks are stored as four rows: x, y, z and mass.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from shapewright.config.choices import MATCHING_EPSILON
from shapewright.metrics import simd
from shapewright.metrics.simd import LANE_COUNT, Vector, broadcast_scalar, load_vector, store_vector, sum_squares

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.intp]

_MASS_ROW = 3
_MIN_SOURCE_MASS = 1e-7  # a smaller remainder is float32 rounding error
_LOG2_E = math.log2(math.e)


def compute_exact_emd_pairs(first: FloatArray, second: FloatArray, rows: IndexArray, columns: IndexArray) -> NDArray:
    """Return the mean Euclidean distance under the optimal assignment of `first[rows[k]]` to `second[columns[k]]`."""
    costs = (cdist(first[row], second[column]) for row, column in zip(rows, columns, strict=True))
    return np.array([cost[linear_sum_assignment(cost)].mean() for cost in costs])


@njit(cache=True, nogil=True)
def compute_approximate_emd_pairs(
    first: FloatArray,
    second: FloatArray,
    rows: IndexArray,
    columns: IndexArray,
    inverse_temperatures: tuple[float, ...],
    squared: bool,
) -> NDArray:
    """Return the cost per point of matching `first[rows[k]]` to `second[columns[k]]` (Fan et al., 2017).

    Points with no remaining mass are removed after each round, so later rounds are cheap.
    """
    point_count = first.shape[1]
    padded_count = -(-point_count // LANE_COUNT) * LANE_COUNT
    sources, sinks = np.zeros((4, padded_count), np.float32), np.zeros((4, padded_count), np.float32)
    kernel, inflows = np.empty(padded_count * point_count, np.float32), np.empty((point_count, LANE_COUNT), np.float32)
    u, v = np.empty(padded_count, np.float32), np.empty(point_count, np.float32)
    costs = np.zeros(len(rows))
    for k in range(len(rows)):
        _initialize_points(sources, first[rows[k]])
        _initialize_points(sinks, second[columns[k]])
        n = m = point_count
        for inverse_temperature in inverse_temperatures:
            _scale_sources(sources, n, sinks, m, inverse_temperature, kernel, u, inflows)
            _scale_sinks(sinks, m, inflows, v)
            costs[k] += _transport_mass(sources, n, sinks, m, kernel, u, v, squared) / point_count
            n, m = _remove_exhausted_points(sources, n, _MIN_SOURCE_MASS), _remove_exhausted_points(sinks, m, 0.0)
    return costs


@njit(cache=True)
def _initialize_points(points: FloatArray, cloud: FloatArray) -> None:
    for index in range(len(cloud)):
        for axis in range(3):
            points[axis, index] = cloud[index, axis]
        points[_MASS_ROW, index] = 1


@njit(cache=True)
def _remove_exhausted_points(points: FloatArray, count: int, min_mass: float) -> int:
    """Move the points whose mass exceeds `min_mass` to the front of `points`, and return their count."""
    remaining_count = 0
    for index in range(count):
        for row in range(4):
            points[row, remaining_count] = points[row, index]
        remaining_count += points[_MASS_ROW, index] > min_mass
    points[_MASS_ROW, remaining_count:count] = 0
    return remaining_count


@njit(cache=True, forceinline=True)
def _compute_squares_to_sink(x: Vector, y: Vector, z: Vector, sinks: FloatArray, j: int) -> Vector:
    return sum_squares(
        x - broadcast_scalar(sinks[0, j]), y - broadcast_scalar(sinks[1, j]), z - broadcast_scalar(sinks[2, j])
    )


@njit(cache=True)
def _scale_sources(
    sources: FloatArray,
    n: int,
    sinks: FloatArray,
    m: int,
    inverse_temperature: float,
    kernel: FloatArray,
    u: FloatArray,
    inflows: FloatArray,
) -> None:
    """Set K = exp(-g D) and u = a / (K b + ε). Row j of `inflows` sums to (Kᵀ u)_j."""
    exponent_scale = broadcast_scalar(-inverse_temperature * _LOG2_E)
    for j in range(m):
        store_vector(inflows, (j, 0), broadcast_scalar(0.0))
    for i in range(0, n, LANE_COUNT):
        x, y, z = load_vector(sources, (0, i)), load_vector(sources, (1, i)), load_vector(sources, (2, i))
        denominator = broadcast_scalar(MATCHING_EPSILON)
        for j in range(m):
            affinity = simd.exp2(exponent_scale * _compute_squares_to_sink(x, y, z, sinks, j))
            store_vector(kernel, (i * m + j * LANE_COUNT,), affinity)
            denominator = denominator + affinity * broadcast_scalar(sinks[_MASS_ROW, j])
        scale = load_vector(sources, (_MASS_ROW, i)) / denominator
        store_vector(u, (i,), scale)
        for j in range(m):
            inflow = load_vector(inflows, (j, 0)) + scale * load_vector(kernel, (i * m + j * LANE_COUNT,))
            store_vector(inflows, (j, 0), inflow)


@njit(cache=True, error_model="numpy")
def _scale_sinks(sinks: FloatArray, m: int, inflows: FloatArray, v: FloatArray) -> None:
    """With s = b Kᵀu, set v = b min(1, b / (s + ε)) and subtract s from b."""
    for j in range(m):
        capacity = sinks[_MASS_ROW, j]
        inflow = capacity * simd.reduce_sum(load_vector(inflows, (j, 0)))
        v[j] = capacity * min(1.0, capacity / (inflow + MATCHING_EPSILON))
        sinks[_MASS_ROW, j] = capacity - inflow


@njit(cache=True)
def _transport_mass(
    sources: FloatArray,
    n: int,
    sinks: FloatArray,
    m: int,
    kernel: FloatArray,
    u: FloatArray,
    v: FloatArray,
    squared: bool,
) -> float:
    """Subtract the transport plan W = u K v from the masses of `sources`, and return its cost."""
    total_cost = 0.0
    for i in range(0, n, LANE_COUNT):
        x, y, z = load_vector(sources, (0, i)), load_vector(sources, (1, i)), load_vector(sources, (2, i))
        outflow = cost = broadcast_scalar(0.0)
        for j in range(m):
            weight = load_vector(kernel, (i * m + j * LANE_COUNT,)) * broadcast_scalar(v[j])
            squares = _compute_squares_to_sink(x, y, z, sinks, j)
            outflow = outflow + weight
            cost = cost + weight * (squares if squared else simd.sqrt(squares))
        scale = load_vector(u, (i,))
        store_vector(sources, (_MASS_ROW, i), load_vector(sources, (_MASS_ROW, i)) - scale * outflow)
        total_cost += simd.reduce_sum(scale * cost)
    return total_cost
