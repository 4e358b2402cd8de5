"""Muon for weight matrices, AdamW for the other parameters, and the learning-rate schedule."""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from shapewright.config.training import TrainingSettings
from shapewright.runtime.devices import select_compute_dtype


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of (batch, m, n) toward 1, by five Newton-Schulz iterations (Jordan et al. 2024)."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(select_compute_dtype(x.device)).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if is_tall else x


def list_gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


class Optimizer:
    """Muon (orthogonalized Nesterov momentum, scaled to use AdamW's learning rate) combined with AdamW.

    `torch.optim.Muon` rejects convolution kernels, processes one matrix at a time, and requires bfloat16 on every
    device. The `torch.optim` classes also import `torch._dynamo`, which adds seconds to each stage.
    """

    def __init__(self, network: nn.Module, settings: TrainingSettings) -> None:
        self.settings = settings
        layers = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv3d)]
        matrices: list[Tensor] = [layer.weight for layer in layers] if settings.optimizer == "muon" else []
        matrices_by_shape = defaultdict(list)
        for matrix in matrices:
            matrices_by_shape[matrix.shape].append(matrix)
        self.muon_groups = list(matrices_by_shape.values())
        self.momenta = [group[0].new_zeros(len(group), *group[0].flatten(1).shape) for group in self.muon_groups]
        muon_parameters = set(matrices)
        self.adamw_parameters: list[Tensor] = [
            parameter for parameter in network.parameters() if parameter not in muon_parameters
        ]
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.adamw_parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.adamw_parameters]
        self.step_counts = [parameter.new_zeros(()) for parameter in self.adamw_parameters]

    def list_state_tensors(self) -> list[Tensor]:
        """Return every tensor that `step` changes, other than the parameters."""
        return [*self.momenta, *self.first_moments, *self.second_moments, *self.step_counts]

    @torch.no_grad()
    def step(self, learning_rate: Tensor) -> None:
        """Update the parameters. Every parameter must have a gradient. `learning_rate` is a scalar on their device."""
        weight_decay, (beta1, beta2) = self.settings.weight_decay, self.settings.betas
        adamw(
            self.adamw_parameters,
            list_gradients(self.adamw_parameters),
            self.first_moments,
            self.second_moments,
            [],
            self.step_counts,
            fused=True,
            amsgrad=False,
            beta1=beta1,
            beta2=beta2,
            lr=learning_rate,
            weight_decay=weight_decay,
            eps=1e-8,
            maximize=False,
        )
        decay_factor = 1 - learning_rate * weight_decay
        for group, momentum in zip(self.muon_groups, self.momenta, strict=True):
            gradients = torch.stack(list_gradients(group)).flatten(2)
            updates = orthogonalize_matrices(gradients.lerp_(momentum.lerp_(gradients, 0.05), 0.95))
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(group, decay_factor)
            for matrix, update in zip(group, updates, strict=True):
                matrix.addcmul_(update.reshape(matrix.shape), learning_rate, value=-scale)


def compute_learning_rate(step: int, settings: TrainingSettings) -> float:
    """Return the rate at `step` (counted from 1): linear warm-up, a constant phase, then linear decay."""
    warmup_factor = step / max(settings.warmup, 1)
    decay_factor = (settings.steps - step + 1) / max(settings.cooldown * settings.steps, 1)
    return settings.learning_rate * min(warmup_factor, 1, decay_factor)
