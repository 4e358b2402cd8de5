"""Train the prior that samples descriptors for one voxel model, from captions and categories."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import ShapeStore
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.pipeline.training import TrainingJob, run_training_job
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.objectives.prior import PriorObjective

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, monitor: TrainingMonitor, name: str) -> None:
    store, device = ShapeStore.open(paths.GRIDS), select_device()
    decoder = load_network(MixerDenoiser, paths.CASCADE / f"voxel-{name}/network", device)
    embeddings = Embeddings.open(paths.EMBEDDINGS) if params.text.enabled else None
    objective = PriorObjective(store, decoder, embeddings, params.prior, params.voxel.runs[name], device)
    label, network_path = f"Training the prior {name}", paths.CASCADE / f"prior-{name}/network"
    job = TrainingJob("prior", label, network_path, paths.CASCADE_CURVES, name)
    run_training_job(job, objective, params.prior.training, monitor)
