"""The default text generator: a prompt to a descriptor, and the cascade from that descriptor to a 64³ grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from shapewright.config.model import CascadeTextMetadata
from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.config.training import GuidedSampler, PriorSampler
from shapewright.generation.cascade import Upsampler
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.sampling import SAMPLING_BATCH_SIZE, iterate_batches
from shapewright.generation.text import PromptEncoder, TextGenerator, TextRequest
from shapewright.generation.voxel import VoxelGenerator
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.prior import pool_tokens


@dataclass
class CascadeTextGenerator(PromptEncoder):
    """It has the sampling interface of `TextGenerator`, whose sampler settings here apply to the prior."""

    metadata: CascadeTextMetadata
    voxel_generator: VoxelGenerator
    upsampler: Upsampler
    device: torch.device

    @property
    def descriptor_generator(self) -> DescriptorGenerator:
        assert self.voxel_generator.descriptor_generator is not None
        return self.voxel_generator.descriptor_generator

    @property
    def grid(self) -> GridSettings:
        return self.voxel_generator.grid

    @property
    def sampler(self) -> PriorSampler:
        return self.descriptor_generator.metadata.sampler

    def sample_shapes(
        self, requests: Sequence[TextRequest], empty_tokens: np.ndarray, sampler: GuidedSampler
    ) -> Iterator[Tsdf]:
        """Yield one shape per request, without postprocessing. The prior stores the features of `empty_tokens`."""
        prior_sampler = self.sampler.model_copy(update=dict(sampler))
        for batch in iterate_batches(requests, SAMPLING_BATCH_SIZE):
            features, seeds = pool_tokens(request.tokens for request in batch), [request.seed for request in batch]
            descriptors = self.descriptor_generator.sample_from_features(features, seeds, prior_sampler)
            coarse_shapes = self.voxel_generator.sample_conditioned(descriptors, seeds)
            yield from self.upsampler.upsample_shapes(coarse_shapes, seeds, AUTOENCODER_RESOLUTION)


PromptGenerator = TextGenerator | CascadeTextGenerator
