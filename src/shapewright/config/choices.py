"""Enums and defaults of command-line options. `--help` imports this module, so it uses only the standard library."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

DEFAULT_POINT_COUNT = 2048
MAX_POINTS_PER_SHAPE = 100_000
DEFAULT_TRAINING_SUBSET_COUNT = 3


class Distance(StrEnum):
    """A distance between two point clouds. The values of the three EMDs are not comparable with each other."""

    CD = "cd"
    EMD = "emd"
    EMD_POINTFLOW = "emd-pointflow"
    EMD_EXACT = "emd-exact"

    @property
    def definition(self) -> str:
        return _DEFINITIONS[self]

    @property
    def mmd_scale(self) -> int:
        """The factor by which the papers multiply MMD."""
        return 1000 if self is Distance.CD else 100


class MatchingSchedule(NamedTuple):
    """The parameters of an approximate EMD, where D is the squared distance."""

    inverse_temperatures: tuple[float, ...]  # the g of each round's kernel exp(-g D)
    squared: bool  # whether the cost is D or its square root


_INVERSE_TEMPERATURES = tuple(4.0**power for power in range(7, -2, -1))
MATCHING_SCHEDULES = {
    Distance.EMD: MatchingSchedule((*_INVERSE_TEMPERATURES, 0.0), squared=True),
    Distance.EMD_POINTFLOW: MatchingSchedule(_INVERSE_TEMPERATURES, squared=False),
}
MATCHING_EPSILON = 1e-9  # added to the denominators, as in the published kernels


class Normalization(StrEnum):
    """How each cloud is translated and scaled before distances are computed."""

    GRID = "grid"
    CUBE = "cube"
    NONE = "none"

    @property
    def definition(self) -> str:
        return _DEFINITIONS[self]


_DEFINITIONS: dict[StrEnum, str] = {
    Distance.CD: "Chamfer: mean squared distance to the nearest point, both ways, added",
    Distance.EMD: "EMD as in SDF-Diffusion and PVD: approximate matching in 10 rounds, squared distances",
    Distance.EMD_POINTFLOW: "EMD as in PointFlow: approximate matching in 9 rounds, plain distances",
    Distance.EMD_EXACT: "exact EMD: the best one-to-one matching, plain distances",
    Normalization.GRID: "each cloud's bounding box centered, longest side 1.6",
    Normalization.CUBE: "each cloud's bounding box centered, longest side 2, as in LION and OctFusion",
    Normalization.NONE: "coordinates unchanged",
}


class Format(StrEnum):
    """An output mesh format."""

    GLB = "glb"
    STL = "stl"
    OBJ = "obj"
    PLY = "ply"
    THREE_MF = "3mf"

    @classmethod
    def from_path(cls, path: Path) -> "Format":
        """Return the format of `path`'s suffix, or GLB if the suffix is not an output format."""
        return {f".{member}": member for member in cls}.get(path.suffix.lower(), cls.GLB)
