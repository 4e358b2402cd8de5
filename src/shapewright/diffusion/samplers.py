"""DDIM, DDPM and DPM-Solver++. Each takes a noisy `x` through decreasing noise levels to a clean sample."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from shapewright.config.training import TIMESTEP_COUNT, DiffusionSettings, SamplerSettings
from shapewright.diffusion.conditioning import Denoiser
from shapewright.diffusion.forward_process import (
    NoiseLevel,
    convert_to_clean_estimate,
    get_noise_input,
    get_noise_level,
)

CleanEstimator = Callable[[Tensor, NoiseLevel], Tensor]  # (noisy samples, their level) -> estimated clean samples
NoiseSampler = Callable[[], Tensor]  # returns new standard normal noise on each call


def sample_ddim(
    estimate_clean: CleanEstimator, levels: Sequence[NoiseLevel], sample_noise: NoiseSampler, x: Tensor
) -> Tensor:
    """DDIM (Song et al. 2021, Eq. 12) with eta = 0."""
    for level, next_level in pairwise(levels):
        clean = estimate_clean(x, level)
        x = next_level.add_noise(clean, level.solve_for_noise(x, clean))
    return estimate_clean(x, levels[-1])


def take_ancestral_step(x: Tensor, clean: Tensor, level: NoiseLevel, next_level: NoiseLevel, noise: Tensor) -> Tensor:
    """Sample `x` at `next_level` from the posterior of Ho et al. 2020, Eq. 7."""
    correlation = (next_level.sigma * level.signal) / (level.sigma * next_level.signal)
    next_noise = correlation * level.solve_for_noise(x, clean) + (1 - correlation**2).sqrt() * noise
    return next_level.add_noise(clean, next_noise)


def sample_ddpm(
    estimate_clean: CleanEstimator, levels: Sequence[NoiseLevel], sample_noise: NoiseSampler, x: Tensor
) -> Tensor:
    """Ancestral sampling (Ho et al. 2020, Algorithm 2)."""
    for level, next_level in pairwise(levels):
        x = take_ancestral_step(x, estimate_clean(x, level), level, next_level, sample_noise())
    return estimate_clean(x, levels[-1])


def sample_dpm_solver(
    estimate_clean: CleanEstimator, levels: Sequence[NoiseLevel], sample_noise: NoiseSampler, x: Tensor
) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022, Algorithm 2): DDIM with the estimate extrapolated from the previous one."""
    previous: tuple[Tensor, Tensor] | None = None
    for level, next_level in pairwise(levels):
        clean = extrapolated = estimate_clean(x, level)
        step_size = (next_level.signal / next_level.sigma).log() - (level.signal / level.sigma).log()
        if previous is not None:
            previous_clean, previous_step_size = previous
            extrapolated = clean + (clean - previous_clean) * step_size / (2 * previous_step_size)
        x = next_level.add_noise(extrapolated, level.solve_for_noise(x, extrapolated))
        previous = clean, step_size
    return estimate_clean(x, levels[-1])


SAMPLERS = {"ddim": sample_ddim, "ddpm": sample_ddpm, "dpm++": sample_dpm_solver}


def create_clean_estimator(denoiser: Denoiser, diffusion: DiffusionSettings) -> CleanEstimator:
    """Wrap `denoiser` so that a sampler need not know its noise input or its prediction target."""

    def estimate_clean(noisy: Tensor, level: NoiseLevel) -> Tensor:
        prediction = denoiser(noisy, get_noise_input(level, diffusion).expand(len(noisy)))
        return convert_to_clean_estimate(prediction, noisy, level, diffusion)

    return estimate_clean


def select_sampling_timesteps(count: int, spacing: str) -> list[int]:
    """Return at most `count` decreasing timesteps. Diffusion-SDF uses `sqrt` spacing, and SDF-Diffusion `leading`."""
    if spacing == "even" or count in (1, TIMESTEP_COUNT):
        return [round(TIMESTEP_COUNT * index / count) - 1 for index in range(count, 0, -1)]
    if spacing == "leading":
        return [TIMESTEP_COUNT * index // count + 1 for index in reversed(range(count))]
    timesteps = {int((TIMESTEP_COUNT - 2) * math.sqrt(index / (count - 1))) + 1 for index in range(count)}
    return sorted(timesteps, reverse=True)


def select_noise_levels(
    diffusion: DiffusionSettings, sampler: SamplerSettings, device: torch.device, strength: float = 1
) -> list[NoiseLevel]:
    """Return the decreasing noise levels of `sampler`, with its timesteps scaled by `strength` and deduplicated."""
    timesteps = select_sampling_timesteps(sampler.steps, sampler.spacing)
    scaled_timesteps = dict.fromkeys(int(timestep * strength) for timestep in timesteps)
    return [get_noise_level(diffusion.schedule, torch.full([1], step, device=device)) for step in scaled_timesteps]


def sample_from_noise(
    denoiser: Denoiser,
    sample_noise: NoiseSampler,
    diffusion: DiffusionSettings,
    sampler: SamplerSettings,
    device: torch.device,
) -> Tensor:
    """Run `sampler` from pure noise. The result has the shape that `sample_noise` returns."""
    levels = select_noise_levels(diffusion, sampler, device)
    return SAMPLERS[sampler.method](create_clean_estimator(denoiser, diffusion), levels, sample_noise, sample_noise())
