"""Move the vertices of a mesh so that each face lies on a given plane. Lengths are in cells.

Each iteration solves a 3 × 3 least-squares problem for each vertex. A vertex whose faces have two different planes
lands on their intersection, which makes creases sharp.
"""

from typing import NamedTuple

import numpy as np

from shapewright.geometry.jit import kernel
from shapewright.geometry.vectors import cross, dot, get_row

MOMENTUM = 0.87  # without it, flattening a wide face takes several times as many iterations
# A face's plane is blended from the given one, by this fraction, and the parallel one through its current center.
# Predicted distances are less accurate than predicted normals, and would leave steps between patches.
DISTANCE_WEIGHT = 0.001
SMOOTHING_WEIGHT = 0.003  # pulls a vertex toward its faces' centers, so that faces do not fold within their plane
ANCHOR_WEIGHT = 0.0002  # pulls a vertex toward its initial position, so that thin parts do not shrink


class FacePlanes(NamedTuple):
    normals: np.ndarray  # (faces, 3), of unit length
    distances: np.ndarray  # (faces,), from the face's center along the normal
    weights: np.ndarray  # (faces,), about 1 for a certain plane


@kernel
def _invert_vertex_systems(faces: np.ndarray, normals: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return (count, 3, 3): the inverse of each vertex's normal equations."""
    matrices = np.zeros((count, 3, 3))
    for face in range(len(faces)):
        for corner in range(3):
            vertex = faces[face, corner]
            for row in range(3):
                matrices[vertex, row, row] += SMOOTHING_WEIGHT + ANCHOR_WEIGHT
                for column in range(3):
                    matrices[vertex, row, column] += weights[face] * normals[face, row] * normals[face, column]
    for matrix in matrices:
        a, b, c = get_row(matrix, 0), get_row(matrix, 1), get_row(matrix, 2)
        cofactors = cross(b, c), cross(c, a), cross(a, b)
        for row in range(3):
            for column in range(3):
                matrix[row, column] = cofactors[row][column] / dot(a, cofactors[0])
    return matrices


@kernel
def fit_vertices(vertices: np.ndarray, faces: np.ndarray, planes: FacePlanes, iteration_count: int) -> np.ndarray:
    """Return the new vertices."""
    normals, distances, weights = planes
    inverses = _invert_vertex_systems(faces, normals, weights, len(vertices))
    positions, sums, offsets = vertices.copy(), np.zeros_like(vertices), np.empty(len(faces))
    solutions, anchors = vertices.copy(), np.zeros_like(vertices)
    for vertex in faces.ravel():
        for axis in range(3):
            anchors[vertex, axis] += ANCHOR_WEIGHT * vertices[vertex, axis]
    for iteration in range(iteration_count):
        momentum = MOMENTUM if iteration else 0.0
        for face in range(len(faces)):
            i, j, k = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
            center = (
                (positions[i, 0] + positions[j, 0] + positions[k, 0]) / 3,
                (positions[i, 1] + positions[j, 1] + positions[k, 1]) / 3,
                (positions[i, 2] + positions[j, 2] + positions[k, 2]) / 3,
            )
            normal = get_row(normals, face)
            offset = dot(normal, center)
            if iteration == 0:
                offset = offsets[face] = offset + distances[face]
            offset = weights[face] * (offset + DISTANCE_WEIGHT * (offsets[face] - offset))
            for axis in range(3):
                term = offset * normal[axis] + SMOOTHING_WEIGHT * center[axis]
                sums[i, axis] += term
                sums[j, axis] += term
                sums[k, axis] += term
        for vertex in range(len(vertices)):
            x, y, z = get_row(sums, vertex)
            x, y, z = x + anchors[vertex, 0], y + anchors[vertex, 1], z + anchors[vertex, 2]
            for axis in range(3):
                solution = inverses[vertex, axis, 0] * x + inverses[vertex, axis, 1] * y + inverses[vertex, axis, 2] * z
                positions[vertex, axis] = solution + momentum * (solution - solutions[vertex, axis])
                solutions[vertex, axis], sums[vertex, axis] = solution, 0
    return solutions
