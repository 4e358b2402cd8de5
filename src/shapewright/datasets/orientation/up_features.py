"""Geometric features of a shape for each candidate up direction: profiles by height, depth maps and symmetries."""

import numpy as np
from scipy.ndimage import gaussian_filter

from shapewright.datasets.orientation.surface_samples import SurfaceSamples, count_cells
from shapewright.geometry.grid import LONGEST_SIDE

RESOLUTION = 9  # of the grids over the bounding box. It is odd, so that no cell boundary lies on a plane of symmetry.
# Slices are thinner near the ends, to resolve the contact with the ground.
SLICE_BOUNDARIES = np.array([-0.98, -0.93, -0.84, -0.68, -0.44, -0.16, 0.16, 0.44, 0.68, 0.84, 0.93, 0.98])
SLICE_COUNT = len(SLICE_BOUNDARIES) + 1
# The outer, intermediate and central cells of a row.
REGION_MASKS = np.array([[1, 0, 0, 0, 0, 0, 0, 0, 1], [0, 1, 1, 0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 1, 1, 0, 0, 0]])
REGION_WEIGHTS = REGION_MASKS / REGION_MASKS.sum(axis=1, keepdims=True)


def compute_slice_profiles(coordinates: np.ndarray, normals: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return (3, 5, SLICE_COUNT) statistics of horizontal slices: of the width, of both directions, and of the depth.

    The rows of `coordinates`, in [-1, 1], and of the absolute `normals` are width, height and depth. `columns` are
    the samples' cells in the top view.
    """
    slices = np.searchsorted(SLICE_BOUNDARIES, coordinates[1])
    counts = np.bincount(slices, minlength=SLICE_COUNT)

    def average_slices(values: np.ndarray) -> np.ndarray:
        return np.bincount(slices, values, SLICE_COUNT) / np.maximum(counts, 1)

    def describe_horizontal_axis(axis: int) -> list[np.ndarray]:
        lower, upper = np.ones(SLICE_COUNT, np.float32), -np.ones(SLICE_COUNT, np.float32)
        np.minimum.at(lower, slices, coordinates[axis])
        np.maximum.at(upper, slices, coordinates[axis])
        centroid = coordinates[axis].mean()
        return [
            (upper - lower).clip(min=0),
            np.minimum(upper - centroid, centroid - lower).clip(min=-0.5),  # the static stability margin
            average_slices(np.abs(coordinates[axis])),
            np.abs(average_slices(coordinates[axis])),
            average_slices(normals[axis]),
        ]

    shared_profiles = [
        np.sqrt(counts / len(slices)),
        average_slices(normals[1] > 0.995),
        average_slices(normals[1]),
        average_slices(normals.max(axis=0) < 0.97),
        np.sqrt((count_cells((slices, columns), (SLICE_COUNT, RESOLUTION**2)) > 0).mean(axis=1)),
    ]
    return np.array([describe_horizontal_axis(0), shared_profiles, describe_horizontal_axis(2)])


def describe_depth_map(heights: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return (2, 17) features of the top view and of its transpose: depth by region, depth quantiles and roughness."""
    depths = np.full(RESOLUTION**2, np.inf, np.float32)
    np.minimum.at(depths, columns, 1 - heights)
    depth_map = np.sqrt(depths.clip(0, 2))
    visible_depths = np.sort(depth_map[np.isfinite(depths)])
    quantiles = visible_depths[np.arange(1, 7) * (len(visible_depths) - 1) // 6]
    depth_map = depth_map.reshape(RESOLUTION, RESOLUTION)
    regions = REGION_WEIGHTS @ depth_map @ REGION_WEIGHTS.T
    roughness = [np.abs(np.diff(depth_map, axis=axis)).mean() for axis in (0, 1)]
    return np.array([[*regions.flat, *quantiles, *roughness], [*regions.T.flat, *quantiles, *roughness[::-1]]])


def measure_asymmetries(density: np.ndarray) -> np.ndarray:
    """Return (2, 3): how much `density` changes when it is mirrored along each axis, and rotated by 90° about each."""
    images = [np.flip(density, axis) for axis in range(3)]
    images += [np.rot90(density, axes=axes) for axes in ((1, 2), (0, 2), (0, 1))]
    return np.sqrt([np.abs(density - image).sum() / density.sum() for image in images]).reshape(2, 3)


def compute_up_features(samples: SurfaceSamples) -> np.ndarray:
    """Return float32 (6, 2, features): for each up direction of `AXES`, and both orders of the horizontal axes."""
    extents, normals = samples.extents, np.abs(samples.normals.T.copy())
    coordinates = samples.points.T.copy() / (extents[:, None] / 2)
    cells = ((coordinates + 1) * (RESOLUTION / 2)).astype(np.intp).clip(0, RESOLUTION - 1)
    counts = count_cells(tuple(cells), (RESOLUTION,) * 3)
    axis_features = np.vstack(
        [
            np.log(extents / LONGEST_SIDE),
            measure_asymmetries(gaussian_filter(counts.astype(float), 0.5)),
            [counts.any(axis=axis).mean() for axis in range(3)],
            (normals**2).mean(axis=1),
            np.abs(coordinates.mean(axis=1)),
        ]
    )
    features = []
    for order in ([1, 0, 2], [0, 1, 2], [0, 2, 1]):  # width, height, depth
        columns = cells[order[0]] * RESOLUTION + cells[order[2]]
        profiles = compute_slice_profiles(coordinates[order], normals[order], columns)
        depth_features = np.stack([describe_depth_map(sign * coordinates[order[1]], columns) for sign in (1, -1)], 1)
        for sign in (1, -1):
            for view, step in enumerate((1, -1)):
                parts = axis_features[:, order[::step]], profiles[::step, :, ::sign], depth_features[view, ::sign]
                features.append(np.concatenate(parts, axis=None))
    return np.array(features, np.float32).reshape(6, 2, -1)
