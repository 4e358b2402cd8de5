"""Estimate the orientations of a set of shapes from their descriptors and names."""

import re
from collections.abc import Sequence

import numpy as np

from shapewright.datasets.orientation.descriptors import ShapeDescriptor
from shapewright.datasets.orientation.inference import OrientationEstimates, infer_rotations
from shapewright.datasets.orientation.neighbors import find_neighbors
from shapewright.datasets.words import FILE_WORD, split_words

GENERIC_WORD = re.compile(f"{FILE_WORD.pattern}|[a-z]{{,2}}|and|cloud|file|for|high|low|part|test|with")


def extract_words(name: str) -> set[str]:
    """Return the words that may name a kind of object: {"oil", "can"} for "OilCan_model_01"."""
    return {word for word in split_words(name) if not GENERIC_WORD.fullmatch(word)}


def estimate_orientations(
    descriptors: Sequence[ShapeDescriptor], names: Sequence[str], file_formats: Sequence[str]
) -> OrientationEstimates:
    """Return the rotation to apply to each shape. Each of `names` holds a shape's category and file name."""
    density_grids, up_log_probabilities = map(np.stack, zip(*descriptors, strict=True))
    graph = find_neighbors(density_grids, [extract_words(name) for name in names])
    return infer_rotations(graph, up_log_probabilities, file_formats)
