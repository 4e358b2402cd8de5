"""Face and vertex normals, and shading normals that are split at sharp edges."""

import math

import numpy as np
from scipy.sparse import csr_array

from shapewright.geometry.jit import kernel
from shapewright.geometry.vectors import cross, dot, get_row, get_triangle, subtract

MIN_SMOOTH_COSINE = math.cos(math.radians(40))  # between the normals of faces that are shaded as one surface


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors. A zero vector stays zero."""
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-150)[:, None]


def build_vertex_face_incidence(faces: np.ndarray, vertex_count: int) -> csr_array:
    """Return a (vertices, faces) matrix that is 1 where the vertex is a corner of the face."""
    indices = faces.ravel(), np.arange(faces.size) // 3
    return csr_array((np.ones(faces.size), indices), shape=(vertex_count, len(faces)))


def compute_area_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the normal of each face, with twice its area as the length."""
    normals = np.empty((len(faces), 3))
    _fill_area_normals(np.array(vertices, np.float64, order="C"), np.array(faces, np.int64, order="C"), normals)
    return normals


def compute_vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return area-weighted unit normals, which keep large faces flat."""
    return normalize_rows(build_vertex_face_incidence(faces, len(vertices)) @ compute_area_normals(vertices, faces))


def split_normals(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return unit normals, the vertex index of each, and (faces, 3) indices of the normal at each corner.

    A corner's normal averages, by area, the faces around its vertex that are within 40° of its own face.
    """
    area_normals, corners = compute_area_normals(vertices, faces), np.argsort(faces.ravel(), kind="stable")
    offsets = np.concatenate([[0], np.bincount(faces.ravel()).cumsum()])
    sums, first_corners = np.empty((faces.size, 3)), np.arange(faces.size)
    _sum_corner_normals(area_normals, normalize_rows(area_normals), corners, offsets, sums, first_corners)
    is_first = first_corners == np.arange(faces.size)
    normals = normalize_rows(sums[is_first])
    normals[~normals.any(axis=1)] = 0, 1, 0  # of degenerate faces; glTF requires unit normals
    return normals, faces.ravel()[is_first], (is_first.cumsum() - 1)[first_corners].reshape(-1, 3)


@kernel
def _fill_area_normals(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray) -> None:
    for face in range(len(faces)):
        a, b, c = get_triangle(vertices, faces, face, 0)
        normals[face, 0], normals[face, 1], normals[face, 2] = cross(subtract(b, a), subtract(c, a))


@kernel
def _sum_corner_normals(
    area_normals: np.ndarray,
    unit_normals: np.ndarray,
    corners: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
    first_corners: np.ndarray,
) -> None:
    """Fill `sums` by corner, and `first_corners` with the first corner of the same vertex that has the same sum."""
    for vertex in range(len(offsets) - 1):
        for index in range(offsets[vertex], offsets[vertex + 1]):
            corner, x, y, z = corners[index], 0.0, 0.0, 0.0
            for other_index in range(offsets[vertex], offsets[vertex + 1]):
                face = corners[other_index] // 3
                if dot(get_row(unit_normals, corner // 3), get_row(unit_normals, face)) > MIN_SMOOTH_COSINE:
                    x, y, z = x + area_normals[face, 0], y + area_normals[face, 1], z + area_normals[face, 2]
            sums[corner, 0], sums[corner, 1], sums[corner, 2] = x, y, z
            for other_index in range(offsets[vertex], index):
                other = corners[other_index]
                if sums[other, 0] == x and sums[other, 1] == y and sums[other, 2] == z:
                    first_corners[corner] = other
                    break
