"""Measurements for the attribute rules: size normalization, projections, 2D components, holes and run lengths."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Mask = NDArray[np.bool_]

UNKNOWN = "unknown"
# The longest side of a built-in shape at 64³, in cells, including the offset. The rules' thresholds assume this scale.
NORMALIZED_SIZE = 53
MIN_VOLUME_FRACTION = 0.01  # smaller 3D components are ignored
MIN_AREA = 6  # in cells; smaller 2D components and holes are ignored


def normalize_solid(occupancy: Mask) -> Mask | None:
    """Remove small components, crop to the bounding box, and scale the longest side to `NORMALIZED_SIZE`.

    Return None if the shape is empty, spans less than half the grid, or has over 10% of its volume in small components.
    """
    if not occupancy.any():
        return None
    solid = _crop_to_bounds(occupancy)
    labels, _ = ndimage.label(solid)
    cell_labels = labels[solid]
    volumes = np.bincount(cell_labels)
    is_large = volumes >= MIN_VOLUME_FRACTION * len(cell_labels)
    if volumes[is_large].sum() < 0.9 * len(cell_labels):
        return None
    solid = _crop_to_bounds(is_large[labels])
    if max(solid.shape) < max(occupancy.shape) / 2:
        return None
    scale = NORMALIZED_SIZE / max(solid.shape)
    for axis, length in enumerate(solid.shape):
        cell_count = max(round(length * scale), 1)
        solid = solid.take(((np.arange(cell_count) + 0.5) * length / cell_count).astype(int), axis)
    return solid


def _crop_to_bounds(solid: Mask) -> Mask:
    occupied_indices = (np.flatnonzero(solid.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1)))
    return solid[tuple(slice(indices[0], indices[-1] + 1) for indices in occupied_indices)]


@dataclass(frozen=True)
class Component:
    """A connected component of a 2D mask. `start` and `size` describe its bounding box."""

    area: int
    start: tuple[int, int]
    size: tuple[int, int]

    @property
    def center(self) -> tuple[float, float]:
        return self.start[0] + self.size[0] / 2, self.start[1] + self.size[1] / 2

    @property
    def fill_ratio(self) -> float:
        """The fraction of the bounding box that is occupied: 1 for a rectangle, 0.79 for an ellipse."""
        return self.area / (self.size[0] * self.size[1])


def project_solid(solid: Mask, axis: int) -> Mask:
    """Return the silhouette along `axis`: the side view (0), the top view (1) or the front view (2)."""
    return np.asarray(solid.any(axis=axis))


def find_components(mask: Mask) -> list[Component]:
    """Return the components of a 2D mask that have at least `MIN_AREA` cells, largest first."""
    if not mask.any():
        return []
    labels, _ = ndimage.label(mask)
    areas = np.bincount(labels.ravel())[1:]
    components = (
        Component(int(area), (rows.start, columns.start), (rows.stop - rows.start, columns.stop - columns.start))
        for area, (rows, columns) in zip(areas, ndimage.find_objects(labels), strict=True)
        if area >= MIN_AREA
    )
    return sorted(components, key=lambda component: -component.area)


def find_holes(mask: Mask) -> list[Component]:
    """Return the background components that a 2D mask encloses."""
    return find_components(ndimage.binary_fill_holes(mask) & ~mask)


def find_true_ranges(flags: Mask) -> list[range]:
    """Return the maximal ranges of consecutive True values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2)]


def find_enclosing_range(flags: Mask, index: int) -> range:
    """Return the maximal range of True values that contains `index`."""
    return next(indices for indices in find_true_ranges(flags) if index in indices)


def compute_extents(mask: Mask, axis: int) -> NDArray[np.int64]:
    """Return the last occupied index along `axis` plus 1, or 0 where no cell is occupied. Along Y: a height map."""
    return np.where(mask.any(axis=axis), mask.shape[axis] - np.flip(mask, axis).argmax(axis=axis), 0)


def slice_by_fraction(length: int, start_fraction: float, stop_fraction: float) -> slice:
    """Return the slice between two fractions of `length`, with at least one cell."""
    start = int(start_fraction * length)
    return slice(start, max(round(stop_fraction * length), start + 1))


def select_unique_match(**conditions: bool | np.bool_) -> str:
    """Return the name of the only true condition, or `UNKNOWN` if none or several are true."""
    matches = [name for name, is_true in conditions.items() if is_true]
    return matches[0] if len(matches) == 1 else UNKNOWN
