"""Comparisons of the code paths of a device with float32 on the CPU. Each returns an error and its tolerance."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from trimesh.creation import torus

from benchmarks.gpu.runner import Comparison
from benchmarks.gpu.workloads import Mode, Workload, list_seeds, perturb_weights, use_mode
from shapewright.config.choices import Distance
from shapewright.diffusion.samplers import create_clean_estimator, select_noise_levels
from shapewright.generation.inpainting import InpaintingConstraint, sample_repaint
from shapewright.generation.sampling import create_noise_sampler
from shapewright.geometry.render import render
from shapewright.geometry.render_tensors import render_views
from shapewright.metrics.distances import create_cpu_backend, create_torch_backend
from shapewright.networks.acceleration import (
    MAX_GRAPH_COUNT,
    AcceleratedDenoiser,
    compile_function,
    forbid_synchronization,
)
from shapewright.networks.blocks import TokenBatch
from shapewright.runtime.devices import create_autocast, select_compute_dtype, should_compile, should_use_cuda_graphs
from shapewright.training.objective import CPU
from shapewright.training.trainer import Trainer

BATCH_SIZE = 3  # the smallest at which the placer's batch has both clouds and meshes
SAMPLE_COUNT = 2
SAMPLING_STEP_COUNT = 4  # enough for a capture and several replays
TRAINING_STEP_COUNT = 3
# Relative L2 errors. Rounding flips the sign of some L1 gradients, and the optimizers amplify small gradients.
FLOAT32_TOLERANCE = 0.005
HALF_PRECISION_TOLERANCE = 0.1
WEIGHT_UPDATE_TOLERANCE = 0.1
GRAPH_TOLERANCE = 0.001
DISTANCE_TOLERANCE = 1e-4
RENDER_TOLERANCE = 0.001  # the fraction of color values that differ by more than 1


def compute_relative_error(actual: Tensor | np.ndarray, expected: Tensor | np.ndarray) -> float:
    """Return the L2 error relative to the variation of `expected`. It is not finite if `expected` is constant."""
    actual, expected = (torch.as_tensor(values).cpu().double() for values in (actual, expected))
    return float((actual - expected).norm() / (expected - expected.mean()).norm())


@contextmanager
def use_exact_mode(mode: Mode) -> Iterator[None]:
    """Like `use_mode`, but without TF32, which cuDNN otherwise uses for float32 convolutions."""
    with use_mode(mode), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def select_tolerance(device: torch.device) -> float:
    return FLOAT32_TOLERANCE if select_compute_dtype(device) == torch.float32 else HALF_PRECISION_TOLERANCE


def check_gradients(workload: Workload, device: torch.device, mode: Mode) -> Comparison:
    """Compare the loss and the gradients for a batch that is sampled on `device`."""
    torch.manual_seed(0)
    batch = workload.create_objective(device, batch=BATCH_SIZE)[0].sample_batch()
    network = workload.create_network(CPU)

    def compute_loss_and_gradients(target: torch.device) -> tuple[float, Tensor]:
        compute_loss = workload.create_objective(target)[0].compute_loss
        if should_compile(target, False):
            compute_loss = compile_function(compute_loss)
        with create_autocast(target):
            loss = compute_loss(network.to(target), *(tensor.to(target) for tensor in batch))
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        return loss.item(), torch.cat([gradient.flatten() for gradient in gradients])

    with use_exact_mode("float32"):
        expected_loss, expected_gradients = compute_loss_and_gradients(CPU)
    with use_exact_mode(mode):
        loss, gradients = compute_loss_and_gradients(device)
        errors = [abs(loss / expected_loss - 1), compute_relative_error(gradients, expected_gradients)]
        return Comparison(float(np.max(errors)), select_tolerance(device))


def flatten_ema_weights(trainer: Trainer[Any]) -> Tensor:
    return torch.cat([parameter.flatten().cpu() for parameter in trainer.ema_network.parameters()])


def check_captured_steps(workload: Workload, device: torch.device) -> Comparison:
    """Compare the EMA weights after a few captured and eager steps. The later steps must not wait for the device."""

    def compute_update(mode: Mode) -> Tensor:
        with use_mode(mode):
            trainer = Trainer(*workload.create_objective(device, batch=BATCH_SIZE, steps=100), perturb_weights)
            initial_weights = flatten_ema_weights(trainer)
            trainer.train_step()
            with forbid_synchronization():
                for _ in range(TRAINING_STEP_COUNT - 1):
                    trainer.train_step()
            return flatten_ema_weights(trainer) - initial_weights

    error = compute_relative_error(compute_update("default"), compute_update("eager"))
    return Comparison(error, WEIGHT_UPDATE_TOLERANCE)


def check_trainer(workload: Workload, device: torch.device) -> Comparison:
    """Compare the EMA weights after a few steps on one batch and a checkpoint round trip. Then validate on `device`."""
    torch.manual_seed(0)
    batch = workload.create_objective(CPU, batch=BATCH_SIZE)[0].sample_batch()

    def create_trainer(target: torch.device) -> Trainer[Any]:
        return Trainer(*workload.create_objective(target, batch=BATCH_SIZE, steps=100), perturb_weights)

    def run_steps(trainer: Trainer[Any]) -> None:
        trainer.network.eval()  # dropout masks differ between devices
        device_batch = tuple(tensor.to(trainer.objective.device) for tensor in batch)
        with patch.object(trainer, "batch_phase", lambda: device_batch):
            for _ in range(TRAINING_STEP_COUNT):
                trainer.train_step()

    with use_exact_mode("float32"), tempfile.TemporaryDirectory() as directory:
        reference, trainer, restored = map(create_trainer, (CPU, device, device))
        initial_weights = flatten_ema_weights(reference)
        run_steps(reference)
        run_steps(trainer)
        trainer.save_checkpoint(Path(directory) / "checkpoint")
        restored.restore_checkpoint(Path(directory) / "checkpoint")
    restored.run_validation()  # raises if the validation loss is not finite
    if not all(tsdf.isfinite().all() for _, tsdf in restored.generate_previews()):
        raise ValueError("generate_previews returned values that are not finite")
    update, expected_update = (flatten_ema_weights(source) - initial_weights for source in (restored, reference))
    return Comparison(compute_relative_error(update, expected_update), WEIGHT_UPDATE_TOLERANCE)


def check_sampling(workload: Workload, method: str, device: torch.device, mode: Mode) -> Comparison:
    """Compare the grids that the model's generator samples with `method`."""
    assert workload.sampler is not None
    sampler = workload.sampler.model_copy(update={"method": method, "steps": SAMPLING_STEP_COUNT})
    with use_exact_mode("float32"):
        expected = workload.create_shape_sampler(CPU, sampler)(SAMPLE_COUNT)
    with use_exact_mode(mode):
        grids = workload.create_shape_sampler(device, sampler)(SAMPLE_COUNT)
        return Comparison(compute_relative_error(grids, expected), select_tolerance(device))


