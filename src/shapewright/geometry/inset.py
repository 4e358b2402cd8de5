"""Remove the watertighting offset by moving vertices inward. Lengths are in cells."""

import math

import numpy as np

from shapewright.geometry.jit import kernel

MIN_SHEET_THICKNESS, MIN_ROD_THICKNESS = 0.3, 0.7
_MITER_FRACTION = 0.5  # extra inset in a concave crease, relative to the offset; a right angle needs 0.41
_RAY_STEP = 0.25  # step of the ray march that measures thickness
_TAUBIN_WEIGHTS = (0.5, -0.53, 0.5, -0.53)  # alternating signs smooth without shrinking (Taubin 1995)


@kernel
def _interpolate_field(field: np.ndarray, x: float, y: float, z: float) -> float:
    """Interpolate trilinearly, clamping the position to the border of `field`."""
    nx, ny, nz = field.shape
    x, y, z = min(max(x, 0.0), nx - 1.0), min(max(y, 0.0), ny - 1.0), min(max(z, 0.0), nz - 1.0)
    i, j, k = min(int(x), nx - 2), min(int(y), ny - 2), min(int(z), nz - 2)
    x, y, z = x - i, y - j, z - k
    value = 0.0
    for plane, weight in ((i, 1 - x), (i + 1, x)):
        lower = field[plane, j, k] * (1 - z) + field[plane, j, k + 1] * z
        upper = field[plane, j + 1, k] * (1 - z) + field[plane, j + 1, k + 1] * z
        value += weight * (lower * (1 - y) + upper * y)
    return value


@kernel
def _compute_gradients(field: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    gradients = np.empty_like(vertices)
    for index in range(len(vertices)):
        x, y, z = vertices[index, 0], vertices[index, 1], vertices[index, 2]
        gradients[index, 0] = _interpolate_field(field, x + 1, y, z) - _interpolate_field(field, x - 1, y, z)
        gradients[index, 1] = _interpolate_field(field, x, y + 1, z) - _interpolate_field(field, x, y - 1, z)
        gradients[index, 2] = _interpolate_field(field, x, y, z + 1) - _interpolate_field(field, x, y, z - 1)
    return gradients


@kernel
def _measure_thickness(
    field: np.ndarray, vertices: np.ndarray, normals: np.ndarray, max_thickness: np.ndarray
) -> np.ndarray:
    """Return the thickness of the solid along each vertex's inward normal, clamped to `max_thickness`."""
    thickness = max_thickness.copy()
    for index in range(len(vertices)):
        x, y, z = vertices[index, 0], vertices[index, 1], vertices[index, 2]
        previous_value = -1e-6
        for step in range(1, math.ceil(max_thickness[index] / _RAY_STEP) + 1):
            t = step * _RAY_STEP
            value = _interpolate_field(
                field, x - t * normals[index, 0], y - t * normals[index, 1], z - t * normals[index, 2]
            )
            if value >= 0:
                thickness[index] = min(t - _RAY_STEP * value / (value - previous_value), max_thickness[index])
                break
            previous_value = value
    return thickness


@kernel
def _average_neighbors(vectors: np.ndarray, faces: np.ndarray) -> np.ndarray:
    sums, counts = np.zeros_like(vectors), np.zeros(len(vectors))
    for face in range(len(faces)):
        for corner in range(3):
            vertex, neighbor = faces[face, corner], faces[face, corner - 1]
            counts[vertex] += 1
            for axis in range(3):
                sums[vertex, axis] += vectors[neighbor, axis]
    for vertex in range(len(vectors)):
        for axis in range(3):
            sums[vertex, axis] /= counts[vertex]
    return sums


@kernel
def _estimate_curvature(vertices: np.ndarray, normals: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the mean normal curvature along each vertex's edges: 1 on a unit sphere, negative where concave."""
    normal_changes, squared_lengths = np.zeros(len(vertices)), np.zeros(len(vertices))
    for face in range(len(faces)):
        for corner in range(3):
            vertex, neighbor = faces[face, corner], faces[face, corner - 1]
            for axis in range(3):
                edge = vertices[neighbor, axis] - vertices[vertex, axis]
                normal_changes[vertex] += edge * (normals[neighbor, axis] - normals[vertex, axis])
                squared_lengths[vertex] += edge * edge
    return normal_changes / (squared_lengths + 1e-12)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors) + 1e-18)[:, None]


def inset_vertices(field: np.ndarray, vertices: np.ndarray, faces: np.ndarray, offset: float) -> np.ndarray:
    """Move the vertices of the zero level set of `field` inward by `offset`, preserving the minimum thicknesses.

    Only the direction of the gradient is used, because its magnitude is unreliable in a network's output.
    """
    normals = _normalize_rows(_compute_gradients(field, vertices))
    curvature = _estimate_curvature(vertices, normals, faces)
    concavity = np.clip(-curvature, 0, 1)

    # The gradient is discontinuous across a crease, which would make the crease jagged.
    blend_weights = np.minimum(3 * concavity, 1)[:, None]
    for _ in range(2):
        normals = _normalize_rows(normals + blend_weights * (_average_neighbors(normals, faces) - normals))

    target_distances = offset * (1 + _MITER_FRACTION * concavity)
    min_thickness = np.interp(curvature, (0, 0.5), (MIN_SHEET_THICKNESS, MIN_ROD_THICKNESS))
    thickness = _measure_thickness(field, vertices, normals, 2 * target_distances + min_thickness)
    moved_vertices = vertices - np.maximum((thickness - min_thickness) / 2, 0)[:, None] * normals
    for weight in _TAUBIN_WEIGHTS:
        moved_vertices += weight * (_average_neighbors(moved_vertices, faces) - moved_vertices)
    return moved_vertices
