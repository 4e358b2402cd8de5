"""Train the patch VAE on the 64³ grids."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job, warn_if_iou_is_low
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.autoencoder import AutoencoderObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor) -> None:
    objective = AutoencoderObjective(ShapeStore.open(paths.GRIDS), params.autoencoder, select_device())
    job = TrainingJob("autoencoder", "Training the autoencoder", paths.AUTOENCODER, paths.CURVES)
    warn_if_iou_is_low(run_training_job(job, objective, params.autoencoder.training, monitor))
