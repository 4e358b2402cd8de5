"""Cap the openings of shells that bound a volume, so that voxelization makes them solid.

Every boundary loop gets a trial cap. On a coarse grid, the mesh and the caps divide space into cavities. A cavity stays
closed if its relative depth, volume / (opening area) ** 1.5, reaches a minimum that depends on the kind of opening.
A cube with one open face has a relative depth of 1, a hemisphere 0.38, and a mug about 1.4.

A cup is a bottomless cabinet turned over, so no rule that ignores the up axis separates them. Generalized winding
numbers fill both, and need consistent winding, which many real meshes lack.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from shapewright.geometry.jit import inlined, kernel
from shapewright.geometry.mesh_parsers import triangulate_polygons
from shapewright.geometry.topology import (
    compute_area_vector,
    compute_component_bounds,
    find_boundary_edges,
    label_components,
    weld_faces,
)
from shapewright.geometry.vectors import Vector

# Minimum relative depths.
MIN_DEPTH_UPWARD = 12.0  # cups and vases stay hollow; a sphere closes if the hole is under 4% of its area
MIN_DEPTH_SIDEWAYS = 5.0  # shelves stay open
MIN_DEPTH_DOWNWARD = 2.0  # lampshades stay hollow
MIN_DEPTH_MISSING_FACE = 0.2  # a rectilinear opening that faces down, or backward from a single compartment
MIN_DEPTH_MISSING_BASE = 0.02  # a rectilinear opening on the ground, where no table has free space below it

_CELL_SIZE = 2 / 64  # independent of the output resolution, so that all resolutions agree on what is solid
_SAMPLE_SPACING = 0.7  # in cells; leaves no point 0.5 from a sample, so the marked cells block a 6-connected fill
_PROBE_LENGTH = 3  # cells searched on each side of a cap
_MARGIN = _PROBE_LENGTH + 1.5  # cells around the mesh
_SMALL_LOOP_WIDTH = 4  # cells; a smaller opening can be hidden by the cells of its own rim
_MAX_OVERHANG = 0.1  # area of a cap with the outside on both sides, relative to the area that closes a cavity
_LARGE_CAVITY_VOLUME = 500  # cells; worth another attempt without the caps that were rejected for overhang
_MAX_ATTEMPT_COUNT = 3
_MESH, _CAP = 1, 2  # cell states; 0 is empty


class _Contacts(NamedTuple):
    """The parts of the caps that separate two cavities. Each part appears once for each of its sides."""

    loop: np.ndarray
    inner: np.ndarray  # cavity labels
    outer: np.ndarray
    area: np.ndarray
    normal: np.ndarray  # (n, 3), from `inner` to `outer`


def cap_openings(
    vertices: np.ndarray, faces: np.ndarray, bounds: np.ndarray, min_width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mesh, in grid coordinates with +Y up, with caps added.

    `bounds` (2, 3) is its bounding box. Loops narrower than `min_width`, which the offset seals, may be left open.
    """
    edges = find_boundary_edges(vertices, weld_faces(vertices, faces))
    if not len(edges):
        return vertices, faces
    edges, loops = _group_loops(vertices, edges, bounds[0, 1])
    extents = np.sort(np.ptp(compute_component_bounds(vertices, edges, loops), axis=1), axis=1)
    is_wide = extents[:, 1] >= min(min_width, 2 * _CELL_SIZE)
    if not is_wide.any():
        return vertices, faces
    edges, loops = edges[is_wide[loops]], (np.cumsum(is_wide) - 1)[loops[is_wide[loops]]]
    lengths = np.linalg.norm(vertices[edges[:, 0]] - vertices[edges[:, 1]], axis=1)
    midpoints = (vertices[edges[:, 0]] + vertices[edges[:, 1]]) / 2
    weighted_sums = np.column_stack([np.bincount(loops, lengths * column) for column in midpoints.T])
    centroids = weighted_sums / np.bincount(loops, lengths)[:, None]
    fans = np.column_stack([edges, len(vertices) + loops])
    extended_vertices = np.concatenate([vertices, centroids])

    is_small = extents[is_wide, 1] < _SMALL_LOOP_WIDTH * _CELL_SIZE
    for _ in range(_MAX_ATTEMPT_COUNT):
        caps, is_obstructing = _select_caps(extended_vertices, faces, bounds, fans, loops, is_small)
        if not is_obstructing.any() or is_obstructing[loops].all():
            break
        fans, loops = fans[~is_obstructing[loops]], loops[~is_obstructing[loops]]
    return (extended_vertices, np.concatenate([faces, caps])) if len(caps) else (vertices, faces)


