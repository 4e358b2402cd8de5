import pytest
import torch

from shapewright.config.training import DiffusionSettings
from shapewright.diffusion.forward_process import (
    compute_alpha_bar,
    compute_denoising_loss,
    convert_to_clean_estimate,
    get_noise_level,
    sample_diffusion_inputs,
    sample_stratified_timesteps,
)


def test_compute_alpha_bar_ends_at_the_values_of_the_papers():
    assert float(compute_alpha_bar("scaled-linear")[-1]) == pytest.approx(0.00466, rel=0.01)
    assert float(compute_alpha_bar("linear")[-1]) == pytest.approx(4.0e-5, rel=0.02)


def test_sample_stratified_timesteps_covers_every_range_once():
    assert sorted((sample_stratified_timesteps(10, torch.device("cpu")) // 100).tolist()) == list(range(10))


@pytest.mark.parametrize("target", ["clean", "noise", "velocity"])
def test_denoising_loss_is_zero_only_for_the_configured_target(target):
    clean = torch.randn(2, 2, 3, 3, 3)

    def predict_velocity(noisy, timesteps):
        level = get_noise_level("linear", timesteps)
        return level.signal * level.solve_for_noise(noisy, clean) - level.sigma * clean

    oracles = {
        "velocity": predict_velocity,
        "clean": lambda noisy, timesteps: clean,
        "noise": lambda noisy, timesteps: get_noise_level("linear", timesteps).solve_for_noise(noisy, clean),
    }
    settings = DiffusionSettings(schedule="linear", predict=target, loss="l1", told="step")
    inputs = sample_diffusion_inputs(clean)
    losses = {name: compute_denoising_loss(oracle, settings, *inputs) for name, oracle in oracles.items()}
    assert [name for name, loss in losses.items() if loss < 1e-3] == [target]
    level = get_noise_level("linear", inputs[1])
    noisy = level.add_noise(clean, inputs[2])
    estimate = convert_to_clean_estimate(oracles[target](noisy, inputs[1]), noisy, level, settings)
    torch.testing.assert_close(estimate, clean, atol=1e-3, rtol=0)


def test_undershoot_scales_multiply_only_the_errors_below_the_target():
    clean, settings = (
        torch.zeros(2, 1, 1, 1, 1),
        DiffusionSettings(schedule="cosine", predict="clean", loss="l1", told="step"),
    )
    prediction, scales = torch.tensor([1.0, -2.0]).view_as(clean), torch.full_like(clean, 4)
    loss = compute_denoising_loss(lambda *_: prediction, settings, *sample_diffusion_inputs(clean), scales)
    assert float(loss) == (1 + 4 * 2) / 2


@pytest.mark.parametrize(("loss", "expected_minimizer"), [("balanced", 0.25), ("l2", 0.25), ("rms", 0.0)])
def test_denoising_loss_is_minimized_by_the_mean_only_if_squared(loss, expected_minimizer):
    torch.manual_seed(0)
    inputs = sample_diffusion_inputs((torch.arange(4000) % 4 == 0).float().view(-1, 1, 1, 1, 1))
    settings = DiffusionSettings(schedule="high-noise", predict="clean", loss=loss, told="step")

    def compute_loss(constant):
        return float(compute_denoising_loss(lambda noisy, _: torch.full_like(noisy, constant), settings, *inputs))

    assert min((0.0, 0.125, 0.25, 0.375), key=compute_loss) == expected_minimizer
