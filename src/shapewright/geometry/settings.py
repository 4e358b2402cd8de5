"""Schema of the voxelization settings."""

from typing import Literal

from pydantic import Field, field_validator

from shapewright.config.base import Settings


class GridSettings(Settings):
    """Lengths are in cells, so the same settings apply at every resolution."""

    engine: Literal["numba", "mesh2sdf"] = "numba"
    offset: float = Field(default=1.0, le=8)  # distance by which watertighting dilates the surface
    truncation: float = Field(default=3.0, ge=1, le=32)  # marching cubes needs distances up to one cell
    keep_offset: bool = False  # leave the offset in extracted meshes, as the papers do

    @property
    def inset_distance(self) -> float:
        """Distance by which surface extraction moves vertices inward."""
        return 0.0 if self.keep_offset else self.offset

    @property
    def for_partial_shapes(self) -> "GridSettings":
        """Settings for a partial shape: mesh2sdf keeps only one component, and blending needs a truncation of 2."""
        return self.model_copy(update={"engine": "numba", "truncation": max(self.truncation, 2.0)})

    @field_validator("offset")
    @classmethod
    def _validate_offset(cls, offset: float) -> float:
        if offset <= 0.5:
            raise ValueError("must be more than 0.5 cells, or a sheet between two samples is lost")
        return offset
