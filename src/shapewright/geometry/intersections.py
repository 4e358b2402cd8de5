"""Find and remove the self-intersections of a triangle mesh.

Two faces count as disjoint only if some axis separates them by a clearance. That needs no exact arithmetic, so it is
valid under `fastmath`, and it still holds after the vertices are rounded to float32.
"""

import numpy as np
from scipy.sparse import csr_array

from shapewright.geometry.bvh import STACK_SIZE, Bvh, build_bvh
from shapewright.geometry.jit import kernel
from shapewright.geometry.vectors import Triangle, Vector, cross, dot, get_triangle, subtract

CLEARANCE = 5e-7  # relative to the longest side; rounding to float32 near the origin moves a vertex by at most 1e-7
# Each time a vertex is part of an intersection, it takes its next step: first these fractions of the way to the mean
# of its neighbors, then these fractions of the remaining way to its safe position.
_RELAXATION_STEPS = (0.1, 0.25, 0.5, 0.5, 0.7, 0.7)
_BACKTRACKING_STEPS = (0.1, 0.15, 0.25, 0.35, 0.5, 1.0)
_FIRST_CORNERS = np.array([0, 0, 1, 0, 2, 2, 1, 0])  # by bit mask of shared corners: the rotation that puts them first


def find_intersecting_faces(
    vertices: np.ndarray, faces: np.ndarray, moved_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the faces that touch another face anywhere but at shared vertices and edges.

    That includes folds and degenerate faces. With `moved_mask`, only pairs with one of those vertices are tested.
    """
    vertices = np.ascontiguousarray(vertices, np.float64)
    bvh = build_bvh(vertices, faces)
    changes = bvh.refit(vertices, np.ones(len(vertices), bool) if moved_mask is None else moved_mask)
    face_mask = np.empty(len(faces), bool)
    face_mask[bvh.face_indices] = _test_changed_faces(vertices, bvh, *changes)
    return face_mask


def resolve_intersections(
    safe_vertices: np.ndarray, moved_vertices: np.ndarray, faces: np.ndarray, fixed_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return `moved_vertices`, changed only around their self-intersections so that none remains.

    `safe_vertices` must have no self-intersection: a vertex that relaxation does not free returns toward it.
    The vertices in `fixed_mask` must be at their safe positions, and stay there.
    """
    vertices = np.array(moved_vertices, np.float64, order="C")
    bvh, neighbors = build_bvh(vertices, faces), None
    steps = np.array([*_RELAXATION_STEPS, *_BACKTRACKING_STEPS])
    step_counts, moved_mask = np.zeros(len(vertices), int), (vertices != safe_vertices).any(axis=1)
    if fixed_mask is not None:
        step_counts[fixed_mask] = len(steps)
    while True:
        face_mask = _test_changed_faces(vertices, bvh, *bvh.refit(vertices, moved_mask))
        indices = np.unique(bvh.faces[face_mask])
        indices = indices[step_counts[indices] < len(steps)]
        if not len(indices):
            return vertices
        if neighbors is None:
            neighbors = build_vertex_adjacency(faces, len(vertices))
        counts = step_counts[indices]
        is_relaxing = (counts < len(_RELAXATION_STEPS))[:, None]
        targets = np.where(is_relaxing, average_neighbors(neighbors, vertices, indices), safe_vertices[indices])
        vertices[indices] = targets + (1 - steps[counts, None]) * (vertices[indices] - targets)
        step_counts[indices] += 1
        moved_mask[:] = False
        moved_mask[indices] = True


def build_vertex_adjacency(faces: np.ndarray, vertex_count: int) -> csr_array:
    """Return a (vertices, vertices) matrix that is 1 for each directed edge. For a closed mesh it is symmetric."""
    return csr_array((np.ones(faces.size), (faces.ravel(), faces[:, [1, 2, 0]].ravel())), shape=(vertex_count,) * 2)


def average_neighbors(adjacency: csr_array, vertices: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the mean position of the neighbors of each vertex in `indices`."""
    rows = adjacency[indices]
    return rows @ vertices / rows.sum(axis=1)[:, None]


def _test_changed_faces(vertices: np.ndarray, bvh: Bvh, face_mask: np.ndarray, node_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of `bvh.faces` that are in an intersecting pair with a face of `face_mask`."""
    clearance = CLEARANCE * bvh.extents.max()
    result, stack = np.zeros(len(bvh.faces), bool), np.zeros((STACK_SIZE, 2), np.int64)
    _traverse_pairs(vertices, *bvh[1:], face_mask, node_mask, clearance, stack, result)
    return result


@kernel
def _is_separating_axis(axis: Vector, a: Triangle, b: Triangle, clearance: float) -> bool:
    a0, a1, a2, b0, b1, b2 = (
        dot(axis, a[0]), dot(axis, a[1]), dot(axis, a[2]), dot(axis, b[0]), dot(axis, b[1]), dot(axis, b[2])
    )  # fmt: skip
    gap = max(min(a0, a1, a2) - max(b0, b1, b2), min(b0, b1, b2) - max(a0, a1, a2))
    return gap > 0 and gap * gap > clearance * clearance * dot(axis, axis)


@kernel
def _are_separated(a: Triangle, b: Triangle, a_plane: Triangle, clearance: float) -> bool:
    """The separating axis test. `a` may be an edge of the triangle `a_plane`, with one corner repeated."""
    a_normal = cross(subtract(a_plane[1], a_plane[0]), subtract(a_plane[2], a_plane[0]))
    b_normal = cross(subtract(b[1], b[0]), subtract(b[2], b[0]))
    if _is_separating_axis(b_normal, a, b, clearance) or _is_separating_axis(a_normal, a, b, clearance):
        return True
    a_edges = subtract(a[1], a[0]), subtract(a[2], a[1]), subtract(a[0], a[2]), a_normal
    b_edges = subtract(b[1], b[0]), subtract(b[2], b[1]), subtract(b[0], b[2]), b_normal
    for i in range(3):  # axes within the planes, which separate coplanar faces
        if _is_separating_axis(cross(b_normal, b_edges[i]), a, b, clearance):
            return True
        if _is_separating_axis(cross(a_normal, a_edges[i]), a, b, clearance):
            return True
    for i in range(4):
        for j in range(4):
            if _is_separating_axis(cross(a_edges[i], b_edges[j]), a, b, clearance):
                return True
    return False


@kernel
def _intersect_at_vertex(a: Triangle, b: Triangle, clearance: float) -> bool:
    """For faces that share their first corner: they overlap only if the opposite edge of one touches the other."""
    a1, a2, b1, b2 = subtract(a[1], a[0]), subtract(a[2], a[0]), subtract(b[1], a[0]), subtract(b[2], a[0])
    axis = subtract(subtract(a1, b1), subtract(b2, a2))  # separates most pairs by a plane through the shared corner
    gap = min(dot(axis, a1), dot(axis, a2), -dot(axis, b1), -dot(axis, b2))
    if gap > 0 and gap * gap > clearance * clearance * dot(axis, axis):
        return False
    return not (
        _are_separated((a[1], a[2], a[2]), b, a, clearance) and _are_separated((b[1], b[2], b[2]), a, b, clearance)
    )


@kernel
def _intersect_at_edge(start: Vector, end: Vector, a: Vector, b: Vector, clearance: float) -> bool:
    """For the faces (start, end, a) and (start, end, b): whether one is folded onto the other, or has no height."""
    edge = subtract(end, start)
    a_normal, b_normal = cross(edge, subtract(a, start)), cross(edge, subtract(b, start))
    a_squared, b_squared = dot(a_normal, a_normal), dot(b_normal, b_normal)
    if min(a_squared, b_squared) <= clearance * clearance * dot(edge, edge):
        return True
    volume = dot(a_normal, subtract(b, start))
    return dot(a_normal, b_normal) > 0 and volume * volume <= clearance * clearance * max(a_squared, b_squared)


@kernel
def _intersect_faces(vertices: np.ndarray, faces: np.ndarray, i: int, j: int, clearance: float) -> bool:
    a_shared = b_shared = 0  # bit masks of the shared corners
    for a_corner in range(3):
        for b_corner in range(3):
            is_shared = faces[i, a_corner] == faces[j, b_corner]
            a_shared |= is_shared << a_corner
            b_shared |= is_shared << b_corner
    a = get_triangle(vertices, faces, i, _FIRST_CORNERS[a_shared])
    b = get_triangle(vertices, faces, j, _FIRST_CORNERS[b_shared])
    if not a_shared:
        return not _are_separated(a, b, a, clearance)
    if a_shared & a_shared - 1:
        return _intersect_at_edge(a[0], a[1], a[2], b[2], clearance)
    return _intersect_at_vertex(a, b, clearance)


@kernel
def _compute_box_gap(boxes: np.ndarray, i: int, other_boxes: np.ndarray, j: int) -> float:
    gap_x = max(boxes[i, 0] - other_boxes[j, 3], other_boxes[j, 0] - boxes[i, 3])
    gap_y = max(boxes[i, 1] - other_boxes[j, 4], other_boxes[j, 1] - boxes[i, 4])
    return max(gap_x, gap_y, boxes[i, 2] - other_boxes[j, 5], other_boxes[j, 2] - boxes[i, 5])


@kernel
def _traverse_pairs(
    vertices: np.ndarray,
    faces: np.ndarray,
    nodes: np.ndarray,
    face_boxes: np.ndarray,
    node_boxes: np.ndarray,
    face_mask: np.ndarray,
    node_mask: np.ndarray,
    clearance: float,
    stack: np.ndarray,
    result: np.ndarray,
) -> None:
    """Descend through the pairs of overlapping nodes from (root, root), and test the faces of each pair of leaves."""
    size = 1
    while size:
        size -= 1
        first, second = stack[size, 0], stack[size, 1]
        if not (node_mask[first] or node_mask[second]):
            continue
        if _compute_box_gap(node_boxes, first, node_boxes, second) > clearance:
            continue
        if nodes[first, 1] - nodes[first, 0] < nodes[second, 1] - nodes[second, 0]:
            first, second = stack[size, 1], stack[size, 0]
        child = nodes[first, 2]
        if child:
            stack[size, 0], stack[size + 1, 0], stack[size + 2, 0] = child, child + 1, child
            if first == second:
                stack[size, 1], stack[size + 1, 1], stack[size + 2, 1] = child, child + 1, child + 1
                size += 3
            else:
                stack[size, 1] = stack[size + 1, 1] = second
                size += 2
            continue
        for i in range(nodes[first, 0], nodes[first, 1]):
            if _compute_box_gap(face_boxes, i, node_boxes, second) > clearance:
                continue
            for j in range(i + 1 if first == second else nodes[second, 0], nodes[second, 1]):
                if not (face_mask[i] | face_mask[j]) or _compute_box_gap(face_boxes, i, face_boxes, j) > clearance:
                    continue
                if _intersect_faces(vertices, faces, i, j, clearance):
                    result[i] = result[j] = True