def _group_loops(vertices: np.ndarray, edges: np.ndarray, ground_height: float) -> tuple[np.ndarray, np.ndarray]:
    """Return boundary edges and their loop indices.

    Walls that share no vertices have no common loop at their base, so their edges on the ground form one more loop.
    """
    loops = label_components(edges, len(vertices))
    is_raised = vertices[edges, 1].max(axis=1) > ground_height + _CELL_SIZE / 2
    base_edges = edges[~is_raised & (np.bincount(loops, is_raised) > 0)[loops]]
    return np.concatenate([edges, base_edges]), np.concatenate([loops, np.full(len(base_edges), loops.max() + 1)])


def _select_caps(
    vertices: np.ndarray,
    faces: np.ndarray,
    bounds: np.ndarray,
    fans: np.ndarray,
    loops: np.ndarray,
    is_small: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles that close deep cavities. `fans` are the trial caps, and `loops` their loop indices.

    Also return a mask of the loops whose rejection opened a large cavity: their fans may hide a valid cap.
    """
    loop_count = len(is_small)
    is_obstructing = np.zeros(loop_count, bool)
    lower, upper = bounds / _CELL_SIZE
    points = vertices / _CELL_SIZE - (lower - _MARGIN)
    cells = np.zeros((upper - lower + 2 * _MARGIN + 1).astype(int), np.uint8)
    _mark_cells(cells, points, fans, _CAP)
    _mark_cells(cells, points, faces, _MESH)
    cavities, cavity_count = label(cells == 0)  # label 1 is the outside, which contains the first cell
    if cavity_count == 1:
        return fans[:0], is_obstructing
    volumes = np.bincount(cavities[cavities > 1], minlength=cavity_count + 1)
    rows = np.array(_probe_caps(cells, cavities, points, fans)).reshape(-1, 7)
    triangles, inner, outer = rows[:, :3].T.astype(int)
    contacts = _Contacts(loops[triangles], inner, outer, rows[:, 3], rows[:, 4:])
    weighted_areas = contacts.area * _get_min_depths(points, fans, loops, contacts) ** (2 / 3)

    @cache
    def triangulate_loop(loop: int) -> tuple[np.ndarray, float]:
        return _retriangulate_fan(points, fans[loops == loop])

    # Opening one cavity exposes those behind it, so repeat until nothing changes.
    is_open = np.arange(cavity_count + 1) <= 1
    while True:
        is_exposed = ~is_open[contacts.inner] & is_open[contacts.outer]
        must_open = np.bincount(contacts.inner, weighted_areas * is_exposed, len(volumes)) ** 1.5 > volumes
        if not must_open.any():
            is_overhang = is_open[contacts.inner] & is_open[contacts.outer]
            closing_areas = np.bincount(contacts.loop, contacts.area * is_exposed, loop_count)
            overhang_areas = np.bincount(contacts.loop, contacts.area * is_overhang, loop_count) / 2
            has_overhang = (closing_areas > 0) & (overhang_areas > 0)
            for loop in np.flatnonzero(has_overhang).tolist():
                if overhang_areas[loop] - triangulate_loop(loop)[1] > _MAX_OVERHANG * closing_areas[loop]:
                    closed_cavities = contacts.inner[is_exposed & (contacts.loop == loop)]
                    must_open[closed_cavities] = True
                    is_obstructing[loop] = volumes[closed_cavities].max() >= _LARGE_CAVITY_VOLUME
            if not must_open.any():
                break
        is_open |= must_open

    is_capped = closing_areas > 0
    offsets = np.vstack([np.eye(3, dtype=int) * step for step in (-3, -2, 2, 3)])
    neighbors = points[-loop_count:][is_small, None].astype(int) + offsets
    is_capped[is_small] |= ~is_open[cavities[tuple(neighbors.T)]].all(axis=0)
    polygons = [triangulate_loop(loop)[0] for loop in np.flatnonzero(has_overhang).tolist()]
    return np.concatenate([fans[(is_capped & ~has_overhang)[loops]], *polygons]), is_obstructing


def _get_min_depths(points: np.ndarray, fans: np.ndarray, loops: np.ndarray, contacts: _Contacts) -> np.ndarray:
    """Return the minimum relative depth for each contact, from its direction and the shape of its loop."""
    _, up, front = contacts.normal.T
    min_depths = np.select([up > 0.7, up < -0.7], [MIN_DEPTH_UPWARD, MIN_DEPTH_DOWNWARD], MIN_DEPTH_SIDEWAYS)
    vectors = points[fans[:, 1]] - points[fans[:, 0]]
    is_base = (up < -0.95) & _find_rectilinear_loops(vectors, loops, 2)[contacts.loop]
    is_back = (front < -0.95) & _find_rectilinear_loops(vectors, loops, 1)[contacts.loop]
    for loop in np.unique(contacts.loop[is_back]):
        is_selected = is_back & (contacts.loop == loop)
        compartment_areas = np.bincount(contacts.inner[is_selected], contacts.area[is_selected])
        is_back[is_selected] = compartment_areas.max() > 0.8 * compartment_areas.sum()
    is_on_ground = np.zeros(loops.max() + 1, bool)
    is_on_ground[loops] = points[fans[:, 2], 1] < _MARGIN + 1
    min_depths[is_base | is_back] = MIN_DEPTH_MISSING_FACE
    min_depths[is_base & is_on_ground[contacts.loop]] = MIN_DEPTH_MISSING_BASE
    return min_depths


def _find_rectilinear_loops(edge_vectors: np.ndarray, loops: np.ndarray, axis: int) -> np.ndarray:
    """Return whether most edges of each loop follow two perpendicular directions in the plane of X and `axis`."""
    lengths = np.sqrt(np.einsum("ij,ij->i", edge_vectors, edge_vectors))
    # Quadrupling the angles maps all four directions, at any rotation, to the same phase.
    phases = np.square(np.square(edge_vectors[:, 0] + 1j * edge_vectors[:, axis])) / (lengths * lengths * lengths)
    return np.hypot(np.bincount(loops, phases.real), np.bincount(loops, phases.imag)) > 0.8 * np.bincount(
        loops, lengths
    )


def _retriangulate_fan(points: np.ndarray, fan: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the exact triangulation of a concave planar loop and the area that it saves, or else `fan` and 0."""
    rim = points[fan[:, :2].ravel()] - points[fan[0, 2]]
    variances = np.linalg.eigvalsh(rim.T @ rim)
    if variances[0] > 1e-3 * variances[1] or (np.unique(fan[:, :2], return_counts=True)[1] != 2).any():
        return fan, 0.0
    neighbor_sums: Counter[int] = Counter()
    for start, end, _ in fan.tolist():
        neighbor_sums[start] += end
        neighbor_sums[end] += start
    corners = fan[0, :2].tolist()
    while len(corners) < len(fan):
        corners.append(neighbor_sums[corners[-1]] - corners[-2])
    spokes = points[corners] - points[fan[0, 2]]
    area_vectors = np.cross(spokes, np.roll(spokes, 1, axis=0)) / 2
    excess_area = np.linalg.norm(area_vectors, axis=1).sum() - np.linalg.norm(area_vectors.sum(axis=0))
    if excess_area < 0.5:
        return fan, 0.0
    return triangulate_polygons(points, np.array(corners), np.array([len(corners)])), float(excess_area)


@inlined
def _sample_triangle(points: np.ndarray, faces: np.ndarray, face: int, samples: np.ndarray) -> int:
    """Fill `samples` with points that cover `face`, in rows parallel to its shortest edge. Return their count."""
    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
    ab = bc = ca = 0.0
    for axis in range(3):
        ab += (points[a, axis] - points[b, axis]) ** 2
        bc += (points[b, axis] - points[c, axis]) ** 2
        ca += (points[c, axis] - points[a, axis]) ** 2
    if ab < bc and ab <= ca:
        a, b, c = c, a, b
    elif ca < bc:
        a, b, c = b, c, a
    row_count = int(math.sqrt(max(ab, bc, ca)) / _SAMPLE_SPACING) + 1
    base, count = math.sqrt(min(ab, bc, ca)) / _SAMPLE_SPACING, 0
    for row in range(row_count):
        t = (row + 0.5) / row_count
        column_count = int((row + 1) / row_count * base) + 1
        for column in range(column_count):
            u = t * (column + 0.5) / column_count
            for axis in range(3):
                samples[count, axis] = (1 - t) * points[a, axis] + u * points[b, axis] + (t - u) * points[c, axis]
            count += 1
    return count


@kernel
def _allocate_samples(cells: np.ndarray) -> np.ndarray:
    nx, ny, nz = cells.shape
    return np.empty((int((nx * nx + ny * ny + nz * nz) / _SAMPLE_SPACING**2), 3))


@kernel
def _mark_cells(cells: np.ndarray, points: np.ndarray, faces: np.ndarray, state: int) -> None:
    samples = _allocate_samples(cells)
    for face in range(len(faces)):
        for index in range(_sample_triangle(points, faces, face, samples)):
            cells[int(samples[index, 0]), int(samples[index, 1]), int(samples[index, 2])] = state


@inlined
def _find_cavity(cells: np.ndarray, cavities: np.ndarray, point: Vector, direction: Vector) -> int:
    """Return the first cavity from `point` along `direction`, or 0 if the mesh is in the way."""
    for t in range(_PROBE_LENGTH + 1):
        cell = int(point[0] + t * direction[0]), int(point[1] + t * direction[1]), int(point[2] + t * direction[2])
        if cells[cell] != _CAP:
            return cavities[cell]
    return 0


@kernel
def _probe_caps(
    cells: np.ndarray, cavities: np.ndarray, points: np.ndarray, fans: np.ndarray
) -> Sequence[tuple[float, ...]]:
    """Return the rows of `_Contacts`: triangle index, inner cavity, outer cavity, area, and the normal."""
    samples = _allocate_samples(cells)
    rows = []
    for triangle in range(len(fans)):
        x, y, z = compute_area_vector(points, fans[triangle, 0], fans[triangle, 1], fans[triangle, 2])
        area = math.sqrt(x * x + y * y + z * z)
        if area < 1e-6:
            continue
        x, y, z = x / area, y / area, z / area
        sample_count = _sample_triangle(points, fans, triangle, samples)
        inner = outer = run_length = 0
        for index in range(sample_count + 1):  # consecutive samples between the same cavities share their rows
            next_inner = next_outer = 0
            if index < sample_count:
                point = samples[index, 0], samples[index, 1], samples[index, 2]
                next_inner = _find_cavity(cells, cavities, point, (-x, -y, -z))
                next_outer = _find_cavity(cells, cavities, point, (x, y, z)) if next_inner else 0
            if next_inner != inner or next_outer != outer:
                if outer:
                    run_area = area * run_length / sample_count
                    rows.append((float(triangle), float(inner), float(outer), run_area, x, y, z))
                    rows.append((float(triangle), float(outer), float(inner), run_area, -x, -y, -z))
                inner, outer, run_length = next_inner, next_outer, 0
            run_length += 1
    return rows
