"""The generator of 32³ grids from a category."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.config.model import VoxelMetadata
from shapewright.config.networks import VoxelSpec
from shapewright.config.training import SamplerSettings
from shapewright.diffusion.conditioning import Denoiser
from shapewright.diffusion.samplers import sample_from_noise
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.sampling import (
    BASE_GRID_SHAPE,
    SAMPLING_BATCH_SIZE,
    Seed,
    convert_to_tsdfs,
    create_noise_sampler,
    iterate_batches,
)
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.acceleration import AcceleratedDenoiser
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.runtime.devices import create_autocast


class VoxelRequest(NamedTuple):
    category: str | None  # if the model does not have it, a category is sampled with its training frequency
    seed: Seed


def sample_label(spec: VoxelSpec, request: VoxelRequest) -> int:
    """Sample one of the cluster labels of `request.category`, with its training frequency."""
    any_category = request.category not in spec.categories
    counts = np.array([count * (any_category or name == request.category) for name, count in spec.labels])
    return int(np.random.default_rng((*request.seed, 1)).choice(len(counts), p=counts / counts.sum()))


@dataclass(frozen=True)
class VoxelGenerator:
    """Diffusion of a 32³ grid: one entry of `voxel.runs` in params.yaml.

    A `MixerDenoiser` is conditioned on a descriptor from `descriptor_generator`, and a `VoxelDenoiser` on a label.
    """

    metadata: VoxelMetadata
    grid: GridSettings
    denoiser: MixerDenoiser | VoxelDenoiser
    device: torch.device
    descriptor_generator: DescriptorGenerator | None = None

    @property
    def label_spec(self) -> VoxelSpec:
        assert isinstance(self.denoiser, VoxelDenoiser)
        return self.denoiser.spec

    @property
    def categories(self) -> list[str]:
        """The named categories, in descending order of size."""
        spec = self.descriptor_generator.prior.spec if self.descriptor_generator else self.label_spec
        return [name for name in spec.categories if name]

    @cached_property
    def accelerated_denoiser(self) -> AcceleratedDenoiser:
        return AcceleratedDenoiser(self.denoiser)

    def sample_conditions(self, requests: Sequence[VoxelRequest]) -> Tensor:
        """Return a descriptor or a label for each request."""
        if self.descriptor_generator:
            return self.descriptor_generator.sample_from_categories(*zip(*requests, strict=True))
        return torch.tensor([sample_label(self.label_spec, request) for request in requests], device=self.device)

    def sample_shapes(self, requests: Sequence[VoxelRequest], sampler: SamplerSettings) -> Iterator[Tsdf]:
        """Yield one shape per request, without postprocessing."""
        for batch in iterate_batches(requests, SAMPLING_BATCH_SIZE):
            seeds = [request.seed for request in batch]
            yield from self.sample_conditioned(self.sample_conditions(batch), seeds, sampler)

    def sample_conditioned(
        self, conditions: Tensor, seeds: Sequence[Seed], sampler: SamplerSettings | None = None
    ) -> list[Tsdf]:
        """Return one batch of shapes, for descriptors or labels."""
        denoiser = self.accelerated_denoiser.bind_condition(conditions)
        return self._convert_batch(self._sample_batch(denoiser, seeds, sampler or self.metadata.sampler))

    def trace_sampling(self, request: VoxelRequest) -> list[tuple[Tsdf, Tsdf]]:
        """Return the noisy grid and the predicted clean grid at each sampling step."""
        denoiser, trace = self.accelerated_denoiser.bind_condition(self.sample_conditions([request])), []

        def denoise_and_record(noisy: Tensor, noise_input: Tensor) -> Tensor:
            prediction = denoiser(noisy, noise_input)
            trace.append((self._convert_batch(noisy)[0], self._convert_batch(prediction)[0]))
            return prediction

        self._sample_batch(denoise_and_record, [request.seed], self.metadata.sampler)
        return trace

    @torch.no_grad()
    def _sample_batch(self, denoiser: Denoiser, seeds: Sequence[Seed], sampler: SamplerSettings) -> Tensor:
        sample_noise = create_noise_sampler(seeds, BASE_GRID_SHAPE, self.device)
        with create_autocast(self.device):
            return sample_from_noise(denoiser, sample_noise, self.metadata.diffusion, sampler, self.device)

    def _convert_batch(self, normalized_tsdfs: Tensor) -> list[Tsdf]:
        return convert_to_tsdfs(normalized_tsdfs, self.denoiser.spec.truncation, self.grid)
