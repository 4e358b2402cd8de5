"""Sample-based validation of diffusion models: a fast sampler, and a Fréchet distance between local statistics."""

from functools import partial

import torch
from torch import Tensor

from shapewright.config.training import DiffusionSettings, SamplerSettings
from shapewright.diffusion.conditioning import Denoiser
from shapewright.diffusion.samplers import sample_from_noise
from shapewright.networks.blocks import space_to_depth

VALIDATION_SAMPLER = SamplerSettings(method="ddim", steps=6, spacing="even")  # fast enough for every validation


def generate_validation_samples(denoiser: Denoiser, template: Tensor, diffusion: DiffusionSettings) -> Tensor:
    """Sample a batch with the shape and device of `template`."""
    sample_noise = partial(torch.randn_like, template)
    return sample_from_noise(denoiser, sample_noise, diffusion, VALIDATION_SAMPLER, template.device)


def compute_frechet_distance(volumes_a: Tensor, volumes_b: Tensor, block_size: int = 2) -> float:
    """Return the squared Fréchet distance between Gaussians fitted to the `block_size`³ blocks of two batches.

    Both are (batch, channels, n, n, n). Blurred or fragmented samples increase the distance to real volumes.
    """
    a, b = (
        space_to_depth(volumes.cpu().double(), block_size).transpose(0, 1).flatten(1)
        for volumes in (volumes_a, volumes_b)
    )
    covariance_a, covariance_b = a.cov(), b.cov()
    cross_trace = torch.linalg.eigvals(covariance_a @ covariance_b).real.clamp(min=0).sqrt().sum()
    squared_mean_distance = (a.mean(1) - b.mean(1)).square().sum()
    return float(squared_mean_distance + covariance_a.trace() + covariance_b.trace() - 2 * cross_trace)
