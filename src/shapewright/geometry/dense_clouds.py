"""Prepare a dense point cloud of a whole object for voxelization. A MeshError gives only the reason."""

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.discs import Discs, fit_discs
from shapewright.geometry.outliers import (
    MAX_NEIGHBOR_DISTANCE_RATIO,
    center_on_median,
    group_equal_rows,
    remove_distant_clusters,
    remove_outliers,
)

MIN_POINT_COUNT = 1000
# These two are relative to the median distance from the cloud's median point, about a third of the longest side.
THINNING_CELL_RATIO = 0.01
MIN_ISOLATION_RATIO = 0.4  # the points of a thin wire are closer together than this
NOISY_NEIGHBOR_DISTANCE_RATIO = 2.5  # once a cloud has isolated points, those near its surface are removed too


def remove_redundant_points(points: np.ndarray) -> np.ndarray:
    """Return the distinct `points`, or one for each cell of a fine grid if that removes at least half of them."""
    points = points[np.sort(group_equal_rows(points - points[0])[0])]
    if len(points) < MIN_POINT_COUNT:
        raise MeshError(f"it has {len(points)} distinct points, and a point cloud needs at least {MIN_POINT_COUNT}")
    offsets, radius = center_on_median(points)
    first_indices, _ = group_equal_rows(np.floor(offsets / (THINNING_CELL_RATIO * radius)))
    is_redundant = MIN_POINT_COUNT <= len(first_indices) <= len(points) / 2
    return points[np.sort(first_indices)] if is_redundant else points


def has_isolated_points(discs: Discs) -> bool:
    _, radius = center_on_median(discs.centers)
    threshold = max(MAX_NEIGHBOR_DISTANCE_RATIO * np.median(discs.spacings), MIN_ISOLATION_RATIO * radius)
    return bool(discs.spacings.max() > threshold)


def convert_cloud_to_discs(points: np.ndarray) -> tuple[Discs, str | None]:
    """Return the discs of finite `points` (n, 3), in the same coordinates, and a message if outliers were removed."""
    points = remove_redundant_points(points)
    discs = fit_discs(points)
    if has_isolated_points(discs):
        inliers = remove_outliers(points, NOISY_NEIGHBOR_DISTANCE_RATIO)
    else:
        inliers = remove_distant_clusters(points)
    if outlier_count := len(points) - len(inliers):
        message = f"removed {outlier_count} of {len(points)} points, which are isolated or far from the object"
        return fit_discs(inliers), message
    return discs, None
