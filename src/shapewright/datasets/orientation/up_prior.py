"""A small perceptron that scores each of a shape's six directions as up. benchmarks/up_prior.py trains it."""

from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.special import log_softmax

from shapewright.datasets.orientation.surface_samples import SurfaceSamples
from shapewright.datasets.orientation.up_features import compute_up_features

WEIGHTS_PATH = Path(__file__).with_name("up_prior.safetensors")
# Of that file. Code fingerprints do not cover it, so this constant makes DVC rerun the catalog for new weights.
WEIGHTS_DIGEST = "08549fc4d6e232bafdc6b26133eb85d4"
LAYER_COUNT = 3


@cache
def load_weights() -> dict[str, np.ndarray]:
    return {name: array.astype(np.float32) for name, array in load_file(WEIGHTS_PATH).items()}


def predict_up(samples: SurfaceSamples) -> np.ndarray:
    """Return the log probability (6,) that each direction of `AXES` is up."""
    weights = load_weights()
    values = (compute_up_features(samples) - weights["mean"]) / weights["deviation"]
    for layer in range(LAYER_COUNT):
        values = (values.clip(min=0) if layer else values) @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
    return log_softmax(values.mean(axis=(1, 2)))
