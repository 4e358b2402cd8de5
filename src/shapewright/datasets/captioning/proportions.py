"""Adjectives for shapes whose bounding box is unusual for their kind."""

import numpy as np

from shapewright.datasets.mesh_archive import Triangles
from shapewright.geometry.discs import Discs
from shapewright.geometry.grid import LONGEST_SIDE

MIN_REFERENCE_COUNT = 8
MIN_RATIO = 1.3  # between a side and the same side of the kind's median shape
MIN_QUANTILE = 0.75  # of the kind's absolute deviations, so that a varied kind needs a larger ratio
MIN_ELONGATION = 1.5  # of a "long" shape: its length over its width
MIN_SIDE = 0.02 * LONGEST_SIDE  # thinner sides are indistinguishable in a 64³ grid
ADJECTIVES = (("low", "tall"), ("", "long"), ("narrow", "wide"))  # for the height, the length and the width


def measure_sides(shape: Triangles | Discs) -> np.ndarray:
    """Return the height, and the longer and the shorter horizontal side. They do not depend on the front axis."""
    x, y, z = np.ptp(shape.vertices if isinstance(shape, Triangles) else shape.centers, axis=0).clip(min=MIN_SIDE)
    return np.array([y, max(x, z), min(x, z)])


def describe_proportions(sides: np.ndarray, is_reference: np.ndarray) -> list[str]:
    """Return adjectives such as "long narrow", or "", for each row of `sides` (shapes of one kind, 3).

    The rows in `is_reference` define the typical proportions. Shapes have no common scale, so each is scaled to match
    the typical shape in the side with the median ratio.
    """
    if is_reference.sum() < MIN_REFERENCE_COUNT:
        return [""] * len(sides)
    log_sides = np.log(sides)
    log_sides -= log_sides.mean(axis=1, keepdims=True)
    deviations = log_sides - np.median(log_sides[is_reference], axis=0)
    deviations -= np.median(deviations, axis=1, keepdims=True)
    thresholds = np.quantile(np.abs(deviations[is_reference]), MIN_QUANTILE, axis=0).clip(min=np.log(MIN_RATIO))
    is_unusual = np.abs(deviations) > thresholds
    height, length, width = sides.T
    is_unusual[:, 0] &= (deviations[:, 0] < 0) | (height > width / 2)  # a thick rug is not tall
    is_unusual[:, 1] &= (deviations[:, 1] > 0) & (length > np.maximum(MIN_ELONGATION * width, height))
    return [
        " ".join(ADJECTIVES[axis][int(row[axis] > 0)] for axis in np.flatnonzero(mask))
        for row, mask in zip(deviations, is_unusual, strict=True)
    ]
