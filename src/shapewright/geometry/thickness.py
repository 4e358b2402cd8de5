"""Measure wall thickness: the distance along a face's inward normal to a face that points the opposite way.

The minimum is taken over the entire face, not at sample points. Faces that meet at more than `MAX_WALL_ANGLE` form
an edge, not a wall, so a box has the thickness of its shortest side.
"""

import math
from typing import NamedTuple

import numpy as np

from shapewright.geometry.bvh import STACK_SIZE, build_bvh
from shapewright.geometry.jit import kernel
from shapewright.geometry.normals import compute_area_normals, normalize_rows
from shapewright.geometry.vectors import Triangle, Vector, cross, dot, get_row, get_triangle, subtract

MAX_WALL_ANGLE = 45  # degrees between the two sides of a wall
_MAX_NORMAL_COSINE = -math.cos(math.radians(MAX_WALL_ANGLE))
_BOUND_SAMPLE_COUNT = 500  # faces whose thickness bounds the search for the thinnest wall


class ThinFaces(NamedTuple):
    indices: np.ndarray
    opposite_indices: np.ndarray  # the face on the other side of each wall
    thicknesses: np.ndarray


class WallIndex:
    """Thickness queries on a closed mesh without self-intersections, whose vertices may move."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self.vertices, self.normals = np.array(vertices, np.float64, order="C"), np.empty((len(faces), 3))
        self.bvh = build_bvh(self.vertices, faces)
        self.faces = self.bvh.faces  # the face indices of this class refer to these reordered faces
        # The same hierarchy, with boxes around the normals, skips nodes in which no face points the opposite way.
        self._normal_bvh = self.bvh._replace(
            faces=np.repeat(np.arange(len(faces)), 3).reshape(-1, 3),
            face_boxes=np.empty_like(self.bvh.face_boxes),
            node_boxes=np.empty_like(self.bvh.node_boxes),
        )
        self._update_normals(np.ones(len(faces), bool))

    def update_vertices(self, vertices: np.ndarray) -> np.ndarray:
        """Copy `vertices`, and return the indices of the faces that moved."""
        is_changed = vertices != self.vertices
        self.vertices[:] = vertices
        face_mask, _ = self.bvh.refit(self.vertices, is_changed[:, 0] | is_changed[:, 1] | is_changed[:, 2])
        self._update_normals(face_mask)
        return np.flatnonzero(face_mask)

    def _update_normals(self, face_mask: np.ndarray) -> None:
        indices = np.flatnonzero(face_mask)
        self.normals[indices] = normalize_rows(compute_area_normals(self.vertices, self.faces.take(indices, axis=0)))
        self._normal_bvh.refit(self.normals, face_mask)

    def find_thin_faces(self, max_thickness: float, face_indices: np.ndarray | None = None) -> ThinFaces:
        """Return the faces that are thinner than `max_thickness`, among `face_indices` or else all."""
        indices = np.arange(len(self.faces)) if face_indices is None else np.ascontiguousarray(face_indices)
        thicknesses, opposite_indices = np.full(len(indices), float(max_thickness)), np.full(len(indices), -1)
        boxes = self.bvh.face_boxes, self.bvh.node_boxes, self._normal_bvh.node_boxes
        mesh, stack = (self.vertices, self.faces, self.normals), np.empty(STACK_SIZE, np.int64)
        _cast_faces(*mesh, self.bvh.nodes, *boxes, stack, indices, thicknesses, opposite_indices)
        is_thin = opposite_indices >= 0
        return ThinFaces(indices[is_thin], opposite_indices[is_thin], thicknesses[is_thin])

    def locate_centers(self, thin_faces: ThinFaces) -> np.ndarray:
        """Return the point behind each of `thin_faces` that is halfway through its wall."""
        centroids = self.vertices[self.faces[thin_faces.indices]].mean(axis=1)
        return centroids - self.normals[thin_faces.indices] * thin_faces.thicknesses[:, None] / 2

    def measure_thinnest_wall(self) -> float:
        """Return the smallest thickness, which is at most the shortest side of the bounding box."""
        thickness = self.bvh.extents.min()
        for step in (len(self.faces) // _BOUND_SAMPLE_COUNT + 1, 1):
            thin_faces = self.find_thin_faces(thickness, np.arange(0, len(self.faces), step))
            thickness = thin_faces.thicknesses.min(initial=thickness)
        return float(thickness)


@kernel
def _clip_edges(a: Triangle, a_depths: Vector, b: Triangle, axis: Vector) -> tuple[float, float]:
    """Return the range of the interpolated `a_depths` on the edges of `a` that are within `b`, viewed along `axis`.

    `b` must be counterclockwise around `axis`.
    """
    sides = cross(axis, subtract(b[0], b[2])), cross(axis, subtract(b[1], b[0])), cross(axis, subtract(b[2], b[1]))
    min_depth, max_depth = 1e30, -1e30
    for edge in range(3):
        next_corner, start, stop = (edge + 1) % 3, 0.0, 1.0
        for side in range(3):
            first = dot(sides[side], subtract(a[edge], b[side]))
            second = dot(sides[side], subtract(a[next_corner], b[side]))
            if first <= 0 and second <= 0:
                stop = -1.0
            elif first < 0:
                start = max(start, first / (first - second))
            elif second < 0:
                stop = min(stop, first / (first - second))
        if start <= stop:
            slope = a_depths[next_corner] - a_depths[edge]
            first, second = a_depths[edge] + start * slope, a_depths[edge] + stop * slope
            min_depth, max_depth = min(min_depth, min(first, second)), max(max_depth, max(first, second))
    return min_depth, max_depth


@kernel
def _measure_pair(a: Triangle, a_normal: Vector, b: Triangle, b_normal: Vector, limit: float) -> float:
    """Return the shortest distance from `a` to `b` against `a_normal`, or `limit` if that is less or `b` is missed."""
    height, b_height, cosine = dot(a_normal, a[0]), dot(b_normal, b[0]), dot(a_normal, b_normal)
    b_depths = height - dot(a_normal, b[0]), height - dot(a_normal, b[1]), height - dot(a_normal, b[2])
    if min(b_depths[0], min(b_depths[1], b_depths[2])) >= limit:
        return limit
    a_depths = (
        (dot(b_normal, a[0]) - b_height) / cosine,
        (dot(b_normal, a[1]) - b_height) / cosine,
        (dot(b_normal, a[2]) - b_height) / cosine,
    )
    a_min, a_max = _clip_edges(a, a_depths, (b[0], b[2], b[1]), a_normal)
    b_min, b_max = _clip_edges(b, b_depths, a, a_normal)
    if max(a_max, b_max) <= 1e-9 * limit:  # `b` is across a gap, or only touches a shared corner
        return limit
    return min(max(min(a_min, b_min), 0.0), limit)


@kernel
def _cast_faces(
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    nodes: np.ndarray,
    face_boxes: np.ndarray,
    node_boxes: np.ndarray,
    normal_boxes: np.ndarray,
    stack: np.ndarray,
    face_indices: np.ndarray,
    thicknesses: np.ndarray,
    opposite_indices: np.ndarray,
) -> None:
    """Sweep each face against its normal by up to its entry of `thicknesses`, and record the first opposite face."""
    for index in range(len(face_indices)):
        face = face_indices[index]
        triangle, normal, thickness = get_triangle(vertices, faces, face, 0), get_row(normals, face), thicknesses[index]
        inverse = -1 / (normal[0] or 1e-30), -1 / (normal[1] or 1e-30), -1 / (normal[2] or 1e-30)
        stack[0], size = 0, 1
        while size:
            size -= 1
            node, min_cosine = stack[size], 0.0
            for axis in range(3):
                min_cosine += min(normal[axis] * normal_boxes[node, axis], normal[axis] * normal_boxes[node, axis + 3])
            if min_cosine > _MAX_NORMAL_COSINE or _sweep_box(face_boxes, face, inverse, node_boxes, node) >= thickness:
                continue
            if nodes[node, 2]:
                stack[size], stack[size + 1] = nodes[node, 2], nodes[node, 2] + 1
                size += 2
                continue
            for other in range(nodes[node, 0], nodes[node, 1]):
                other_normal = get_row(normals, other)
                if dot(normal, other_normal) > _MAX_NORMAL_COSINE:
                    continue
                if _sweep_box(face_boxes, face, inverse, face_boxes, other) < thickness:
                    other_triangle = get_triangle(vertices, faces, other, 0)
                    distance = _measure_pair(triangle, normal, other_triangle, other_normal, thickness)
                    if distance < thickness:
                        thickness, opposite_indices[index] = distance, other
        thicknesses[index] = thickness


@kernel
def _sweep_box(boxes: np.ndarray, i: int, inverse_direction: Vector, other_boxes: np.ndarray, j: int) -> float:
    """Return how far box `i` moves until it touches box `j`, or 1e30 if it never does."""
    start, stop = 0.0, 1e30
    for axis in range(3):
        first = (other_boxes[j, axis] - boxes[i, axis + 3]) * inverse_direction[axis]
        second = (other_boxes[j, axis + 3] - boxes[i, axis]) * inverse_direction[axis]
        start, stop = max(start, min(first, second)), min(stop, max(first, second))
    return start if start <= stop else 1e30
