"""Exact unsigned distances to triangles within a narrow band. Sample [i, j, k] is at (i, j, k)."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from shapewright.geometry.jit import LANES, float32, inlined, int32, kernel, uint64
from shapewright.geometry.vectors import Vector, cross, dot, get_row

# Faces are visited in interleaved passes. The first passes give tight bounds, which let later ones skip most chunks.
_PASS_OFFSETS = (0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15)


@inlined
def _subtract_vectors(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def _scale_vector(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@kernel
def _compute_local_frame(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """Return an origin, axes u, v, w, and (base, apex, height): the corners are (0, 0), (base, 0) and (apex, height).

    The base is the longest edge. A degenerate triangle gets arbitrary axes that contain it.
    """
    edge_ab, edge_bc, edge_ca = _subtract_vectors(b, a), _subtract_vectors(c, b), _subtract_vectors(a, c)
    ab, bc, ca = dot(edge_ab, edge_ab), dot(edge_bc, edge_bc), dot(edge_ca, edge_ca)
    if bc > ab and bc >= ca:
        a, b, c = b, c, a
    elif ca > ab:
        a, b, c = c, a, b
    base = math.sqrt(max(ab, bc, ca))
    u = _scale_vector(_subtract_vectors(b, a), 1 / base) if base > 1e-9 else (1.0, 0.0, 0.0)
    apex = dot(_subtract_vectors(c, a), u)
    v = _subtract_vectors(_subtract_vectors(c, a), _scale_vector(u, apex))
    height = math.sqrt(dot(v, v))
    if height < 1e-6:
        height = 0.0
        v = cross(u, (1.0, 0.0, 0.0) if abs(u[0]) < 0.5 else (0.0, 1.0, 0.0))
    v = _scale_vector(v, 1 / math.sqrt(dot(v, v)))
    return a, u, v, cross(u, v), (base, apex, height)


@inlined
def _measure_to_segment(x: float, y: float, dx: float, dy: float, inverse_squared_length: float) -> float:
    """Return the squared distance from (x, y) to the segment from the origin to (dx, dy)."""
    t = min(max((x * dx + y * dy) * inverse_squared_length, float32(0)), float32(1))
    return (x - t * dx) * (x - t * dx) + (y - t * dy) * (y - t * dy)


@inlined
def _clip_to_slab(
    y_min: float, y_max: float, start: Vector, axis: Vector, lower: float, upper: float
) -> tuple[float, float]:
    """Return the part of [y_min, y_max] where the chunk at `start + (0, y, 0)` meets lower ≤ p · axis ≤ upper."""
    projection, chunk_span = dot(start, axis), (LANES - 1) * axis[2]
    inverse_slope = 1 / axis[1] if abs(axis[1]) > 1e-9 else 1e9
    y_lower = (lower - projection - max(chunk_span, 0.0)) * inverse_slope
    y_upper = (upper - projection - min(chunk_span, 0.0)) * inverse_slope
    return max(y_min, min(y_lower, y_upper)), min(y_max, max(y_lower, y_upper))


def _define_box_test(_: Any, values: Any, start: Any, squared_gap: Any, z_min: Any, z_max: Any) -> Any:
    """Return whether `values[start + z] > squared_gap + max(z_min - z, z - z_max, 0) ** 2` for any z below `LANES`.

    This is written in vector instructions because the compiler does not vectorize the equivalent loop.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.FloatType(), LANES)

        def broadcast_scalar(scalar: Any) -> Any:
            vector = builder.insert_element(vector_type(None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LANES)(None))

        def select_maximum(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        chunk = builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector_type.as_pointer()), align=4)
        gap_xy, lower, upper = map(broadcast_scalar, arguments[2:])
        z = vector_type([float(lane) for lane in range(LANES)])
        gap_z = select_maximum(select_maximum(builder.fsub(lower, z), builder.fsub(z, upper)), vector_type(None))
        mask = builder.fcmp_ordered(">", chunk, builder.fadd(gap_xy, builder.fmul(gap_z, gap_z)))
        return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(values, types.uint64, types.float32, types.float32, types.float32), generate_code


_exceeds_box_distance: Any = intrinsic(_define_box_test)


