"""Decimate a closed mesh by quadric edge collapses (Garland and Heckbert 1997).

Collapses preserve the topology and sharp edges, and add no self-intersection.
"""

import numpy as np
from trimesh import Trimesh

from shapewright.errors import MeshError
from shapewright.geometry.grid import LONGEST_SIDE, Frame
from shapewright.geometry.intersections import find_intersecting_faces
from shapewright.geometry.jit import kernel
from shapewright.geometry.normals import build_vertex_face_incidence
from shapewright.geometry.thickness import WallIndex

CANDIDATE_FRACTION = 0.3  # one pass collapses edges only among this fraction with the lowest errors
MIDPOINT_WEIGHT = 1e-3  # regularizes singular quadrics toward the edge midpoint, and keeps triangles uniform
MIN_NORMAL_COSINE = 0.3  # between a face's normals before and after a collapse


def _compute_quadrics(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return (vertices, 4, 4): the area-weighted squared distance to the planes of each vertex's faces."""
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    planes = np.column_stack([normals, -(normals * a).sum(1)])
    areas = np.linalg.norm(normals, axis=1).clip(1e-30)[:, None, None]
    face_quadrics = planes[:, :, None] * planes[:, None] / areas
    return (build_vertex_face_incidence(faces, len(vertices)) @ face_quadrics.reshape(-1, 16)).reshape(-1, 4, 4)


def _solve_collapses(vertices: np.ndarray, quadrics: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the optimal position of each edge's merged vertex, and the error at that position."""
    edge_quadrics = quadrics[edges[:, 0]] + quadrics[edges[:, 1]]
    starts, ends = vertices[edges[:, 0]], vertices[edges[:, 1]]
    weights = MIDPOINT_WEIGHT * np.einsum("nii->n", edge_quadrics[:, :3, :3])[:, None] + 1e-30
    targets = weights * (starts + ends) / 2 - edge_quadrics[:, :3, 3]
    positions = np.linalg.solve(edge_quadrics[:, :3, :3] + weights[..., None] * np.eye(3), targets[..., None])[..., 0]
    homogeneous = np.column_stack([positions, np.ones(len(edges))])
    errors = np.einsum("ni,nij,nj->n", homogeneous, edge_quadrics, homogeneous)
    return positions, errors + (MIDPOINT_WEIGHT * weights * (starts - ends) ** 2).sum(1)


@kernel
def _flips_face(vertices: np.ndarray, face: np.ndarray, corner: int, position: np.ndarray) -> bool:
    """Return whether moving `corner` to `position` rotates the normal of `face` beyond `MIN_NORMAL_COSINE`."""
    a, b, c = vertices[face[corner]], vertices[face[(corner + 1) % 3]], vertices[face[(corner + 2) % 3]]
    product = old_squared = new_squared = 0.0
    for axis in range(3):
        i, j = (axis + 1) % 3, (axis + 2) % 3
        old = (b[i] - a[i]) * (c[j] - a[j]) - (b[j] - a[j]) * (c[i] - a[i])
        new = (b[i] - position[i]) * (c[j] - position[j]) - (b[j] - position[j]) * (c[i] - position[i])
        product, old_squared, new_squared = product + old * new, old_squared + old * old, new_squared + new * new
    return product <= MIN_NORMAL_COSINE * np.sqrt(old_squared * new_squared)


@kernel
def _select_collapses(
    vertices: np.ndarray,
    faces: np.ndarray,
    incidence_offsets: np.ndarray,
    incident_faces: np.ndarray,
    edges: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    """Greedily select edges that share no face, and whose collapse keeps the mesh manifold and flips no face."""
    is_selected, is_locked = np.zeros(len(edges), np.bool_), np.zeros(len(vertices), np.bool_)
    last_visitor = np.zeros(len(vertices), np.int64)  # 1 + the index of the last edge that visited the vertex
    for index in range(len(edges)):
        first, second = edges[index, 0], edges[index, 1]
        if is_locked[first] or is_locked[second]:
            continue
        common_neighbor_count, degree_sum, is_valid = 0, 0, True
        for endpoint, opposite in ((first, second), (second, first)):
            for face_index in incident_faces[incidence_offsets[endpoint] : incidence_offsets[endpoint + 1]]:
                face = faces[face_index]
                corner = 0 if face[0] == endpoint else 1 if face[1] == endpoint else 2
                neighbor = face[(corner + 1) % 3]
                common_neighbor_count += last_visitor[neighbor] == index + 1
                degree_sum += 1
                last_visitor[neighbor] = index + 1
                if neighbor != opposite and face[(corner + 2) % 3] != opposite:
                    is_valid = is_valid and not _flips_face(vertices, face, corner, positions[index])
        if is_valid and common_neighbor_count == 2 and degree_sum > 6:  # the link condition, and not a tetrahedron
            is_selected[index] = True
            for endpoint in (first, second):
                for face_index in incident_faces[incidence_offsets[endpoint] : incidence_offsets[endpoint + 1]]:
                    for corner in range(3):
                        is_locked[faces[face_index, corner]] = True
    return is_selected


def _find_invalid_faces(
    vertices: np.ndarray, faces: np.ndarray, moved_mask: np.ndarray, min_thickness: float
) -> np.ndarray:
    """Return the faces (n, 3) that intersect another one, or form a wall below `min_thickness`."""
    invalid_faces = faces[find_intersecting_faces(vertices, faces, moved_mask)]
    if min_thickness <= 0:
        return invalid_faces
    walls = WallIndex(vertices, faces)
    thin_faces = walls.find_thin_faces(min_thickness)
    return np.concatenate([invalid_faces, walls.faces[thin_faces.indices], walls.faces[thin_faces.opposite_indices]])


def _apply_valid_collapses(
    vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, positions: np.ndarray, min_thickness: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Collapse `edges`, except those that cause invalid faces. Return the vertices, faces and a mask of the applied."""
    is_applied, changed_indices = np.ones(len(edges), bool), edges.ravel()
    while True:
        (targets, sources), vertex_map = edges[is_applied].T, np.arange(len(vertices))
        new_vertices, moved_mask = vertices.copy(), np.zeros(len(vertices), bool)
        new_vertices[targets], vertex_map[sources], moved_mask[changed_indices] = positions[is_applied], targets, True
        new_faces = vertex_map[faces]
        new_faces = new_faces[(new_faces != np.roll(new_faces, 1, axis=1)).all(1)]
        invalid_faces = _find_invalid_faces(new_vertices, new_faces, moved_mask, min_thickness)
        is_reverted = is_applied & np.isin(edges[:, 0], invalid_faces)
        if not is_reverted.any():
            return new_vertices, new_faces, is_applied
        is_applied &= ~is_reverted
        changed_indices = edges[is_reverted].ravel()  # the restored faces may intersect those of other collapses


def decimate_mesh(mesh: Trimesh, max_faces: int, min_wall_fraction: float = 0.0) -> Trimesh:
    """Return a closed mesh with at most `max_faces` faces, and the same components and genus as `mesh`.

    It stays within the bounding box of `mesh`, and a base that is flat at the lowest y stays flat. Walls stay
    thicker than `min_wall_fraction` of the longest side, if they all are and `max_faces` allows it.
    """
    frame, faces = Frame.fit(mesh.vertices), np.array(mesh.faces)
    vertices = frame.to_grid(mesh.vertices)
    quadrics, (lower, upper) = _compute_quadrics(vertices, faces), (vertices.min(axis=0), vertices.max(axis=0))
    min_thickness, rejected_edges = min_wall_fraction * LONGEST_SIDE, np.empty((0, 2), np.int64)
    if min_thickness and len(WallIndex(vertices, faces).find_thin_faces(min_thickness).indices):
        min_thickness = 0.0  # it would block every collapse near the walls that are already thin
    edge_key_weights, last_blocked_count = (len(vertices), 1), 0
    while len(faces) > max_faces:
        edges = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        edges, incidence = edges[edges[:, 0] < edges[:, 1]], build_vertex_face_incidence(faces, len(vertices))
        edges = edges[~np.isin(edges @ edge_key_weights, rejected_edges @ edge_key_weights)]
        positions, errors = _solve_collapses(vertices, quadrics, edges)
        positions = positions.clip(lower, upper)
        positions[(vertices[edges, 1] == lower[1]).any(axis=1), 1] = lower[1]
        order = errors.argsort(kind="stable")
        ranks = np.flatnonzero(
            _select_collapses(vertices, faces, incidence.indptr, incidence.indices, edges[order], positions[order])
        )
        if not len(ranks):
            if len(faces) == last_blocked_count:  # retrying the rejected edges did not help
                if not min_thickness:
                    raise MeshError(
                        f"This shape cannot stay closed with fewer than {len(faces)} faces. "
                        f"Increase max_faces ({max_faces})."
                    )
                min_thickness = 0.0
            rejected_edges, last_blocked_count = rejected_edges[:0], len(faces)
            continue
        ranks = ranks[ranks <= max(CANDIDATE_FRACTION * len(edges), ranks[0])]
        selected = order[ranks[: (len(faces) - max_faces + 1) // 2]]
        edges, positions = edges[selected], positions[selected]
        vertices, faces, is_applied = _apply_valid_collapses(vertices, faces, edges, positions, min_thickness)
        targets, sources = edges[is_applied].T
        quadrics[targets] += quadrics[sources]
        rejected_edges = np.concatenate([rejected_edges[~np.isin(rejected_edges, targets).any(1)], edges[~is_applied]])
    referenced_indices, faces = np.unique(faces, return_inverse=True)
    return Trimesh(frame.to_source(vertices[referenced_indices]), faces.reshape(-1, 3), process=False)
