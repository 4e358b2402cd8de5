"""Timings of training steps and of sampling. Each returns its line of output."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from benchmarks.gpu.workloads import Mode, Workload, use_mode
from benchmarks.timing import time_function
from shapewright.training.trainer import CAPTURE_THRESHOLD_STEPS, Trainer

# Long samplers are shortened, which also keeps the default mode below the work at which it starts to compile.
MAX_SAMPLING_STEP_COUNT = 12


def time_modes(
    create_function: Callable[[], Callable[[], object]], modes: Sequence[Mode], repeat_count: int
) -> dict[Mode, float]:
    """Return the median seconds per call in each mode. The function must wait for the device before it returns."""
    seconds = {}
    for mode in modes:
        with use_mode(mode):
            seconds[mode] = time_function(create_function(), repeat_count)[1]
    return seconds


def time_training(
    workload: Workload, device: torch.device, modes: Sequence[Mode], batch_size: int, step_count: int, repeat_count: int
) -> str:
    """Time runs of `step_count` training steps, including batch sampling, the optimizer and the EMA."""

    def run_steps(trainer: Trainer) -> None:
        for _ in range(step_count):
            trainer.train_step()
        trainer.read_losses()

    def create_function() -> Callable[[], None]:
        total_step_count = max(step_count * (repeat_count + 1), CAPTURE_THRESHOLD_STEPS)
        return partial(run_steps, Trainer(*workload.create_objective(device, batch=batch_size, steps=total_step_count)))

    seconds = time_modes(create_function, modes, repeat_count)
    values = ", ".join(f"{mode} {1000 * value / step_count:.1f}" for mode, value in seconds.items())
    return f"ms per step of {batch_size} samples: {values}"


def time_sampling(
    workload: Workload, device: torch.device, modes: Sequence[Mode], shape_count: int, repeat_count: int
) -> str:
    """Time sampling from the condition to grids in host memory, without CLIP, postprocessing or meshing."""
    assert workload.sampler is not None
    sampler = workload.sampler.model_copy(update={"steps": min(workload.sampler.steps, MAX_SAMPLING_STEP_COUNT)})
    seconds = time_modes(
        lambda: partial(workload.create_shape_sampler(device, sampler), shape_count), modes, repeat_count
    )
    values = ", ".join(f"{mode} {shape_count / value:.1f}" for mode, value in seconds.items())
    return f"samples per second, {shape_count} per call in {sampler.steps} steps: {values}"
