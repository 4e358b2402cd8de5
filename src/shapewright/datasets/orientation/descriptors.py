"""The descriptor of a shape, which is all that the orientation estimate keeps of its geometry."""

from typing import NamedTuple

import numpy as np

from shapewright.datasets.mesh_archive import deserialize_shape
from shapewright.datasets.orientation.neighbors import compute_density_grid
from shapewright.datasets.orientation.surface_samples import sample_shape
from shapewright.datasets.orientation.up_prior import predict_up


class ShapeDescriptor(NamedTuple):
    density_grid: np.ndarray
    up_log_probabilities: np.ndarray  # (6,), in the order of AXES


def describe_shape(content: bytes) -> ShapeDescriptor:
    """Describe the mesh or point cloud in `content`, a member of the mesh archive."""
    samples = sample_shape(deserialize_shape(content))
    return ShapeDescriptor(compute_density_grid(samples), predict_up(samples))
