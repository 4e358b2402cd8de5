"""Prepare a generated shape for printing at a given size, and measure the result."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from trimesh import Trimesh

from shapewright.geometry.bed_contact import flatten_feet, measure_contact
from shapewright.geometry.coordinates import UNKNOWN_COORDINATE_SYSTEM
from shapewright.geometry.decimation import decimate_mesh
from shapewright.geometry.grid import Frame, Tsdf, grid_to_index_coordinates
from shapewright.geometry.thickening import MeshThickener, add_balls, find_thin_centers
from shapewright.geometry.thickness import WallIndex

DEFAULT_MIN_WALL_MM = 0.8
FIRST_LAYER_MM = 0.2
MIN_SIZE_IN_WALLS = 6  # a thicker wall would grow beyond the grid
MIN_SOURCE_SIZE_MM = 10  # a smaller input is probably not in the unit that its format implies
_WALL_MARGINS = 1.01, 1.005  # of thickening and of decimation, over the minimum: for rounding and rescaling
MAX_PUSHED_THICKNESS = 1.5  # in cells; beyond it, walls that are pushed apart could close the gaps between them
MAX_ATTEMPT_COUNT = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstrainedTsdf(Tsdf):
    """A completed or edited shape."""

    kept_mask: np.ndarray  # (n, n, n): the cells in which it reproduces the input, which must not be altered

    @classmethod
    def from_shape(cls, shape: Tsdf, kept_mask: np.ndarray) -> "ConstrainedTsdf":
        return cls(**{field.name: getattr(shape, field.name) for field in fields(Tsdf)}, kept_mask=kept_mask)


class PrintScale(NamedTuple):
    """Either the length to which the longest side is scaled, or a fixed scale."""

    size_mm: float = 0.0
    mm_per_grid_unit: float = 0.0

    def get_size_mm(self, longest_side: float) -> float:
        return self.size_mm or longest_side * self.mm_per_grid_unit


class PrintReport(NamedTuple):
    """The field names are keys of the JSON record."""

    size_mm: tuple[float, ...]  # width, depth and height
    thinnest_wall_mm: float
    contact_area_mm2: float  # of the first layer
    stands: bool
    prepared: bool

    def format_summary(self) -> str:
        return (
            f"{' x '.join(f'{length:.1f}' for length in self.size_mm)} mm, "
            f"thinnest wall {self.thinnest_wall_mm:.2f} mm, {self.contact_area_mm2:.1f} mm² on the bed, "
            f"{'stands' if self.stands else 'does not stand'}{'' if self.prepared else ', not prepared'}"
        )


def can_prepare(shape: Tsdf, scale: PrintScale) -> bool:
    """Return False for the grid of a user's mesh, also after upsampling, and for a shape of implausible size."""
    is_free_sample = shape.generated and shape.frame == Frame() and shape.source == UNKNOWN_COORDINATE_SYSTEM
    if shape.is_empty or not (is_free_sample or isinstance(shape, ConstrainedTsdf)):
        return False
    return scale.size_mm > 0 or scale.get_size_mm(_estimate_longest_side(shape)) >= MIN_SOURCE_SIZE_MM


def create_print_mesh(shape: Tsdf, scale: PrintScale, min_wall_mm: float, max_faces: int | None = None) -> Trimesh:
    """Return the surface of `shape` in the grid's frame, with flat feet, no thin wall and no self-intersection.

    The kept geometry of a `ConstrainedTsdf` is only decimated.
    """
    thickening_margin, decimation_margin = _WALL_MARGINS

    def get_wall_fraction(longest_side: float) -> float:
        return min(min_wall_mm / scale.get_size_mm(longest_side), 1 / MIN_SIZE_IN_WALLS)

    mesh = _prepare_surface(shape, lambda length: thickening_margin * get_wall_fraction(length) * length)
    if max_faces is None:
        return mesh
    return decimate_mesh(mesh, max_faces, decimation_margin * get_wall_fraction(mesh.extents.max()))


def _prepare_surface(shape: Tsdf, get_min_thickness: Callable[[float], float]) -> Trimesh:
    """`get_min_thickness` takes the length of the longest side. Both are in grid coordinates."""
    kept_mask = shape.kept_mask if isinstance(shape, ConstrainedTsdf) else None
    shape, longest_side = replace(shape, frame=Frame()), _estimate_longest_side(shape)
    thickness = get_min_thickness(longest_side + get_min_thickness(longest_side))  # balls lengthen the shape
    if thickness > MAX_PUSHED_THICKNESS * shape.cell_size:
        shape = add_balls(shape, find_thin_centers(shape, thickness), thickness, kept_mask)
    for _ in range(MAX_ATTEMPT_COUNT):
        mesh = shape.to_mesh()
        vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
        fixed_mask = _select_kept_vertices(vertices, kept_mask)
        thickener = MeshThickener(vertices, flatten_feet(vertices, faces, fixed_mask), faces, fixed_mask)
        vertices, thin_centers = thickener.thicken_walls(get_min_thickness, shape.cell_size)
        if not len(thin_centers):
            break
        thickness += shape.cell_size
        shape = add_balls(shape, thin_centers, thickness, kept_mask)
    return Trimesh(vertices, faces, process=False)


def measure_print(vertices: np.ndarray, faces: np.ndarray, scale: PrintScale, prepared: bool) -> PrintReport:
    """Measure a closed, +Y-up mesh. The contact area is taken where slicers do, in the middle of the first layer."""
    extents = np.ptp(np.ascontiguousarray(vertices.T), axis=1)
    mm_per_unit = scale.get_size_mm(extents.max()) / extents.max()
    vertices_mm, faces = np.asarray(vertices) * mm_per_unit, np.asarray(faces)
    contact_area, stands = measure_contact(vertices_mm, faces, FIRST_LAYER_MM / 2)
    thinnest_wall = WallIndex(vertices_mm, faces).measure_thinnest_wall()
    size = tuple(round(float(extents[axis] * mm_per_unit), 3) for axis in (0, 2, 1))
    return PrintReport(size, round(thinnest_wall, 3), round(contact_area, 3), stands, prepared)


def _estimate_longest_side(shape: Tsdf) -> float:
    """Return the longest side of the surface in grid coordinates, to about a cell. `shape` must not be empty."""
    occupancy = shape.occupancy
    spans = [np.ptp(np.flatnonzero(occupancy.any(axis=axes))) for axes in ((1, 2), (0, 2), (0, 1))]
    return float(max(spans) + 2) * shape.cell_size - 2 * shape.offset


def _select_kept_vertices(vertices: np.ndarray, kept_mask: np.ndarray | None) -> np.ndarray:
    if kept_mask is None:
        return np.zeros(len(vertices), bool)
    cells = np.rint(grid_to_index_coordinates(vertices, len(kept_mask))).astype(int).clip(0, len(kept_mask) - 1)
    return kept_mask[tuple(cells.T)]
