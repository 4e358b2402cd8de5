"""Remove ground planes and distant stray triangles, which would shrink the object to a few cells of the grid."""

from typing import NamedTuple

import numpy as np
from trimesh import Trimesh

from shapewright.errors import MeshError
from shapewright.geometry.grid import LONGEST_SIDE, Frame
from shapewright.geometry.reading import get_referenced_vertices
from shapewright.geometry.topology import (
    compute_component_areas,
    compute_component_bounds,
    label_components,
    weld_faces,
)

MAX_STRAY_AREA_FRACTION = 0.02  # of the area that remains
MIN_SHEET_RATIO = 2.0  # width of a ground plane without thickness, relative to the longest side of the object
MIN_SLAB_RATIO = 4.0  # the same for a slab or uneven ground, and for anything that is only reported
MAX_SHEET_THICKNESS, MAX_SLAB_THICKNESS = 0.002, 0.03  # relative to the width


class _Components(NamedTuple):
    bounds: np.ndarray  # (n, 2, 3)
    areas: np.ndarray
    face_counts: np.ndarray

    def get_bounds(self, mask: np.ndarray) -> np.ndarray:
        return np.array([self.bounds[mask, 0].min(axis=0), self.bounds[mask, 1].max(axis=0)])

    def get_side_length(self, mask: np.ndarray) -> float:
        return float(np.ptp(self.get_bounds(mask), axis=0).max())


def remove_outlier_components(mesh: Trimesh, axes: np.ndarray | None = None) -> tuple[Trimesh, str | None]:
    """Return the mesh without its ground plane and strays, and a message for the user, or `mesh` and None.

    `axes` come from `build_axes`, and default to +Y up. If something else dwarfs the object but may belong to it,
    such as a wall, the result is `mesh` and a message.
    """
    vertices = np.ascontiguousarray(Frame.fit(get_referenced_vertices(mesh), axes).to_grid(mesh.vertices))
    faces = weld_faces(vertices, np.array(mesh.faces, np.int64, order="C"))
    labels = label_components(faces, len(vertices))
    components = _Components(
        compute_component_bounds(vertices, faces, labels),
        compute_component_areas(vertices, faces, labels),
        np.bincount(labels),
    )
    is_kept, messages = _select_components(components)
    is_referenced = np.zeros(len(vertices), bool)
    is_referenced[faces if is_kept.all() else faces[is_kept[labels]]] = True
    messages = messages or _describe_distant_vertices(vertices[is_referenced])
    if not is_kept.all():
        kept_indices, kept_faces = np.unique(np.asarray(mesh.faces)[is_kept[labels]], return_inverse=True)
        mesh = Trimesh(
            mesh.vertices[kept_indices], kept_faces.reshape(-1, 3), process=False, metadata=dict(mesh.metadata)
        )
    return mesh, "; ".join(messages) or None


def _select_components(components: _Components) -> tuple[np.ndarray, list[str]]:
    """Return the mask of the components to keep, and the messages."""
    extents = np.ptp(components.bounds, axis=1)
    is_bulky = (extents.min(axis=1) > MAX_SLAB_THICKNESS * extents.max(axis=1)) & (components.face_counts > 1)
    if len(extents) == 1 or (extents[is_bulky] > LONGEST_SIDE / 2).any():  # the usual case: nothing dwarfs the object
        return np.ones(len(extents), bool), []
    is_ground = _find_plane(components, 1, must_support=True)
    is_kept = _find_object(components, ~is_ground)
    if not components.get_side_length(is_kept):
        raise MeshError("each of its main faces is a single point")
    messages = [
        f"removed {name} ({count} {'face' if count == 1 else 'faces'})"
        for name, mask in (("a ground plane", is_ground), ("distant stray geometry", ~is_ground & ~is_kept))
        if (count := int(components.face_counts[mask].sum()))
    ]
    return is_kept, messages + _describe_remaining_outliers(_Components(*(column[is_kept] for column in components)))


