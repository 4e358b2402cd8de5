"""A process that test_distributed.py starts: `python -m tests.training.distributed_worker DIRECTORY STORE`.

STORE has the training shapes. DIRECTORY has the checkpoints, and receives this process's results as `rank-<rank>.pt`.
"""

import signal
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from shapewright.datasets.shapes import ShapeStore
from shapewright.errors import ShapewrightError
from shapewright.pipeline.calibration import CalibrationRun
from shapewright.pipeline.trained_models import list_trained_models
from shapewright.runtime.progress import ProgressOnlyMonitor
from shapewright.training.distributed import join_process_group
from shapewright.training.memory import enable_activation_checkpointing
from shapewright.training.trainer import Trainer, train_network
from tests.training.cases import (
    REGRESSION_SETTINGS,
    SMOKE_PARAMS,
    RegressionObjective,
    create_trainer,
    flatten_weights,
)

SETTINGS = REGRESSION_SETTINGS.model_copy(update={"steps": 12, "validations": 3, "learning_rate": 0.01})
# (batch size, micro-batch size). With 2 processes, shards of 2 and 3 rows take 1 and 2 micro-batches of size 2.
SHARDINGS = {"even": (8, 8), "uneven": (5, 2), "single-row-micro-batches": (6, 1), "empty-shard": (1, 1)}


class RoutedObjective(RegressionObjective):
    """Each row uses one of two layers, so a layer can be unused in a micro-batch or a shard. A third is never used."""

    def __init__(self, batch_size=5):
        super().__init__()
        self.batch_size = batch_size

    def build_network(self):
        return nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

    def sample_batch(self):
        return (torch.randn(self.batch_size, 4),)

    def compute_loss(self, network, x):
        # The factor keeps the gradient's norm below 1, since clipping would hide an error in its scale.
        return 0.02 * torch.stack([network[int(row[0] > 0)](row) - 2 * row for row in x]).square().mean()


def record_gradients(trainer, step_count):
    """Return the gradient and the loss of each step."""
    gradients = []
    for _ in range(step_count):
        trainer.train_step()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in trainer.parameters]))
    trainer.read_losses()
    return torch.stack(gradients), torch.tensor(trainer.history.losses)


def record_sharded_gradients(batch_size, micro_batch_size):
    trainer = Trainer(RoutedObjective(batch_size), SETTINGS)
    trainer.micro_batch_size = micro_batch_size
    return record_gradients(trainer, 6)


def count_gradient_exchanges():
    """Return the number of all-reduces of the gradient in one step of 3 micro-batches per process."""
    trainer, buckets = Trainer(RoutedObjective(6), SETTINGS), []
    trainer.micro_batch_size = 1

    def record_bucket(state, bucket):
        buckets.append(bucket.index())
        return allreduce_hook(state, bucket)

    trainer.loss_module.register_comm_hook(None, record_bucket)
    trainer.train_step()
    return len(buckets)


def record_dropout_mask():
    trainer, masks = Trainer(RegressionObjective(), SETTINGS), []
    dropout = trainer.network[1]
    dropout.p = 0.5
    dropout.register_forward_hook(lambda module, inputs, output: masks.append(output == 0))
    trainer.train_step()
    return masks[0]


def run_training(checkpoint_path, sigterm_step=None):
    """Return the reported steps, then the weights and the curve unless training was stopped."""
    reported_steps = []

    def record_step(label, step, *_):
        reported_steps.append(step)
        if step == sigterm_step:
            signal.raise_signal(signal.SIGTERM)

    try:
        network, curve = train_network(
            RoutedObjective(), SETTINGS, checkpoint_path, "", ProgressOnlyMonitor(record_step)
        )
    except KeyboardInterrupt:
        return reported_steps, None, None
    return reported_steps, flatten_weights(network), curve


def record_model_gradient(calibration, model):
    trainer = create_trainer(calibration, model)
    trainer.network.eval()  # disables dropout, whose masks depend on the process count
    enable_activation_checkpointing(trainer.network)
    trainer.micro_batch_size = max(len(trainer.objective.sample_batch()[0]) // 3, 1)
    return record_gradients(trainer, 1)


def main(directory, store_path):
    rank = join_process_group().rank
    results = {name: record_sharded_gradients(*sizes) for name, sizes in SHARDINGS.items()}
    results["exchange-count"] = count_gradient_exchanges()
    results["dropout-mask"] = record_dropout_mask()
    results["uninterrupted"] = run_training(directory / "uninterrupted")
    results["stopped"] = run_training(directory / "stopped", sigterm_step=5 if rank == 1 else None)
    with patch("shapewright.runtime.devices.SYNCHRONOUS_DEVICE_TYPES", set()):
        results["stopped-asynchronously"] = run_training(directory / "deferred", sigterm_step=5 if rank == 1 else None)
    results["stopped-and-resumed"] = [
        run_training(directory / "resumed", sigterm_step) for sigterm_step in (5 if rank == 0 else None, None)
    ]
    results["from-one-process"] = run_training(directory / "from-one-process")
    try:
        run_training(directory / f"key-of-rank-{rank}")
    except ShapewrightError as error:
        results["mismatch-error"] = str(error)
    calibration = CalibrationRun(SMOKE_PARAMS, None, directory)
    calibration.timed_voxelization = ShapeStore.open(store_path), None
    for model in list_trained_models(SMOKE_PARAMS):
        results["-".join(model)] = record_model_gradient(calibration, model)
    torch.save(results, directory / f"rank-{rank}.pt")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
