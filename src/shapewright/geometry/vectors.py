"""Arithmetic on 3D vectors inside kernels. They are tuples, which numba keeps in registers."""

import numpy as np

from shapewright.geometry.jit import kernel

Vector = tuple[float, float, float]
Triangle = tuple[Vector, Vector, Vector]


@kernel
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def get_row(vectors: np.ndarray, index: int) -> Vector:
    return vectors[index, 0], vectors[index, 1], vectors[index, 2]


@kernel
def get_triangle(vertices: np.ndarray, faces: np.ndarray, face: int, first_corner: int) -> Triangle:
    """Return the corners of a face in cyclic order. A negative index counts from the end, so none is out of range."""
    a, b, c = faces[face, first_corner], faces[face, first_corner - 2], faces[face, first_corner - 1]
    return get_row(vertices, a), get_row(vertices, b), get_row(vertices, c)