@torch.no_grad()
def check_inpainting(workload: Workload, device: torch.device, mode: Mode) -> Comparison:
    """Compare the latents that RePaint samples from the text model when half of them are known."""
    diffusion = workload.settings.diffusion
    sampler = workload.params.rework.model_copy(update={"steps": SAMPLING_STEP_COUNT})

    def sample_latents(target: torch.device) -> Tensor:
        generator = workload.create_text_generator(target)
        requests, empty_tokens = workload.create_text_requests(generator, SAMPLE_COUNT)
        estimate_clean = create_clean_estimator(generator.bind_prompts(requests, empty_tokens, 1.5), diffusion)
        sample_noise = generator.create_latent_noise_sampler(requests)
        known_values = sample_noise()
        constraint = InpaintingConstraint(known_values, known_values > 0, torch.tanh, resample_count=1)
        levels = select_noise_levels(diffusion, sampler, target)
        with create_autocast(target):
            return sample_repaint(estimate_clean, levels, sample_noise, sample_noise(), constraint)

    with use_exact_mode("float32"):
        expected = sample_latents(CPU)
    with use_exact_mode(mode):
        return Comparison(compute_relative_error(sample_latents(device), expected), select_tolerance(device))


@torch.no_grad()
def check_graph_replay(workload: Workload, device: torch.device) -> Comparison:
    """Compare replayed predictions of the text model with direct calls, for more shapes than there are graphs."""
    network = workload.create_network(device)
    accelerated = AcceleratedDenoiser(network)
    graph_function, predictions, expected = accelerated.graph_function, [], []
    for batch_size in [*range(1, MAX_GRAPH_COUNT + 2), 1]:  # the last one was evicted, and is captured again
        sample_latents = create_noise_sampler(list_seeds(batch_size), (network.spec.channels, 8, 8, 8), device)
        sample_tokens = create_noise_sampler(list_seeds(batch_size), (16, network.spec.text_width), device)
        for timestep in (900, 100):  # a capture, then a replay with new inputs
            noisy, tokens = sample_latents(), sample_tokens()
            timesteps, condition = (
                torch.full((batch_size,), timestep).to(device),
                TokenBatch(tokens, tokens[..., 0] < 1),
            )
            with create_autocast(device):
                predictions.append(accelerated.bind_condition(condition)(noisy, timesteps))
                expected.append(graph_function.function(noisy, timesteps, condition))
    graph_count = len(graph_function.graphs)
    if should_use_cuda_graphs(device) and graph_count != MAX_GRAPH_COUNT:
        raise ValueError(f"expected {MAX_GRAPH_COUNT} captured graphs, got {graph_count}")
    return Comparison(compute_relative_error(torch.cat(predictions), torch.cat(expected)), GRAPH_TOLERANCE)


def check_distance(distance: Distance, device: torch.device) -> Comparison:
    """Compare the tensor backend of `distance` (for Chamfer on CUDA, the Triton kernel) with the numba backend."""
    # The Chamfer sizes are not multiples of the Triton kernel's block sizes.
    point_counts = (600, 301) if distance is Distance.CD else (128, 128)
    rng = np.random.default_rng(0)
    first, second = (rng.uniform(-0.5, 0.5, (3, count, 3)).astype(np.float32) for count in point_counts)
    rows, columns = np.divmod(np.arange(9), 3)
    values, expected = (
        backend.compute_pairs(backend.prepare_clouds(first), backend.prepare_clouds(second), rows, columns)
        for backend in (
            create_torch_backend(distance, *point_counts, device),
            create_cpu_backend(distance, *point_counts),
        )
    )
    return Comparison(float(np.abs(values / expected - 1).max()), DISTANCE_TOLERANCE)


def check_renderer(device: torch.device) -> Comparison:
    """Compare the tensor renderer with the numba rasterizer."""
    mesh, size, azimuths, elevation = torus(1, 0.4), 128, (10, 70, 200), 25
    images = np.array(render_views(mesh, size, azimuths, elevation, device), int)
    expected = np.array([render(mesh, size, azimuth, elevation) for azimuth in azimuths])
    return Comparison(float((np.abs(images - expected) > 1).mean()), RENDER_TOLERANCE)
