"""Train the network that predicts where a partial input lies in the complete shape."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.placer import PlacerObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor) -> None:
    objective = PlacerObjective(ShapeStore.open(paths.GRIDS), params.placer, select_device())
    job = TrainingJob("placer", "Training the placer", paths.PLACER, paths.CURVES)
    run_training_job(job, objective, params.placer.training, monitor)
