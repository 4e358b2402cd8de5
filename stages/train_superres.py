"""Train one super-resolution model, on 32³ patches."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.superres import SuperresObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor, resolution: str) -> None:
    objective = SuperresObjective(ShapeStore.open(paths.GRIDS), params.superres, int(resolution), select_device())
    label = f"Training super-resolution to {resolution}³"
    network_path = paths.CASCADE / f"superres-{resolution}/network"
    job = TrainingJob("superres", label, network_path, paths.CASCADE_CURVES, resolution)
    run_training_job(job, objective, params.superres.training, monitor)
