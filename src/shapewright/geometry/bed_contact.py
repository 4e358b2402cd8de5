"""Flatten the feet of a +Y-up mesh onto the print bed, and measure how it stands."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import ConvexHull, QhullError

from shapewright.geometry.intersections import build_vertex_adjacency
from shapewright.geometry.normals import compute_area_normals, compute_vertex_normals

# Fractions of the longest side.
SOLE_DEPTH = 0.012  # a sole is the underside of a foot up to this far above its lowest point
MAX_FOOT_HEIGHT = 0.06  # of that lowest point above the bed
_MAX_SOLE_NORMAL_Y = -0.5


def flatten_feet(vertices: np.ndarray, faces: np.ndarray, fixed_mask: np.ndarray) -> np.ndarray:
    """Return `vertices` with the sole of every foot moved down to the bed, except for those in `fixed_mask`.

    A foot is a part near the bed that protrudes downward by at least `SOLE_DEPTH`. The bed is at the lowest vertex,
    or at the lowest fixed vertex if that is within a sole's depth of it.
    """
    size = np.ptp(vertices.T.copy(), axis=1).max()
    depth, heights = SOLE_DEPTH * size, vertices[:, 1] - vertices[:, 1].min()
    levels = depth * np.arange(1, MAX_FOOT_HEIGHT / SOLE_DEPTH + 1.1, 0.5)
    is_low = heights <= levels[-1]
    low_faces = faces[is_low[faces[:, 0]] | is_low[faces[:, 1]] | is_low[faces[:, 2]]]
    adjacency, is_sole = build_vertex_adjacency(low_faces, len(vertices)), np.zeros(len(vertices), bool)
    for level in levels:
        indices = np.flatnonzero(heights <= level)
        component_count, labels = connected_components(adjacency[indices][:, indices], directed=False)
        min_heights = np.full(component_count, level)
        np.minimum.at(min_heights, labels, heights[indices])
        sole_heights = min_heights[labels] + depth
        is_sole[indices] |= (sole_heights <= level) & (heights[indices] <= sole_heights)
    is_sole &= compute_vertex_normals(vertices, low_faces)[:, 1] < _MAX_SOLE_NORMAL_Y
    fixed_heights = vertices[fixed_mask & (heights <= depth), 1]
    bed_height = fixed_heights.min() if len(fixed_heights) else vertices[:, 1].min()
    flattened_vertices = vertices.copy()
    flattened_vertices[(is_sole | (vertices[:, 1] < bed_height)) & ~fixed_mask, 1] = bed_height
    return flattened_vertices


def measure_contact(vertices: np.ndarray, faces: np.ndarray, section_height: float) -> tuple[float, bool]:
    """Return the area of the cross section at `section_height` above the lowest vertex, and whether the mesh stands.

    It stands if its center of mass, at uniform density, is above the convex hull of that cross section.
    """
    vertices = vertices - (vertices[:, 0].mean(), vertices[:, 1].min() + section_height, vertices[:, 2].mean())
    is_below = (vertices[:, 1] < 0)[faces]
    is_next_below = is_below[:, [1, 2, 0]]

    def intersect_edges(edge_mask: np.ndarray) -> np.ndarray:
        face_indices, corners = np.nonzero(edge_mask)
        starts, ends = vertices[faces[face_indices, corners]], vertices[faces[face_indices, corners - 2]]
        return (starts + (ends - starts) * (starts[:, 1:2] / (starts[:, 1:2] - ends[:, 1:2])))[:, ::2]

    starts, ends = intersect_edges(is_below & ~is_next_below), intersect_edges(~is_below & is_next_below)
    area = abs(float((starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0]).sum())) / 2
    try:
        hull_edges = ConvexHull(starts).equations
    except (QhullError, ValueError):  # the cross section is empty or a line
        return area, False
    a, b, c = (vertices.take(column, axis=0) for column in faces.T)
    volumes = np.einsum("ij,ij->i", a, compute_area_normals(vertices, faces))  # of tetrahedra with the origin
    x, _, z = volumes @ (a + b + c) / (4 * volumes.sum())
    return area, bool((hull_edges @ (x, z, 1) < 0).all())
