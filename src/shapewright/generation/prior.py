"""Sampling shape descriptors from a prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from shapewright.config.model import PriorMetadata
from shapewright.config.training import PriorSampler
from shapewright.diffusion.conditioning import bind_guided_condition
from shapewright.diffusion.samplers import sample_from_noise
from shapewright.generation.sampling import Seed, create_noise_sampler
from shapewright.networks.acceleration import AcceleratedDenoiser
from shapewright.networks.prior import Prior, PriorCondition
from shapewright.runtime.devices import create_autocast

NOISE_STREAM = 2  # appended to a seed, so that the descriptor's noise is independent of the grid's


@dataclass(frozen=True)
class DescriptorGenerator:
    """Diffusion of the descriptor on which a voxel model is conditioned."""

    metadata: PriorMetadata
    prior: Prior
    device: torch.device

    @cached_property
    def accelerated_prior(self) -> AcceleratedDenoiser:
        return AcceleratedDenoiser(self.prior)

    def sample_from_features(self, features: Tensor, seeds: Sequence[Seed], sampler: PriorSampler) -> Tensor:
        """Return (batch, components) for the `features` (batch, feature_width) of captions."""
        category_indices = torch.zeros(len(seeds), dtype=torch.long, device=self.device)
        return self._sample_descriptors(PriorCondition(features.to(self.device), category_indices), seeds, sampler)

    def sample_from_categories(self, categories: Sequence[str | None], seeds: Sequence[Seed]) -> Tensor:
        """Return (batch, components), without guidance. A category that the prior does not have means any category."""
        names = list(self.prior.spec.categories)
        indices = [names.index(name) + 1 if name in names and len(names) > 1 else 0 for name in categories]
        features = self.prior.empty_features.expand(len(seeds), -1)
        condition = PriorCondition(features, torch.tensor(indices, device=self.device))
        return self._sample_descriptors(condition, seeds, self.metadata.sampler.model_copy(update={"guidance": 1}))

    @torch.no_grad()
    def _sample_descriptors(self, condition: PriorCondition, seeds: Sequence[Seed], sampler: PriorSampler) -> Tensor:
        null_condition = self.prior.create_null_condition()
        denoiser = bind_guided_condition(self.accelerated_prior, condition, null_condition, sampler.guidance)
        sample_shape = self.prior.spec.components, 1, 1, 1
        sample_noise = create_noise_sampler([(*seed, NOISE_STREAM) for seed in seeds], sample_shape, self.device)

        def sample_scaled_noise() -> Tensor:
            return sampler.temperature * sample_noise()

        def predict_velocity(noisy: Tensor, noise_input: Tensor) -> Tensor:
            """Guide away from a weaker model (Karras et al. 2024): the standard normal, whose velocity is zero."""
            return sampler.autoguidance * denoiser(noisy, noise_input)

        with create_autocast(self.device):
            descriptors = sample_from_noise(
                predict_velocity, sample_scaled_noise, self.metadata.diffusion, sampler, self.device
            )
        return descriptors.flatten(1)