def _grow_cluster(components: _Components, is_member: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Add candidates to a cluster until each of the others is farther from it than its longest side."""
    while True:
        lower, upper = components.get_bounds(is_member)
        gaps = np.maximum(components.bounds[:, 0] - upper, lower - components.bounds[:, 1]).max(axis=1)
        is_near = is_candidate & ~is_member & (gaps <= (upper - lower).max())
        if not is_near.any():
            return is_member
        is_member = is_member | is_near


def _find_main_cluster(components: _Components, is_candidate: np.ndarray) -> np.ndarray:
    """Return the cluster around the candidate with the largest area. A lone triangle seeds it only as a last resort."""
    seed = np.lexsort((components.areas, components.face_counts > 1, is_candidate))[-1]
    return _grow_cluster(components, np.arange(len(is_candidate)) == seed, is_candidate)


def _find_object(components: _Components, is_candidate: np.ndarray) -> np.ndarray:
    """Return the candidates, without the distant ones if those are negligible in area or a few lone triangles."""
    is_main = _find_main_cluster(components, is_candidate)
    is_distant = is_candidate & ~is_main
    is_lone = is_distant & (components.face_counts == 1)
    if is_lone.sum() <= 0.1 * components.face_counts[is_main].sum():
        is_distant &= ~is_lone
    is_negligible = components.areas[is_distant].sum() <= MAX_STRAY_AREA_FRACTION * components.areas[is_main].sum()
    return is_main if is_negligible else _grow_cluster(components, is_main | is_distant, is_candidate)


def _find_plane(components: _Components, axis: int, must_support: bool) -> np.ndarray:
    """Return the components of a plane normal to `axis` that dwarfs the object, which stands on it if required."""
    lower, upper = components.bounds[:, :, axis].T
    widths = np.ptp(components.bounds, axis=1).max(axis=1)
    is_flat = upper - lower <= MAX_SLAB_THICKNESS * widths
    no_plane = np.zeros(len(widths), bool)
    if not is_flat.any():
        return no_plane
    largest = np.where(is_flat, components.areas, -1).argmax()
    tolerance = MAX_SHEET_THICKNESS * widths[largest]
    is_plane = is_flat & (lower >= lower[largest] - tolerance) & (upper <= upper[largest] + tolerance)  # its tiles too
    if is_plane.all():
        return no_plane
    object_bounds = components.get_bounds(_find_object(components, ~is_plane))
    object_extents, thickness = np.ptp(object_bounds, axis=0), upper[largest] - lower[largest]
    width = np.delete(np.ptp(components.get_bounds(is_plane), axis=0), axis).min()
    min_ratio = MIN_SHEET_RATIO if must_support and thickness <= tolerance else MIN_SLAB_RATIO
    # A knob on a panel is no taller than a few times the panel's thickness.
    is_dwarfed = width >= min_ratio * object_extents.max() and object_extents[axis] > 2 * thickness
    is_supported = object_bounds[0, axis] >= lower[largest] - 0.2 * object_extents[axis]
    return is_plane if is_dwarfed and (is_supported or not must_support) else no_plane


def _describe_remaining_outliers(components: _Components) -> list[str]:
    is_any = np.ones(len(components.areas), bool)
    side_length = components.get_side_length(is_any)
    for axis in range(3):
        if (is_plane := _find_plane(components, axis, must_support=False)).any():
            fraction = components.get_side_length(_find_object(components, ~is_plane)) / side_length
            return [
                f"a large plane leaves the rest {fraction:.0%} of the grid's width, and was kept because it is not "
                "below the rest; if it is a floor, set the up axis, or delete it"
            ]
    fraction = components.get_side_length(_find_main_cluster(components, is_any)) / side_length
    if fraction * MIN_SLAB_RATIO <= 1:
        return [f"its parts are far apart, which leaves the largest {fraction:.0%} of the grid's width; split the file"]
    return []


def _describe_distant_vertices(vertices: np.ndarray) -> list[str]:
    """Report a spike or a floor that is connected to the object: up to 3 vertices at each end of each axis."""
    if len(vertices) < 20:
        return []
    columns = np.sort(vertices.T.astype(np.float32, order="C"), axis=1)
    fraction = (columns[:, -4] - columns[:, 3]).max() / (columns[:, -1] - columns[:, 0]).max()
    if fraction * MIN_SLAB_RATIO <= 1:
        return [
            f"a few distant vertices leave the rest {fraction:.0%} of the grid's width; delete them if they are stray"
        ]
    return []
