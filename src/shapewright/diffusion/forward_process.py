"""Noise schedules and the denoising loss. x_t = signal * clean + sigma * noise, with signal² + sigma² = 1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from shapewright.config.training import TIMESTEP_COUNT, DiffusionSettings
from shapewright.diffusion.conditioning import Denoiser

# sigma / signal at the middle timestep. A network whose condition reveals much of the shape learns to use that
# condition only at levels where the noise hides the shape.
MEDIAN_NOISE_RATIOS = {"cosine": 1.0, "mid-noise": 2.0, "high-noise": 4.0, "higher-noise": 16.0}
# Approximate ratio of the squared error at high noise to that at low noise.
LOW_NOISE_WEIGHT = 6

# (schedule, device) -> (2, TIMESTEP_COUNT) of signal and sigma. `torch.compile` would bypass `functools.cache`.
_COEFFICIENT_CACHE: dict[tuple[str, torch.device], Tensor] = {}


class NoiseLevel(NamedTuple):
    """The coefficients of the forward process at a batch of timesteps."""

    timestep: Tensor  # (batch,)
    signal: Tensor  # (batch, 1, 1, 1, 1)
    sigma: Tensor  # (batch, 1, 1, 1, 1)

    def add_noise(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.signal * clean + self.sigma * noise

    def solve_for_noise(self, noisy: Tensor, clean: Tensor) -> Tensor:
        return (noisy - self.signal * clean) / self.sigma

    def solve_for_clean(self, noisy: Tensor, noise: Tensor) -> Tensor:
        return (noisy - self.sigma * noise) / self.signal


def compute_alpha_bar(schedule: str) -> Tensor:
    """Return signal², the cumulative product of 1 - beta, at every timestep, in float64."""
    ramp = torch.linspace(0, 1, TIMESTEP_COUNT, dtype=torch.float64)
    if schedule in MEDIAN_NOISE_RATIOS:
        # A shifted cosine schedule. Grids are highly redundant, so the global shape is decided at high noise.
        return 1 / (1 + (MEDIAN_NOISE_RATIOS[schedule] * torch.tan((0.01 + 0.975 * ramp) * math.pi / 2)) ** 2)
    if schedule == "scaled-linear":  # Diffusion-SDF
        betas = (0.00085**0.5 + ramp * (0.012**0.5 - 0.00085**0.5)) ** 2
    else:  # SDF-Diffusion
        betas = 1e-4 + ramp * (0.02 - 1e-4)
    return (1 - betas).cumprod(0)


def get_noise_level(schedule: str, timesteps: Tensor) -> NoiseLevel:
    """Look up the coefficients of `schedule` at integer `timesteps` (batch,)."""
    if (key := (schedule, timesteps.device)) not in _COEFFICIENT_CACHE:
        alpha_bar = compute_alpha_bar(schedule)
        _COEFFICIENT_CACHE[key] = torch.stack([alpha_bar, 1 - alpha_bar]).sqrt().float().to(timesteps.device)
    return NoiseLevel(timesteps, *_COEFFICIENT_CACHE[key][:, timesteps].view(2, -1, 1, 1, 1, 1))


def get_noise_input(level: NoiseLevel, settings: DiffusionSettings) -> Tensor:
    """Return the values (batch,) that condition a network on `level`: the timestep or the signal coefficient."""
    return level.timestep if settings.told == "step" else level.signal.flatten()


def sample_stratified_timesteps(count: int, device: torch.device) -> Tensor:
    """Sample one timestep from each of `count` equal ranges: the uniform distribution's loss, with less variance."""
    sort_keys, offsets = torch.rand(2, count, device=device)
    return ((sort_keys.argsort() + offsets) * (TIMESTEP_COUNT / count)).long().clamp(max=TIMESTEP_COUNT - 1)


def sample_diffusion_inputs(clean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `(clean, timesteps, noise)`, the last arguments of `compute_denoising_loss`."""
    return clean, sample_stratified_timesteps(len(clean), clean.device), torch.randn_like(clean)


def compute_denoising_loss(
    denoiser: Denoiser,
    settings: DiffusionSettings,
    clean: Tensor,
    timesteps: Tensor,
    noise: Tensor,
    undershoot_scales: Tensor | None = None,
) -> Tensor:
    """Return the loss of Diffusion-SDF, Eq. 5, for the target `settings.predict` and the norm `settings.loss`.

    `undershoot_scales` multiplies the error wherever the prediction is below the target.
    """
    level = get_noise_level(settings.schedule, timesteps)
    target = clean if settings.predict == "clean" else noise
    if settings.predict == "velocity":  # Salimans and Ho 2022, section 4
        target = level.signal * noise - level.sigma * clean
    error = denoiser(level.add_noise(clean, noise), get_noise_input(level, settings)) - target
    if undershoot_scales is not None:
        error = torch.where(error < 0, undershoot_scales * error, error)
    if settings.loss == "rms":
        # The per-sample root gives the small errors at low noise as much gradient as the large ones at high noise.
        return error.flatten(1).square().mean(1).sqrt().mean()
    if settings.loss == "balanced":
        # The same effect from the noise level alone. `rms` also down-weights rare shapes, whose errors are large.
        return ((1 + LOW_NOISE_WEIGHT * level.signal) * error.square()).mean()
    return error.square().mean() if settings.loss == "l2" else error.abs().mean()


def convert_to_clean_estimate(
    prediction: Tensor, noisy: Tensor, level: NoiseLevel, settings: DiffusionSettings
) -> Tensor:
    """Return the clean sample that `prediction` implies, for any value of `settings.predict`."""
    if settings.predict == "velocity":
        return level.signal * noisy - level.sigma * prediction
    return prediction if settings.predict == "clean" else level.solve_for_clean(noisy, prediction)
