"""The grid convention: cell-centered samples of [-1, 1]³, indexed [x, y, z], +Y up, front +Z, negative inside."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from shapewright.errors import MeshError
from shapewright.geometry.coordinates import UNKNOWN_COORDINATE_SYSTEM, CoordinateSystem

if TYPE_CHECKING:
    from trimesh import Trimesh

    from shapewright.geometry.surface import VertexRefiner

LONGEST_SIDE = 1.6
IDENTITY_AXES = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Frame:
    """The transform from source coordinates to grid coordinates: `axes @ (point - center) * scale`."""

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: float = 1.0
    axes: tuple[tuple[float, ...], ...] = IDENTITY_AXES  # the grid's +X, +Y and +Z in source coordinates

    @classmethod
    def fit(cls, points: ArrayLike, axes: np.ndarray | None = None) -> Frame:
        """Return the frame that centers the bounding box of `points` (n, 3) and scales its longest side to 1.6."""
        if axes is not None:
            rotated = cls.fit(np.asarray(points) @ axes.T)
            return cls(tuple((rotated.center @ axes).tolist()), rotated.scale, tuple(map(tuple, axes.tolist())))
        columns = np.ascontiguousarray(np.asarray(points, dtype=np.float64).reshape(-1, 3).T)
        if not columns.size:
            raise MeshError("it has no points")
        lower, upper = columns.min(axis=1), columns.max(axis=1)
        with np.errstate(all="ignore"):
            side_length = (upper - lower).max()
            scale = LONGEST_SIDE / side_length
        if not np.isfinite(side_length):
            raise MeshError("some of its coordinates are NaN or infinite")
        if not np.isfinite(scale):
            raise MeshError("it has no extent: all its points coincide")
        x, y, z = (lower / 2 + upper / 2).tolist()
        return cls((x, y, z), float(scale))

    def to_grid(self, points: ArrayLike) -> np.ndarray:
        normalized = (np.asarray(points, dtype=np.float64) - self.center) * self.scale
        return normalized if self.axes == IDENTITY_AXES else normalized @ np.transpose(self.axes)

    def to_source(self, points: ArrayLike) -> np.ndarray:
        return np.asarray(points, dtype=np.float64) @ self.axes / self.scale + self.center


@dataclass(frozen=True, eq=False)
class Tsdf:
    """A truncated signed distance field. All lengths are in grid coordinates, which span [-1, 1]."""

    values: np.ndarray  # float32 (n, n, n), within ±truncation
    truncation: float
    offset: float  # distance by which watertighting dilated the surface; `to_mesh` removes it
    frame: Frame = Frame()
    generated: bool = False  # the output of a network, whose distances are approximate
    source: CoordinateSystem = UNKNOWN_COORDINATE_SYSTEM  # format, unit and up axis of the coordinates behind `frame`
    refiner: VertexRefiner | None = field(default=None, repr=False)  # the model's; it sharpens `to_mesh`

    def __post_init__(self) -> None:
        if self.values.ndim != 3 or len(set(self.values.shape)) != 1:
            raise ValueError(f"values must have shape (n, n, n), got {self.values.shape}")

    @property
    def resolution(self) -> int:
        return len(self.values)

    @property
    def cell_size(self) -> float:
        return 2 / self.resolution

    @property
    def occupancy(self) -> np.ndarray:
        return self.values < 0

    @property
    def is_empty(self) -> bool:
        return not self.occupancy.any()

    @property
    def pieces(self) -> int:
        """The number of 6-connected components of the occupied cells."""
        from scipy.ndimage import label

        return int(label(self.occupancy)[1])

    def to_mesh(self, keep_offset: bool = False) -> Trimesh:
        """Return the closed, outward-facing surface in source coordinates."""
        from trimesh import Trimesh

        from shapewright.geometry.surface import extract_surface

        inset_distance = 0.0 if keep_offset else self.offset / self.cell_size
        vertices, faces = extract_surface(self.values, self.cell_size, inset_distance, self.refiner)
        return Trimesh(self.frame.to_source(index_to_grid_coordinates(vertices, self.resolution)), faces, process=False)


def compute_iou(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection over union of two occupancy grids, or 0 if both are empty."""
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def grid_to_index_coordinates(points: np.ndarray, resolution: int) -> np.ndarray:
    """Convert from [-1, 1] to coordinates in which sample [i, j, k] is at (i, j, k)."""
    return (points + 1) * (resolution / 2) - 0.5


def index_to_grid_coordinates(points: np.ndarray, resolution: int) -> np.ndarray:
    """Invert `grid_to_index_coordinates`."""
    return (points + 0.5) * (2 / resolution) - 1
