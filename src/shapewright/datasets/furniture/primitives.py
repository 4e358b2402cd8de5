"""The solid primitives of the furniture generators, and their triangulation.

Every part is a loft: an array (rings, points, 3) whose consecutive rings are joined and whose two convex end rings are
capped. Translating, mirroring or bending a part is therefore array arithmetic on its points.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]
Part = NDArray[np.float64]
Interval = tuple[float, float]

X, Y, Z = 0, 1, 2
_OTHER_AXES = {X: (Y, Z), Y: (X, Z), Z: (X, Y)}
_QUADRANT_SIGNS = np.array([(1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0)])


@cache
def make_circle(side_count: int) -> Points:
    """Return the vertices (side_count, 2) of a regular polygon inscribed in the unit circle."""
    angles = np.arange(side_count) * 2 * np.pi / side_count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@cache
def make_arc(start_degrees: float, stop_degrees: float, point_count: int) -> Points:
    """Return points (point_count, 2) on the unit circle, including both end angles."""
    angles = np.radians(np.linspace(start_degrees, stop_degrees, point_count))
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


@cache
def _make_corner_arcs(corner_point_count: int) -> tuple[Points, Points]:
    """Return the quadrant signs of each corner point, and its offset from the sharp corner at radius 1."""
    arcs = np.concatenate([make_arc(90 * quadrant, 90 * quadrant + 90, corner_point_count) for quadrant in range(4)])
    signs = np.repeat(_QUADRANT_SIGNS, corner_point_count, axis=0)
    return signs, arcs - signs


def make_rounded_rectangle(half_u: float, half_v: float, radius: float, corner_point_count: int = 3) -> Points:
    """Return the outline of a rectangle with half extents `half_u` and `half_v`, centered on the origin."""
    signs, offsets = _make_corner_arcs(corner_point_count)
    return signs * (half_u, half_v) + offsets * min(radius, 0.95 * half_u, 0.95 * half_v)


def extrude_outline(outline: Points, positions: ArrayLike, axis: int = Y) -> Part:
    """Place a ring at each of `positions` along `axis`. `outline` is (points, 2) or (positions, points, 2)."""
    positions = np.asarray(positions)
    part = np.empty((len(positions), outline.shape[-2], 3))
    u_axis, v_axis = _OTHER_AXES[axis]
    part[..., u_axis], part[..., v_axis], part[..., axis] = outline[..., 0], outline[..., 1], positions[:, None]
    return part


def make_box(x: Interval, y: Interval, z: Interval) -> Part:
    return extrude_outline(np.array([(x[0], z[0]), (x[1], z[0]), (x[1], z[1]), (x[0], z[1])]), y)


def make_slab(outline: Points, interval: Interval, bevel: float, axis: int = Y, segment_count: int = 1) -> Part:
    """Extrude a centered outline over `interval`, with beveled ends. Bending it needs a `segment_count` above 1."""
    start, length = interval[0] + bevel, interval[1] - interval[0] - 2 * bevel
    inner_positions = (start + length * index / segment_count for index in range(segment_count + 1))
    end_ring = outline * (1 - bevel / outline.max(axis=0))
    rings = np.array([end_ring, *[outline] * (segment_count + 1), end_ring])
    return extrude_outline(rings, [interval[0], *inner_positions, interval[1]], axis)


def make_rounded_box(
    x: Interval, y: Interval, z: Interval, radius: float, axis: int = X, segment_count: int = 1
) -> Part:
    """Return a box with rounded edges along `axis` and beveled ends."""
    intervals = (x, y, z)
    half_u, half_v = ((intervals[index][1] - intervals[index][0]) / 2 for index in _OTHER_AXES[axis])
    center = [0.0 if index == axis else sum(interval) / 2 for index, interval in enumerate(intervals)]
    outline = make_rounded_rectangle(half_u, half_v, radius)
    return make_slab(outline, intervals[axis], 0.45 * radius, axis, segment_count) + center


def revolve_profile(profile: ArrayLike, side_count: int = 20) -> Part:
    """Return the solid of revolution of (radius, height) pairs about the Y axis."""
    profile = np.asarray(profile)
    return extrude_outline(profile[:, 0, None, None] * make_circle(side_count), profile[:, 1])


def make_rod(
    bottom: Sequence[float], top: Sequence[float], bottom_radius: float, top_radius: float, side_count: int = 8
) -> Part:
    """Return a frustum with horizontal ends. With `side_count=4` it is an axis-aligned square of half side `radius`."""
    outline = _QUADRANT_SIGNS if side_count == 4 else make_circle(side_count)
    rings = np.array([outline * bottom_radius + (bottom[X], bottom[Z]), outline * top_radius + (top[X], top[Z])])
    return extrude_outline(rings, (bottom[Y], top[Y]))


def sweep_section(path: ArrayLike, section: Points, normal_axis: int, offset: float = 0.0) -> Part:
    """Sweep `section` along `path` (points, 2), which lies in the plane where `normal_axis` equals `offset`.

    The section's first coordinate is perpendicular to the path within that plane. Its second is along `normal_axis`.
    """
    path = np.asarray(path, dtype=float)
    tangents = path[1:] - path[:-1]
    tangents /= np.hypot(tangents[:, :1], tangents[:, 1:])
    incoming, outgoing = np.concatenate([tangents[:1], tangents]), np.concatenate([tangents, tangents[-1:]])
    miters = (incoming + outgoing) / (1 + (incoming * outgoing).sum(axis=1, keepdims=True))
    part = np.empty((len(path), len(section), 3))
    u_axis, v_axis = _OTHER_AXES[normal_axis]
    part[..., u_axis] = path[:, :1] - miters[:, 1:] * section[:, 0]
    part[..., v_axis] = path[:, 1:] + miters[:, :1] * section[:, 0]
    part[..., normal_axis] = offset + section[:, 1]
    return part


def make_pedestal(bottom_radius: float, stem_radius: float, top_radius: float, height: float) -> Part:
    """Return a column that flares out at both ends."""
    profile = [
        (bottom_radius, 0),
        (bottom_radius, 1.8),
        (0.35 * bottom_radius + 0.65 * stem_radius, 1.8 + 0.09 * height),
        (1.25 * stem_radius, 1.8 + 0.22 * height),
        (stem_radius, 0.55 * height),
        (1.1 * stem_radius, 0.8 * height),
        (top_radius, height),
    ]
    return revolve_profile(profile)


def add_reflections(parts: Sequence[Part], axis: int = X) -> list[Part]:
    """Return `parts` followed by their reflections along `axis`."""
    signs = [-1.0 if index == axis else 1.0 for index in (X, Y, Z)]
    return [*parts, *(part * signs for part in parts)]


def reflect_randomly(parts: Sequence[Part], rng: Generator) -> list[Part]:
    """Reflect all of `parts` along X with probability 0.5."""
    signs = (rng.choice((-1, 1)), 1, 1)
    return [part * signs for part in parts]


def repeat_at_corners(part: Part) -> list[Part]:
    """Return `part` reflected into each quadrant of the XZ plane."""
    return add_reflections(add_reflections([part], X), Z)


def repeat_radially(part: Part, copy_count: int) -> list[Part]:
    """Return copies of `part` rotated by equal angles about the Y axis."""
    return [part @ np.array([(cos, 0, -sin), (0, 1, 0), (sin, 0, cos)]) for cos, sin in make_circle(copy_count)]


@cache
def _triangulate_loft(ring_count: int, point_count: int) -> NDArray[np.int64]:
    current = np.arange((ring_count - 1) * point_count).reshape(ring_count - 1, point_count)
    following = np.roll(current, -1, axis=1)
    walls = np.stack(
        [current, following, following + point_count, current, following + point_count, current + point_count], axis=-1
    )
    cap = np.array([(0, index, index + 1) for index in range(1, point_count - 1)])
    return np.concatenate([walls.reshape(-1, 3), cap[:, ::-1], cap + (ring_count - 1) * point_count])


def triangulate_parts(parts: Sequence[Part]) -> tuple[Points, NDArray[np.int64]]:
    """Return the vertices and faces of all parts. Each part is a closed surface with outward normals."""
    vertices = np.concatenate([part.reshape(-1, 3) for part in parts])
    part_faces = [_triangulate_loft(*part.shape[:2]) for part in parts]
    face_counts = np.array([len(faces) for faces in part_faces])
    vertex_counts = np.array([part.size // 3 for part in parts])
    faces = np.concatenate(part_faces) + np.repeat(vertex_counts.cumsum() - vertex_counts, face_counts)[:, None]
    (ax, bx, cx), (ay, by, cy), (az, bz, cz) = vertices.T.take(faces.T, axis=1)
    signed_volumes = ax * (by * cz - bz * cy) + ay * (bz * cx - bx * cz) + az * (bx * cy - by * cx)
    is_inverted = np.repeat(np.add.reduceat(signed_volumes, face_counts.cumsum() - face_counts) < 0, face_counts)
    return vertices, np.where(is_inverted[:, None], faces[:, ::-1], faces)
