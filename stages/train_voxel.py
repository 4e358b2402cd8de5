"""Train one of the diffusion models on the 32³ grids."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.mixer import MixerObjective
from shapewright.training.objectives.voxel import VoxelObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor, name: str) -> None:
    objective_class: Any = MixerObjective if params.voxel.network.has_descriptor else VoxelObjective
    objective = objective_class(ShapeStore.open(paths.GRIDS), params.voxel, params.voxel.runs[name], select_device())
    label, network_path = f"Training the voxel model {name}", paths.CASCADE / f"voxel-{name}/network"
    job = TrainingJob("voxel", label, network_path, paths.CASCADE_CURVES, name)
    run_training_job(job, objective, params.voxel.training, monitor)
