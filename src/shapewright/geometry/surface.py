"""Extract a closed, outward-facing surface from a grid. Lengths are in cells; sample [i, j, k] is at (i, j, k)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from skimage.measure import marching_cubes

from shapewright.errors import MeshError
from shapewright.geometry.inset import inset_vertices
from shapewright.geometry.intersections import resolve_intersections

_MIN_MAGNITUDE = 0.01  # at a sample closer to zero, the vertices on its edges would coincide
_MARGIN = 2  # samples around the occupied ones: one for the surface and one for its gradient


class InsetSurface(NamedTuple):
    offset_vertices: np.ndarray  # on the zero level set; they have no self-intersection
    vertices: np.ndarray  # moved inward by the offset
    faces: np.ndarray


VertexRefiner = Callable[[np.ndarray, InsetSurface], np.ndarray]  # from a grid's values and its surface


def extract_inset_surface(values: np.ndarray, cell_size: float, offset: float) -> InsetSurface:
    """Return the zero level set of `values / cell_size`, and its vertices moved inward by `offset`."""
    field, origin = _crop_and_close(values, cell_size)
    vertices, faces, _, _ = marching_cubes(field, 0.0, method="lorensen")
    vertices, faces = vertices.astype(np.float64), faces.astype(np.int64, order="C")
    moved_vertices = inset_vertices(field, vertices, faces, offset) if offset > 0 else vertices
    return InsetSurface(vertices + origin, moved_vertices + origin, faces)


def extract_surface(
    values: np.ndarray, cell_size: float, offset: float, refine_vertices: VertexRefiner | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces of the final surface, which has no self-intersection.

    With `offset` 0 it is the zero level set itself, and is not refined.
    """
    surface = extract_inset_surface(values, cell_size, offset)
    if offset <= 0:
        return surface.vertices, surface.faces
    vertices = refine_vertices(values, surface) if refine_vertices else surface.vertices
    return resolve_intersections(surface.offset_vertices, vertices, surface.faces), surface.faces


def _crop_and_close(values: np.ndarray, cell_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the samples around the shape, with no zeros and an unoccupied border, and the index of the first."""
    if not np.isfinite(values).all():
        raise MeshError("the grid has values that are NaN or infinite")
    occupancy = values < 0
    yz_projection = np.logical_or.reduce(occupancy)
    projections = occupancy.any(axis=(1, 2)), yz_projection.any(axis=1), yz_projection.any(axis=0)
    spans = [np.flatnonzero(projection) for projection in projections]
    if not len(spans[0]):
        raise MeshError("the grid is empty: no sample is inside the shape")
    start = np.array([span[0] for span in spans]) - _MARGIN
    stop = np.array([span[-1] for span in spans]) + _MARGIN + 1
    del occupancy  # from here on, only one copy of the crop exists: it takes up to 540 MB at 512³

    # Padding with the magnitude of each border value caps the shape exactly on the faces of the grid.
    padding = np.column_stack([np.maximum(-start, 0), np.maximum(stop - values.shape, 0)])
    field = np.pad(values[tuple(map(slice, np.maximum(start, 0), stop))], padding, mode="edge")
    field /= cell_size
    for axis, (before, after) in enumerate(padding):
        planes = np.moveaxis(field, axis, 0)
        for border in (planes[:before], planes[len(planes) - after :]):
            np.abs(border, out=border)
    for plane in field:
        plane[:] = np.where(plane < 0, np.minimum(plane, -_MIN_MAGNITUDE), np.maximum(plane, _MIN_MAGNITUDE))
    return np.ascontiguousarray(field, np.float32), start
