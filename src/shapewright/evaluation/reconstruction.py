"""Score the autoencoder on held-out shapes."""

from collections.abc import Callable

import pandas as pd

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.geometry.grid import Tsdf, compute_iou
from shapewright.metrics.intervals import Scores, estimate_mean
from shapewright.runtime.progress import Progress, track_progress


def score_reconstructions(
    reconstruct_shape: Callable[[Tsdf], Tsdf], store: ShapeStore, held_out: pd.DataFrame, progress: Progress
) -> Scores:
    """Return the mean IoU at 64³ between the `held_out` shapes and their reconstructions."""
    tsdfs = read_tsdfs(store, AUTOENCODER_RESOLUTION, held_out)
    shapes = track_progress(tsdfs, len(held_out), "Scoring the autoencoder", progress)
    return {
        "iou": estimate_mean([compute_iou(shape.occupancy, reconstruct_shape(shape).occupancy) for shape in shapes])
    }
