"""Train the voxel classifier with which evaluation checks a sample's category."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths
from shapewright.pipeline.definition import write_placeholder_outputs
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.classifier import ClassifierObjective, list_classifier_categories

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor) -> None:
    store = ShapeStore.open(paths.GRIDS)
    if not list_classifier_categories(store, params.classifier):
        write_placeholder_outputs("train_classifier", "fewer-than-two-categories")
        return
    objective = ClassifierObjective(store, params.classifier, select_device())
    job = TrainingJob("classifier", "Training the classifier", paths.CLASSIFIER, paths.CURVES)
    run_training_job(job, objective, params.classifier.training, monitor)
