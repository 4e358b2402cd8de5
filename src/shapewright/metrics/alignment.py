"""Estimate the rotation between two sets of shapes that use different up or front axes.

The mismatch of two sets is the mean squared distance from a shape's descriptor to the nearest one in the other set,
summed over both directions. It ignores left-right mirroring, so a set of mirror images is not mistaken for a rotation.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from shapewright.geometry.clouds import resample_points
from shapewright.geometry.grid import Frame
from shapewright.geometry.orientation import AXES, build_axes

MAX_SHAPE_COUNT = 128  # per set
_POINT_COUNT = 512
_PROBES = np.array(list(itertools.product(np.linspace(-0.7, 0.7, 8), repeat=3)))
_LENGTH_SCALE = 0.16

# A rotation is considered if it multiplies the mismatch by at most `_MAX_MISMATCH_RATIO`. Unrelated sets can gain that
# much too (chairs on their backs resemble tables), so it is conclusive only if the gain is much larger, or if the sets
# then differ from each other hardly more than the shapes within them do.
_MAX_MISMATCH_RATIO = 0.75
_CONCLUSIVE_MISMATCH_RATIO = 0.3
_MAX_BETWEEN_TO_WITHIN_RATIO = 1.2
_MIN_SHAPE_COUNT = 8  # for a reliable mismatch within a set
_TIE_RATIO = 1.1  # rotations within this factor of the best one are equivalent

_Z_UP = build_axes("z", None)
# The 24 rotations of a cube. Earlier ones win ties: the conversions between +Y and +Z up, then the default fronts.
_ROTATIONS = [
    _Z_UP,
    _Z_UP.T,
    *(build_axes(up, None) for up in AXES),
    *(build_axes(up, front) for up, front in itertools.product(AXES, AXES) if up[1] != front[1]),
]


class RotationEstimate(NamedTuple):
    """Rotation matrices, to apply as `points @ rotation.T`."""

    rotation: np.ndarray
    suggestion: np.ndarray | None  # a rotation that matches clearly better, but not conclusively


def compute_descriptors(clouds: Sequence[np.ndarray]) -> np.ndarray:
    """Return exp(-distance / length scale) on an 8³ grid, for at most `MAX_SHAPE_COUNT` evenly spaced `clouds`."""
    indices = np.linspace(0, len(clouds) - 1, min(len(clouds), MAX_SHAPE_COUNT)).astype(int)
    distances = [
        cdist(_PROBES, Frame.fit(clouds[index]).to_grid(resample_points(clouds[index], _POINT_COUNT, 0))).min(axis=1)
        for index in indices
    ]
    return np.exp(np.array(distances, np.float32) / -_LENGTH_SCALE)


def estimate_rotation(
    descriptors: np.ndarray, reference_descriptors: np.ndarray, priors: Sequence[np.ndarray]
) -> RotationEstimate:
    """Return the best of the `priors`, unless another axis-aligned rotation matches the references conclusively."""

    def compute_mismatch(rotation: np.ndarray) -> float:
        distances = _compare_descriptors(_transform_descriptors(descriptors, rotation), reference_descriptors)
        return float(distances.min(axis=0).mean() + distances.min(axis=1).mean())

    prior = min(priors, key=compute_mismatch)
    mismatches = np.array([compute_mismatch(rotation) for rotation in _ROTATIONS])
    best_index = int(np.argmax(mismatches <= _TIE_RATIO * mismatches.min()))
    best_mismatch, prior_mismatch = mismatches[best_index], compute_mismatch(prior)
    if best_mismatch >= _MAX_MISMATCH_RATIO * prior_mismatch:
        return RotationEstimate(prior, None)
    is_conclusive = best_mismatch < _CONCLUSIVE_MISMATCH_RATIO * prior_mismatch
    if min(len(descriptors), len(reference_descriptors)) >= _MIN_SHAPE_COUNT:
        within_mismatch = _compute_within_mismatch(descriptors) + _compute_within_mismatch(reference_descriptors)
        is_conclusive |= best_mismatch < _MAX_BETWEEN_TO_WITHIN_RATIO * within_mismatch
    best_rotation = _ROTATIONS[best_index]
    return RotationEstimate(best_rotation, None) if is_conclusive else RotationEstimate(prior, best_rotation)


def _transform_descriptors(descriptors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the descriptors of the clouds `points @ matrix.T`. A signed permutation of axes permutes the probes."""
    return descriptors[:, cdist(_PROBES @ matrix, _PROBES).argmin(axis=1)]


def _compare_descriptors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared distances (len(first), len(second)), minimized over mirroring in X."""
    mirrored = second.reshape(len(second), 8, -1)[:, ::-1].reshape(second.shape)
    products = np.maximum(first @ second.T, first @ mirrored.T)
    return np.maximum((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * products, 0)


def _compute_within_mismatch(descriptors: np.ndarray) -> float:
    distances = _compare_descriptors(descriptors, descriptors)
    np.fill_diagonal(distances, np.inf)
    return float(distances.min(axis=1).mean())
