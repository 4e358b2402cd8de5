import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

from shapewright.config.training import DiffusionSettings, SamplerSettings
from shapewright.diffusion.forward_process import compute_alpha_bar, get_noise_level
from shapewright.diffusion.samplers import sample_from_noise, select_sampling_timesteps

CPU = torch.device("cpu")
SHAPE = (2, 2, 3, 3, 3)
DIFFUSERS_SCHEDULES = {
    "scaled-linear": {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
    "linear": {"beta_schedule": "linear", "beta_start": 1e-4, "beta_end": 0.02},
}
DIFFUSERS_SCHEDULERS = {
    "ddim": (DDIMScheduler, {"clip_sample": False}),
    "ddpm": (DDPMScheduler, {"clip_sample": False}),
    "dpm++": (DPMSolverMultistepScheduler, {}),
}


def predict_nonlinear(noisy, timesteps):
    return torch.tanh(noisy.roll(1, -1) + noisy) * (0.3 + timesteps.view(-1, 1, 1, 1, 1) / 1500)


def run_sampler(denoiser, method, schedule, target, step_count, shape=SHAPE):
    generator = torch.Generator().manual_seed(0)
    diffusion = DiffusionSettings(schedule=schedule, predict=target, loss="l2", told="step")
    sampler = SamplerSettings(method=method, steps=step_count, spacing="even")
    return sample_from_noise(denoiser, lambda: torch.randn(shape, generator=generator), diffusion, sampler, CPU)


@pytest.mark.parametrize("method", DIFFUSERS_SCHEDULERS)
@pytest.mark.parametrize("schedule", DIFFUSERS_SCHEDULES)
@pytest.mark.parametrize(("target", "prediction_type"), [("clean", "sample"), ("noise", "epsilon")])
def test_sample_from_noise_matches_diffusers(method, schedule, target, prediction_type):
    scheduler_class, options = DIFFUSERS_SCHEDULERS[method]
    scheduler = scheduler_class(
        prediction_type=prediction_type, timestep_spacing="trailing", **DIFFUSERS_SCHEDULES[schedule], **options
    )
    scheduler.set_timesteps(20)
    generator = torch.Generator().manual_seed(0)
    expected = torch.randn(SHAPE, generator=generator)
    for timestep in scheduler.timesteps:
        prediction = predict_nonlinear(expected, timestep.expand(2))
        expected = scheduler.step(prediction, timestep, expected, generator=generator).prev_sample
    samples = run_sampler(predict_nonlinear, method, schedule, target, 20)
    torch.testing.assert_close(samples, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize(("method", "step_count"), [("dpm++", 40), ("ddim", 250), ("ddpm", 500)])
def test_sample_from_noise_recovers_a_gaussian_from_its_optimal_denoiser(method, step_count):
    mean, deviation = 1.5, 2.0

    def predict_posterior_mean(noisy, timesteps):
        _, signal, sigma = get_noise_level("high-noise", timesteps)
        return mean + signal * deviation**2 * (noisy - signal * mean) / ((signal * deviation) ** 2 + sigma**2)

    samples = run_sampler(predict_posterior_mean, method, "high-noise", "clean", step_count, shape=(1, 1, 30, 30, 30))
    assert (float(samples.mean()), float(samples.std())) == pytest.approx((mean, deviation), abs=0.06)


def test_sample_from_noise_passes_the_signal_coefficient_if_configured():
    noise_inputs = []

    def record_noise_input(noisy, noise_input):
        noise_inputs.append(float(noise_input[0]))
        return noisy

    diffusion = DiffusionSettings(schedule="linear", predict="clean", loss="l2", told="signal")
    sampler = SamplerSettings(method="ddim", steps=2, spacing="leading")
    sample_from_noise(record_noise_input, lambda: torch.zeros(SHAPE), diffusion, sampler, CPU)
    assert noise_inputs == pytest.approx(compute_alpha_bar("linear")[[501, 1]].sqrt().tolist())


def test_select_sampling_timesteps_matches_the_papers():
    timesteps = select_sampling_timesteps(50, "sqrt")
    assert (timesteps[:3], timesteps[-3:], len(timesteps)) == ([999, 988, 978], [202, 143, 1], 50)
    assert select_sampling_timesteps(50, "leading") == list(range(981, 0, -20))


@pytest.mark.parametrize("spacing", ["even", "sqrt"])
@pytest.mark.parametrize("count", [1, 2, 7, 999, 1000])
def test_select_sampling_timesteps_decreases_strictly_from_the_last_timestep(spacing, count):
    timesteps = select_sampling_timesteps(count, spacing)
    assert timesteps[0] == 999
    assert timesteps[-1] >= 0
    assert timesteps == sorted(set(timesteps), reverse=True)