@kernel
def _add_triangle(
    squared_distances: np.ndarray, shape: tuple[int, int, int], a: Vector, b: Vector, c: Vector, radius: float
) -> None:
    """Update the minimum squared distances of the samples within `radius` of one triangle."""
    lower = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
    upper = max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2])
    origin, u, v, w, (base, apex, height) = _compute_local_frame(a, b, c)
    inverse_left, inverse_right = 1 / (apex**2 + height**2 + 1e-18), 1 / ((base - apex) ** 2 + height**2 + 1e-18)
    left_normal = _subtract_vectors(_scale_vector(u, height), _scale_vector(v, apex))
    left_normal = _scale_vector(left_normal, math.sqrt(inverse_left))
    right_normal = _subtract_vectors(_scale_vector(u, height), _scale_vector(v, apex - base))
    right_normal = _scale_vector(right_normal, math.sqrt(inverse_right))

    bx, cx, cy, zero = float32(base), float32(apex), float32(height), float32(0)
    stride = shape[2] + LANES
    for x in range(max(math.ceil(lower[0] - radius), 0), min(math.floor(upper[0] + radius) + 1, shape[0])):
        gap = max(lower[0] - x, x - upper[0], 0.0)
        margin = math.sqrt(max(radius * radius - gap * gap, 0.0))
        for z in range(max(math.ceil(lower[2] - margin), 0), min(math.floor(upper[2] + margin) + 1, shape[2]), LANES):
            start = _subtract_vectors((float(x), 0.0, float(z)), origin)
            y_min, y_max = max(lower[1] - margin, 0.0), min(upper[1] + margin, shape[1] - 1.0)
            if base > radius:  # most of a large triangle's bounding box is far from its plane or beyond an edge
                left_limit, right_limit = base * dot(u, left_normal) + radius, base * dot(u, right_normal) + radius
                y_min, y_max = _clip_to_slab(y_min, y_max, start, w, -radius, radius)
                y_min, y_max = _clip_to_slab(y_min, y_max, start, v, -radius, height + radius)
                y_min, y_max = _clip_to_slab(y_min, y_max, start, left_normal, -radius, left_limit)
                y_min, y_max = _clip_to_slab(y_min, y_max, start, right_normal, -radius, right_limit)
            if y_min > y_max:
                continue
            u0, v0, w0 = float32(dot(start, u)), float32(dot(start, v)), float32(dot(start, w))
            z_min, z_max = float32(lower[2] - z), float32(upper[2] - z)
            for y in range(math.ceil(y_min), int(y_max) + 1):
                chunk_start, dy = uint64((x * shape[1] + y) * stride + z), float32(y)
                # The distance to the bounding box is a cheap lower bound.
                gap_y = max(lower[1] - y, y - upper[1], 0.0)
                squared_gap = float32(gap * gap + gap_y * gap_y)
                if not _exceeds_box_distance(squared_distances, chunk_start, squared_gap, z_min, z_max):
                    continue
                for lane in range(LANES):
                    dz = float32(int32(lane))
                    pu = u0 + dz * float32(u[2]) + dy * float32(u[1])
                    pv = v0 + dz * float32(v[2]) + dy * float32(v[1])
                    pw = w0 + dz * float32(w[2]) + dy * float32(w[1])
                    overshoot = pu - min(max(pu, zero), bx)
                    squared_to_edges = min(
                        overshoot * overshoot + pv * pv,
                        _measure_to_segment(pu, pv, cx, cy, float32(inverse_left)),
                        _measure_to_segment(pu - bx, pv, cx - bx, cy, float32(inverse_right)),
                    )
                    is_inside = (pv > zero) & (pu * cy > pv * cx) & ((bx - pu) * cy > pv * (bx - cx))
                    squared_distance = pw * pw + (zero if is_inside else squared_to_edges)
                    index = chunk_start + uint64(lane)
                    squared_distances[index] = min(squared_distances[index], squared_distance)


@kernel
def compute_band_distances(
    vertices: np.ndarray, faces: np.ndarray, shape: tuple[int, int, int], radius: float
) -> np.ndarray:
    """Return the distance from each sample of a grid of `shape` to the nearest triangle, clamped to `radius`."""
    squared_distances = np.full(shape[0] * shape[1] * (shape[2] + LANES), radius * radius, dtype=np.float32)
    for first_face in _PASS_OFFSETS:
        for face in range(first_face, len(faces), len(_PASS_OFFSETS)):
            a = get_row(vertices, faces[face, 0])
            b = get_row(vertices, faces[face, 1])
            c = get_row(vertices, faces[face, 2])
            _add_triangle(squared_distances, shape, a, b, c, radius)
    padded = squared_distances.reshape(shape[0], shape[1], shape[2] + LANES)
    distances = np.empty(shape, dtype=np.float32)
    for x in range(shape[0]):
        for y in range(shape[1]):
            for z in range(shape[2]):
                distances[x, y, z] = math.sqrt(padded[x, y, z])
    return distances
