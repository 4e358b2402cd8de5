"""Connected components of a grid: whether it is in one piece, and its enclosed cavities."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import label

from shapewright.geometry.grid import Tsdf

EROSION_DEPTH = 0.5  # in cells


class MeshValidity(NamedTuple):
    is_connected: bool  # the occupied cells form exactly one 6-connected component
    is_intact: bool  # the cells deeper than `EROSION_DEPTH` form exactly one 26-connected component


def measure_eroded_components(shape: Tsdf) -> np.ndarray:
    """Return the cell count of each 26-connected component of the cells deeper than `EROSION_DEPTH`."""
    labels, _ = label(shape.values < -EROSION_DEPTH * shape.cell_size, np.ones((3, 3, 3)))
    return np.bincount(labels.ravel())[1:]


def check_mesh_validity(shape: Tsdf) -> MeshValidity:
    """An empty `shape` is neither connected nor intact."""
    return MeshValidity(shape.pieces == 1, len(measure_eroded_components(shape)) == 1)


def fill_cavities(occupancy: np.ndarray) -> np.ndarray:
    """Return `occupancy` with every empty cell that is not 6-connected to the outside set to True."""
    empty_labels, _ = label(np.pad(~occupancy, 1, constant_values=True))
    return (empty_labels != empty_labels[0, 0, 0])[1:-1, 1:-1, 1:-1]
