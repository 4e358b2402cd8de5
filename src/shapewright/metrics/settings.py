"""The protocol of the set metrics."""

from typing import Annotated

from pydantic import Field

from shapewright.config.base import NonNegativeInt, PositiveInt, Settings
from shapewright.config.choices import (
    DEFAULT_POINT_COUNT,
    DEFAULT_TRAINING_SUBSET_COUNT,
    MAX_POINTS_PER_SHAPE,
    Distance,
    Normalization,
)


class SetSettings(Settings):
    """All inputs of MMD, COV, 1-NNA and `copies` other than the shapes."""

    distances: Annotated[tuple[Distance, ...], Field(min_length=1)] = (Distance.CD, Distance.EMD)
    points: Annotated[PositiveInt, Field(ge=2, le=MAX_POINTS_PER_SHAPE)] = DEFAULT_POINT_COUNT
    emd_points: PositiveInt | None = None  # a lower point count for the EMDs, whose cost is quadratic
    normalise: Normalization = Normalization.GRID
    draws: NonNegativeInt = DEFAULT_TRAINING_SUBSET_COUNT  # random training subsets averaged in the "training set" row
    seed: NonNegativeInt = 0

    @property
    def dense_point_count(self) -> int:
        """Points to sample on a mesh. `copies` uses all of them: with fewer, sampling noise hides memorized shapes."""
        return 4 * self.points

    def get_point_count(self, distance: Distance) -> int:
        return self.points if distance is Distance.CD else min(self.points, self.emd_points or self.points)
