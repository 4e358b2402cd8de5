"""Train the UinU-Net to denoise latents, conditioned on captions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, check_latent_space, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.text import TextObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor) -> None:
    check_latent_space()
    device = select_device()
    stores = ShapeStore.open(paths.GRIDS), Latents.open(paths.LATENTS), Embeddings.open(paths.EMBEDDINGS)
    objective = TextObjective(*stores, params.text, device, load_network(Autoencoder, paths.AUTOENCODER, device).decode)
    job = TrainingJob("text", "Training the text model", paths.TEXT, paths.CURVES)
    run_training_job(job, objective, params.text.training, monitor)
