"""Train the network that sharpens meshes, on grids that went through the trained autoencoder and super-resolution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.refiner_data import create_examples, keep_initial_weights, load_example_generator
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.refiner import RefinerObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor) -> None:
    store, settings = ShapeStore.open(paths.GRIDS), params.refiner
    generator = load_example_generator(params, store.settings)
    train, val = (create_examples(generator, store, split, settings, monitor) for split in ("train", "val"))
    if train is None or val is None:
        keep_initial_weights()
        return
    job = TrainingJob("refiner", "Training the refiner", paths.REFINER, paths.CURVES)
    run_training_job(job, RefinerObjective(train, val, settings, generator.device), settings.training, monitor)
