import pytest
import torch

from shapewright.config.training import DiffusionSettings, SamplerSettings
from shapewright.diffusion.samplers import select_noise_levels
from shapewright.generation.inpainting import InpaintingConstraint, sample_repaint

DIFFUSION = DiffusionSettings(schedule="linear", predict="clean", loss="l2", told="step")
SAMPLER = SamplerSettings(method="ddpm", steps=30, spacing="even")
CPU = torch.device("cpu")


def estimate_clean(noisy, level):
    """The exact posterior mean for two standard normal variables with correlation 0.95."""
    covariance = torch.tensor([[1, 0.95], [0.95, 1]])
    signal, sigma = level.signal.item(), level.sigma.item()
    return noisy @ (signal * covariance @ torch.linalg.inv(signal**2 * covariance + sigma**2 * torch.eye(2)))


def test_sample_repaint_keeps_known_values_and_resampling_reduces_the_bias():
    torch.manual_seed(0)

    def sample_noise():
        return torch.randn(2000, 1, 1, 1, 2)

    levels, errors = select_noise_levels(DIFFUSION, SAMPLER, CPU), []
    for resample_count in (0, 4):
        known_values, known_mask = torch.tensor([2.0, 0]), torch.tensor([True, False])
        constraint = InpaintingConstraint(known_values, known_mask, lambda clean: clean, resample_count)
        samples = sample_repaint(estimate_clean, levels, sample_noise, sample_noise(), constraint)
        assert (samples[..., 0] == 2).all()
        errors.append(abs(samples[..., 1].mean() - 2 * 0.95))
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("schedule", ["linear", "high-noise", "higher-noise"])
def test_select_noise_levels_starts_at_more_noise_with_higher_strength(schedule):
    diffusion = DIFFUSION.model_copy(update={"schedule": schedule})
    all_sigmas = [
        [level.sigma.item() for level in select_noise_levels(diffusion, SAMPLER, CPU, strength)]
        for strength in (1e-9, 0.01, 0.3, 0.7, 1)
    ]
    initial_sigmas = [sigmas[0] for sigmas in all_sigmas]
    assert initial_sigmas == sorted(set(initial_sigmas))
    assert all(sigmas == sorted(set(sigmas), reverse=True) for sigmas in all_sigmas)
