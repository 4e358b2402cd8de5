"""Run one training stage: warm-start or resume, train, and write the network and its curve."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from shapewright.config.training import TrainingSettings
from shapewright.errors import ShapewrightError
from shapewright.networks.weights import load_initial_weights, save_network
from shapewright.pipeline import paths
from shapewright.pipeline.resume import get_checkpoint_path, mark_finished
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.distributed import join_process_group
from shapewright.training.objective import NetworkT, Objective
from shapewright.training.trainer import Curve, DivergedError, train_network

LOW_AUTOENCODER_IOU = 0.85


class TrainingJob(NamedTuple):
    kind: str  # the params section; the stage is `train_<kind>`
    label: str  # for the progress display
    network_path: Path
    curves_directory: Path
    item: str = ""  # the entry in the stage's `foreach`, if it has one

    @property
    def name(self) -> str:
        """The stem of the network's files in a model directory."""
        return f"{self.kind}-{self.item}" if self.item else self.kind


def run_training_job(
    job: TrainingJob, objective: Objective[NetworkT], settings: TrainingSettings, monitor: TrainingMonitor
) -> Curve:
    """Train and write the outputs of `job`. On divergence, save the best weights so far where `init_from` can load."""
    checkpoint_path = get_checkpoint_path(f"train_{job.kind}", job.item)
    initial_weights_path = paths.INITIAL_WEIGHTS / job.kind / job.name
    is_warm_start = initial_weights_path.with_suffix(".json").exists()
    initialize_weights = partial(load_initial_weights, initial_weights_path) if is_warm_start else None
    try:
        network, curve = train_network(objective, settings, checkpoint_path, job.label, monitor, initialize_weights)
    except DivergedError as error:
        if error.best_network is None or not join_process_group().is_local_main:
            raise
        recovery_directory = paths.CACHE / "rescued" / checkpoint_path.stem[-8:]
        save_network(recovery_directory / job.name, error.best_network)
        raise ShapewrightError(
            f"{error}\nTo continue from the best weights so far, "
            f"set init_from: {{{job.kind}: {recovery_directory.as_posix()}}}."
        ) from error
    if join_process_group().is_local_main:
        save_network(job.network_path, network)
        job.curves_directory.mkdir(parents=True, exist_ok=True)
        curve_path = job.curves_directory / f"{job.name}.csv"
        pd.DataFrame(curve).to_csv(curve_path, index=False, float_format="%.5g", lineterminator="\n")
        mark_finished(checkpoint_path)
    return curve


def check_latent_space() -> None:
    """Reject `init_from.text` unless its autoencoder is the current one, or the one that the current one started from.

    Text weights are meaningless in the latent space of an unrelated autoencoder.
    """
    if not paths.LATENT_SPACE_DIGEST.exists():
        return
    candidates = (
        paths.AUTOENCODER.with_suffix(".safetensors"),
        paths.INITIAL_WEIGHTS / "autoencoder/autoencoder.safetensors",
    )
    expected_digest = paths.LATENT_SPACE_DIGEST.read_text(encoding="utf-8")
    if not any(path.exists() and compute_digest(path) == expected_digest for path in candidates):
        raise ShapewrightError(
            "init_from.text: that model was trained with another autoencoder. "
            "Set init_from.autoencoder to the same directory."
        )


def warn_if_iou_is_low(autoencoder_curve: Curve) -> None:
    """Print a warning if the selected autoencoder weights reconstruct the val split poorly."""
    iou = [row["val_iou"] for row in autoencoder_curve if row["kept"]][-1]
    if iou < LOW_AUTOENCODER_IOU:
        print(
            f"Warning: the autoencoder's validation IoU is {iou:.2f} (above 0.9 is good), which limits the quality of "
            "every text-conditioned sample. Increase autoencoder.training.steps or autoencoder.network.channels, "
            "or add meshes."
        )
