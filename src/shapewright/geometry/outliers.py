"""Find the outliers of a scan, which would otherwise enlarge its bounding box."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

NEIGHBOR_RANK = 6
MAX_NEIGHBOR_DISTANCE_RATIO = 6.0  # relative to the median distance to the neighbor of that rank
CLUSTER_CELL_RATIO = 0.25  # relative to the median distance from the cloud's median point
# The gap to the object, in object sizes, beyond which a cluster with a given fraction of the points is an outlier.
# Real parts, such as legs whose joints the scanner missed, are nearer or larger. The largest fraction is always kept.
CLUSTER_FRACTIONS, MAX_GAP_RATIOS = (0.005, 0.01, 0.075, 0.2), (0.35, 0.75, 0.75, 2.0)


def center_on_median(points: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the offsets of `points` from their median, and their median length, which outliers barely change."""
    offsets = points - np.median(points, axis=0)
    return offsets, float(np.sqrt(np.median(np.einsum("ij,ij->i", offsets, offsets))))


def group_equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the first row of each group of equal `rows` (n, 3), and the group of each row.

    Rows are compared by an irrational projection, which is 10 times faster than `np.unique(axis=0)`.
    """
    keys, groups = np.unique(rows[:, 0] + np.pi * rows[:, 1] + np.e * rows[:, 2], return_inverse=True)
    first_indices = np.full(len(keys), len(rows))
    np.minimum.at(first_indices, groups, np.arange(len(rows)))
    return first_indices, groups


def label_clusters(points: np.ndarray) -> np.ndarray:
    """Return a label for each point. Points in adjacent cells of a coarse grid share a label."""
    offsets, radius = center_on_median(points)
    point_cells = np.floor(offsets / (CLUSTER_CELL_RATIO * radius))
    first_indices, cell_indices = group_equal_rows(point_cells)
    cells = point_cells[first_indices]
    pairs = KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray")
    adjacency = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(cells), len(cells)))
    return connected_components(adjacency, directed=False)[1][cell_indices]


def remove_distant_clusters(points: np.ndarray) -> np.ndarray:
    """Grow the object from its largest cluster, and return its points."""
    labels = label_clusters(points)
    fractions = np.bincount(labels) / len(points)
    allowed_gap_ratios = np.interp(fractions, CLUSTER_FRACTIONS, MAX_GAP_RATIOS)
    is_object = fractions >= min(CLUSTER_FRACTIONS[-1], fractions.max())
    while not is_object.all():
        object_points, gaps = points[is_object[labels]], np.full(len(fractions), np.inf)
        is_candidate = ~is_object[labels]
        np.minimum.at(gaps, labels[is_candidate], KDTree(object_points).query(points[is_candidate])[0])
        is_near = gaps <= allowed_gap_ratios * np.ptp(object_points, axis=0).max()
        if not is_near.any():
            return object_points
        is_object |= is_near
    return points


def remove_outliers(points: np.ndarray, max_distance_ratio: float = MAX_NEIGHBOR_DISTANCE_RATIO) -> np.ndarray:
    """Return the distinct `points` (n, 3), in order, without isolated points and small distant clusters."""
    distances = KDTree(points).query(points, [NEIGHBOR_RANK + 1])[0][:, 0]
    max_distance = max(max_distance_ratio * np.median(distances), np.quantile(distances, 0.95))
    return remove_distant_clusters(points[distances <= max_distance])
