"""A bounding volume hierarchy over the faces of a mesh, split at the bits of their Morton codes."""

from typing import NamedTuple

import numpy as np

from shapewright.geometry.jit import kernel

MAX_LEAF_SIZE = 8
STACK_SIZE = 256  # of a traversal; the depth is at most 30 Morton bits plus the logarithm of the face count
_MORTON_BITS = 10  # per axis
_SPREAD_BITS = np.sum([(np.arange(2**_MORTON_BITS) >> bit & 1) << 3 * bit for bit in range(_MORTON_BITS)], axis=0)


class Bvh(NamedTuple):
    """Node 0 is the root. A box is its lower corner followed by its upper corner."""

    face_indices: np.ndarray  # the index in the mesh of each row of `faces`
    faces: np.ndarray  # in Morton order
    nodes: np.ndarray  # (nodes, 3): start and stop in `faces`, and the first of two adjacent children, or 0 in a leaf
    face_boxes: np.ndarray
    node_boxes: np.ndarray

    @property
    def extents(self) -> np.ndarray:
        return self.node_boxes[0, 3:] - self.node_boxes[0, :3]

    def refit(self, vertices: np.ndarray, moved_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Update the boxes around the vertices in `moved_mask`. Return masks of the affected faces and nodes."""
        return _refit_boxes(vertices, moved_mask, self.faces, self.nodes, self.face_boxes, self.node_boxes)


def build_bvh(vertices: np.ndarray, faces: np.ndarray) -> Bvh:
    """Return the hierarchy of a mesh with at least one face. `vertices` are C-contiguous float64."""
    lower = vertices.min()
    cells = ((vertices - lower) * ((2**_MORTON_BITS - 1) / (vertices.max() - lower or 1))).astype(np.int64)
    vertex_codes = _SPREAD_BITS[cells[:, 0]] | _SPREAD_BITS[cells[:, 1]] << 1 | _SPREAD_BITS[cells[:, 2]] << 2
    codes = np.minimum(np.minimum(vertex_codes[faces[:, 0]], vertex_codes[faces[:, 1]]), vertex_codes[faces[:, 2]])
    keys = np.sort(codes << 32 | np.arange(len(faces)))  # unique, so every range can be split
    face_indices, nodes = keys & 2**32 - 1, np.zeros((2 * len(faces), 3), np.int64)
    nodes = nodes[: _split_nodes(keys, nodes)]
    sorted_faces = np.take(faces, face_indices, axis=0).astype(np.int64, copy=False)
    bvh = Bvh(face_indices, sorted_faces, nodes, np.empty((len(faces), 6)), np.empty((len(nodes), 6)))
    bvh.refit(vertices, np.ones(len(vertices), bool))
    return bvh


@kernel
def _split_nodes(keys: np.ndarray, nodes: np.ndarray) -> int:
    """Fill `nodes`, parents before children, and return their count."""
    nodes[0, 1] = len(keys)
    node, node_count = 0, 1
    while node < node_count:
        start, stop = nodes[node, 0], nodes[node, 1]
        if stop - start > MAX_LEAF_SIZE:
            split = start + 1  # advances to the first key that differs in the range's highest varying bit
            while keys[split] ^ keys[start] < keys[split] ^ keys[stop - 1]:
                split += 1
            nodes[node, 2] = node_count
            nodes[node_count, 0], nodes[node_count, 1] = start, split
            nodes[node_count + 1, 0], nodes[node_count + 1, 1] = split, stop
            node_count += 2
        node += 1
    return node_count


@kernel
def _refit_boxes(
    vertices: np.ndarray,
    moved_mask: np.ndarray,
    faces: np.ndarray,
    nodes: np.ndarray,
    face_boxes: np.ndarray,
    node_boxes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    face_mask, node_mask = np.empty(len(faces), np.bool_), np.empty(len(nodes), np.bool_)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        face_mask[face] = moved_mask[a] | moved_mask[b] | moved_mask[c]
        if face_mask[face]:
            for axis in range(3):
                face_boxes[face, axis] = min(vertices[a, axis], vertices[b, axis], vertices[c, axis])
                face_boxes[face, axis + 3] = max(vertices[a, axis], vertices[b, axis], vertices[c, axis])
    for node in range(len(nodes) - 1, -1, -1):
        start, stop, boxes, mask = nodes[node, 0], nodes[node, 1], face_boxes, face_mask
        if nodes[node, 2]:
            start, stop, boxes, mask = nodes[node, 2], nodes[node, 2] + 2, node_boxes, node_mask
        has_moved = False
        for child in range(start, stop):
            has_moved |= mask[child]
        node_mask[node] = has_moved
        if has_moved:
            for axis in range(3):
                lower, upper = boxes[start, axis], boxes[start, axis + 3]
                for child in range(start + 1, stop):
                    lower, upper = min(lower, boxes[child, axis]), max(upper, boxes[child, axis + 3])
                node_boxes[node, axis], node_boxes[node, axis + 3] = lower, upper
    return face_mask, node_mask
