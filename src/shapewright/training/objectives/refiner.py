"""The surface refiner's objective: the likelihood of each face's true plane under the predicted mixture."""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from shapewright.config.training import RefinerTraining
from shapewright.networks.refiner import MIN_SPREAD, Refiner
from shapewright.training.objective import Batch, Previews
from shapewright.training.surface_examples import FEATURE_MAX, SurfaceExamples

DISTANCE_SPREAD = 0.3  # cells of the 64³ grid
ACCURATE_ERROR = math.radians(5)
VALIDATION_BATCH_SIZE = 4096


class RefinerObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0}

    def __init__(
        self, train: SurfaceExamples, val: SurfaceExamples, settings: RefinerTraining, device: torch.device
    ) -> None:
        self.settings, self.device = settings, device
        self.train_data, self.val_data = ([tensor.to(device) for tensor in examples] for examples in (train, val))

    def build_network(self) -> Refiner:
        return Refiner(self.settings.network)

    def sample_batch(self) -> Batch:
        indices = torch.randint(len(self.train_data[0]), (self.settings.training.batch,), device=self.device)
        return tuple(tensor.index_select(0, indices) for tensor in self.train_data)

    def compute_losses_and_errors(
        self, network: Refiner, patch_features: Tensor, face_features: Tensor, normals: Tensor, distances: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each face's negative log-likelihood, shifted to be positive, and its most probable normal's error.

        The normal's density has heavy tails (Student's t), so that a component fits one surface and ignores the others.
        """
        mixture = network(patch_features.float() / FEATURE_MAX, face_features.float())
        squared_errors = (mixture.normals - normals[..., None, :]).square().sum(-1)
        normal_losses = (
            2 * (squared_errors / mixture.spreads.square()).log1p() + 2 * (mixture.spreads / MIN_SPREAD).log()
        )
        distance_losses = (mixture.distances - distances[..., None]).abs() / DISTANCE_SPREAD
        losses = -(mixture.log_probabilities - normal_losses - distance_losses).logsumexp(-1)
        return losses, squared_errors.gather(-1, mixture.log_probabilities.argmax(-1, keepdim=True)).sqrt()

    def compute_loss(self, network: Refiner, *batch: Tensor) -> Tensor:
        return self.compute_losses_and_errors(network, *batch)[0].mean()

    def compute_validation_metrics(self, network: Refiner) -> dict[str, float]:
        batches = zip(*(tensor.split(VALIDATION_BATCH_SIZE) for tensor in self.val_data), strict=True)
        results = [self.compute_losses_and_errors(network, *batch) for batch in batches]
        losses, errors = map(torch.cat, zip(*results, strict=True))
        return {
            "val_loss": float(losses.mean()),
            "val_normal_acc": 100 * float((errors < ACCURATE_ERROR).float().mean()),
        }

    def generate_previews(self, network: Refiner) -> Previews:
        """Previews are grids, which the refiner does not change."""
        return []
