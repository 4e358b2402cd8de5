"""Settings, a toy objective and accessors that the training tests share."""

from pathlib import Path

import pytest
import torch
from torch import nn

from shapewright.config.presets import load_preset
from shapewright.config.training import TrainingSettings
from shapewright.pipeline.trained_models import list_trained_models
from shapewright.runtime.devices import select_device
from shapewright.training.trainer import Trainer

CPU = torch.device("cpu")
SMOKE_PARAMS = load_preset(Path(__file__).parents[2] / "presets/smoke.yaml")
REGRESSION_SETTINGS = TrainingSettings(
    steps=60,
    batch=16,
    optimizer="muon",
    learning_rate=0.05,
    betas=(0.9, 0.99),
    weight_decay=0,
    warmup=5,
    cooldown=0.5,
    ema=0.8,
    mirror=True,
    validations=6,
    seed=0,
)

parametrize_models = pytest.mark.parametrize("model", list_trained_models(SMOKE_PARAMS), ids="-".join)


class RegressionObjective:
    """Learn y = 2x. `val_losses` replaces the first validation losses."""

    def __init__(self, val_losses=()):
        self.device, self.metric_tolerances = select_device(), {"val_loss": 0}
        self.val_losses, self.validated_weights = iter(val_losses), []

    def build_network(self):
        return nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.01), nn.Linear(16, 4))

    def sample_batch(self):
        return (torch.randn(16, 4, device=self.device),)

    def compute_loss(self, network, x):
        return (network(x) - 2 * x).square().mean()

    def compute_validation_metrics(self, network):
        self.validated_weights.append(flatten_weights(network))
        return {"val_loss": next(self.val_losses, float(self.compute_loss(network, *self.sample_batch())))}


def flatten_weights(network):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in network.parameters()])


def create_trainer(calibration, model):
    """Return a trainer with perturbed weights, since zero-initialized layers would block most gradients."""
    settings = model.get_settings(SMOKE_PARAMS)
    trainer = Trainer(calibration.create_objective(*model, settings), settings.training)
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in trainer.parameters:
            parameter += 0.02 * torch.randn(parameter.shape, device=parameter.device)
    return trainer


def compute_gradient_error(expected_trainer, actual_trainer):
    """Take one step with each, and return the distance of their gradients and losses, relative to the gradient."""
    results = []
    for trainer in (expected_trainer, actual_trainer):
        trainer.train_step()
        trainer.read_losses()
        gradients = [parameter.grad.flatten().cpu() for parameter in trainer.parameters]
        results.append(torch.cat([*gradients, torch.tensor(trainer.history.losses)]))
    expected, actual = results
    return float((actual - expected).norm() / expected[:-1].norm())
