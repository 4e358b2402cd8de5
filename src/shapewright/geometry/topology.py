"""Connectivity of triangle soups, in linear time. Vertices are in grid coordinates."""

import numpy as np

from shapewright.geometry.jit import inlined, kernel, uint64

_WELD_BITS = 17  # positions are compared after rounding to 2 ** -17 grid units, 5e-6 of the longest side
_MIN_FOLD_COSINE = 0.99999  # triangles that share an edge overlap if their half-planes are within 0.25°


@kernel
def _find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each int64 key, the index of its first occurrence. The hash table uses linear probing."""
    bit_count = int(np.log2(len(keys) + 1)) + 2
    table, mask = np.full(1 << bit_count, -1, np.int32), uint64((1 << bit_count) - 1)
    first_indices = np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        slot = (uint64(keys[index]) * uint64(0x9E3779B97F4A7C15)) >> uint64(64 - bit_count)
        while table[slot] >= 0 and keys[table[slot]] != keys[index]:
            slot = (slot + uint64(1)) & mask
        if table[slot] < 0:
            table[slot] = index
        first_indices[index] = table[slot]
    return first_indices


@kernel
def weld_faces(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return `faces` with each index replaced by that of the first referenced vertex at the same position."""
    keys = -1 - np.arange(len(vertices))  # an unreferenced vertex may lie outside the grid, and matches no other
    for vertex in faces.ravel():
        if keys[vertex] < 0:
            keys[vertex] = 0
            for axis in range(3):
                keys[vertex] = keys[vertex] << (_WELD_BITS + 2) | int(
                    (vertices[vertex, axis] + 2) * 2**_WELD_BITS + 0.5
                )
    first_indices = _find_first_occurrences(keys)
    welded_faces = np.empty_like(faces)
    for face in range(len(faces)):
        for corner in range(3):
            welded_faces[face, corner] = first_indices[faces[face, corner]]
    return welded_faces


@kernel
def find_boundary_edges(vertices: np.ndarray, welded_faces: np.ndarray) -> np.ndarray:
    """Return the (n, 2) edges where the surface ends: all their triangles extend in the same direction.

    The rim of a double-sided sheet is therefore a boundary, however its two sides are wound and triangulated.
    """
    keys, apexes = np.empty(welded_faces.size, np.int64), np.empty(welded_faces.size, np.int32)
    count = 0
    for face in range(len(welded_faces)):
        a, b, c = welded_faces[face, 0], welded_faces[face, 1], welded_faces[face, 2]
        if a != b and b != c and c != a:
            for start, end, apex in ((a, b, c), (b, c, a), (c, a, b)):
                keys[count], apexes[count] = min(start, end) << 32 | max(start, end), apex
                count += 1
    first_indices, is_boundary = _find_first_occurrences(keys[:count]), np.zeros(count, np.bool_)
    for index in range(count):
        if first_indices[index] == index:
            is_boundary[index] = True
        elif apexes[index] != apexes[first_indices[index]]:
            start, end = keys[index] >> 32, keys[index] & 0xFFFFFFFF
            ux, uy, uz = compute_area_vector(vertices, start, end, apexes[index])
            vx, vy, vz = compute_area_vector(vertices, start, end, apexes[first_indices[index]])
            area_product = np.sqrt((ux * ux + uy * uy + uz * uz) * (vx * vx + vy * vy + vz * vz))
            if ux * vx + uy * vy + uz * vz <= _MIN_FOLD_COSINE * area_product:
                is_boundary[first_indices[index]] = False
    boundary_keys = keys[:count][is_boundary]
    return np.column_stack((boundary_keys >> 32, boundary_keys & 0xFFFFFFFF))


@kernel
def _find_root(parents: np.ndarray, vertex: int) -> int:
    while parents[vertex] != vertex:
        parents[vertex] = parents[parents[vertex]]
        vertex = parents[vertex]
    return vertex


@kernel
def label_components(elements: np.ndarray, vertex_count: int) -> np.ndarray:
    """Return the component index, from 0, of each edge or face in `elements`. Sharing a vertex connects them."""
    parents = np.arange(vertex_count)
    for element in range(len(elements)):
        root = _find_root(parents, elements[element, 0])
        for corner in range(1, elements.shape[1]):
            parents[_find_root(parents, elements[element, corner])] = root
    root_labels, labels, label_count = np.full(vertex_count, -1), np.empty(len(elements), np.int64), 0
    for element in range(len(elements)):
        root = _find_root(parents, elements[element, 0])
        if root_labels[root] < 0:
            root_labels[root] = label_count
            label_count += 1
        labels[element] = root_labels[root]
    return labels


@kernel
def compute_component_bounds(vertices: np.ndarray, elements: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (components, 2, 3): the lower and upper corner of each component's bounding box."""
    bounds = np.empty((labels.max() + 1, 2, 3))
    bounds[:, 0], bounds[:, 1] = 1e30, -1e30
    for element in range(len(elements)):
        for corner in range(elements.shape[1]):
            for axis in range(3):
                label, coordinate = labels[element], vertices[elements[element, corner], axis]
                bounds[label, 0, axis] = min(bounds[label, 0, axis], coordinate)
                bounds[label, 1, axis] = max(bounds[label, 1, axis], coordinate)
    return bounds


@inlined
def compute_area_vector(vertices: np.ndarray, a: int, b: int, c: int) -> tuple[float, float, float]:
    """Return the normal of the triangle with these vertex indices, scaled to its area."""
    ux, uy, uz = vertices[b, 0] - vertices[a, 0], vertices[b, 1] - vertices[a, 1], vertices[b, 2] - vertices[a, 2]
    vx, vy, vz = vertices[c, 0] - vertices[a, 0], vertices[c, 1] - vertices[a, 1], vertices[c, 2] - vertices[a, 2]
    return (uy * vz - uz * vy) / 2, (uz * vx - ux * vz) / 2, (ux * vy - uy * vx) / 2


@kernel
def compute_component_areas(vertices: np.ndarray, faces: np.ndarray, labels: np.ndarray) -> np.ndarray:
    areas = np.zeros(labels.max() + 1)
    for face in range(len(faces)):
        x, y, z = compute_area_vector(vertices, faces[face, 0], faces[face, 1], faces[face, 2])
        areas[labels[face]] += np.sqrt(x * x + y * y + z * z)
    return areas
