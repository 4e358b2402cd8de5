"""Resample point clouds to a common size, and normalize their position and scale."""

from collections.abc import Sequence

import numpy as np

from shapewright.config.choices import Normalization
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.clouds import resample_points
from shapewright.geometry.grid import LONGEST_SIDE, Frame
from shapewright.metrics.settings import SetSettings

Clouds = Sequence[np.ndarray | None] | np.ndarray  # each (points, 3); None is a failed sample

_LONGEST_SIDES = {Normalization.GRID: LONGEST_SIDE, Normalization.CUBE: 2.0}


def preprocess_samples(clouds: Clouds, settings: SetSettings) -> tuple[np.ndarray, np.ndarray]:
    """Return the valid clouds as one float32 array, and their indices in `clouds`.

    A cloud is invalid if it is None, empty, non-finite or a single point.
    """
    output = np.empty((len(clouds), settings.points, 3), np.float32)
    valid_indices: list[int] = []
    for index, cloud in enumerate(clouds):
        try:
            output[len(valid_indices)] = _preprocess_cloud(cloud, settings)
        except MeshError:
            continue
        valid_indices.append(index)
    return output[: len(valid_indices)], np.array(valid_indices, dtype=np.intp)


def preprocess_real_clouds(clouds: Clouds, settings: SetSettings, set_name: str) -> np.ndarray:
    """Like `preprocess_samples`, for reference or training clouds, where an invalid cloud is an error."""
    output, valid_indices = preprocess_samples(clouds, settings)
    if len(valid_indices) < len(clouds):
        index = np.setdiff1d(np.arange(len(clouds)), valid_indices)[0]
        raise ShapewrightError(
            f"Cloud {index} of the {set_name} set is empty, non-finite or a single point. Remove it."
        )
    return output


def subsample_clouds(clouds: np.ndarray, point_count: int, seed: int) -> np.ndarray:
    """Select the same `point_count` random point indices from each of `clouds` (n, p, 3)."""
    if point_count == clouds.shape[1]:
        return clouds
    return clouds.take(resample_points(np.arange(clouds.shape[1]), point_count, seed), axis=1)


def _preprocess_cloud(cloud: np.ndarray | None, settings: SetSettings) -> np.ndarray:
    if cloud is None or not np.size(cloud):
        raise MeshError("it has no points")
    if np.shape(cloud)[1:] != (3,):
        raise ShapewrightError(f"Each cloud must have shape (points, 3), got {np.shape(cloud)}.")
    points = resample_points(np.asarray(cloud), settings.points, settings.seed)
    frame = Frame.fit(points)  # also validates the points
    if settings.normalise is Normalization.NONE:
        return points
    return frame.to_grid(points) * (_LONGEST_SIDES[settings.normalise] / LONGEST_SIDE)
