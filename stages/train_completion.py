"""Train one completion model, conditioned on a partial grid or on a point cloud."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.config.networks import CompletionMode
from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.completion import CompletionObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor, mode: CompletionMode) -> None:
    objective = CompletionObjective(ShapeStore.open(paths.GRIDS), params.completion, mode, select_device())
    label, network_path = f"Training completion from {mode}", paths.COMPLETION / mode / "network"
    job = TrainingJob("completion", label, network_path, paths.CASCADE_CURVES, mode)
    run_training_job(job, objective, params.completion.training, monitor)
