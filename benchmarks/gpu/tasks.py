"""The list of checks and timings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu import checks, timings
from benchmarks.gpu.runner import Task
from benchmarks.gpu.workloads import Mode, Workload
from shapewright.config.choices import MATCHING_SCHEDULES, Distance
from shapewright.config.presets import load_preset
from shapewright.diffusion.samplers import SAMPLERS
from shapewright.generation.sampling import SAMPLING_BATCH_SIZE
from shapewright.pipeline.trained_models import TrainedModel, list_trained_models
from shapewright.runtime.devices import select_compute_dtype, should_use_cuda_graphs

PRESET_DIRECTORY = Path(__file__).parents[2] / "presets"
PAPER_MODELS = {
    "paper-text": [TrainedModel("autoencoder"), TrainedModel("text")],
    "paper-cascade": [TrainedModel("voxel"), TrainedModel("superres", "64")],
}
PAPER_BATCH_SIZE = 8

NamedTasks = Iterator[tuple[str, Task]]


def list_compact_workloads(preset: str, store_path: Path) -> list[Workload]:
    """Return one workload for each objective, with both completion modes."""
    params = load_preset(PRESET_DIRECTORY / f"{preset}.yaml")
    sections = {
        "completion": params.completion.model_copy(update={"modes": ("voxels", "points")}),
        "superres": params.superres.model_copy(update={"resolutions": (64,)}),
    }
    params = params.model_copy(update=sections)
    return [Workload(params, model, store_path) for model in list_trained_models(params)]


def list_compact_checks(workloads: list[Workload], device: torch.device, modes: list[Mode]) -> NamedTasks:
    for workload in workloads:
        for mode in modes:
            yield f"gradients {workload.name}, {mode}", partial(checks.check_gradients, workload, device, mode)
        yield f"trainer {workload.name}", partial(checks.check_trainer, workload, device)
        if should_use_cuda_graphs(device):
            yield f"captured steps {workload.name}", partial(checks.check_captured_steps, workload, device)
        if workload.sampler is not None:
            for method in SAMPLERS if workload.model.kind == "text" else [workload.sampler.method]:
                for mode in modes:
                    check = partial(checks.check_sampling, workload, method, device, mode)
                    yield f"sampling {workload.name}, {method}, {mode}", check
        if workload.model.kind == "text":
            for mode in modes:
                yield f"inpainting, {mode}", partial(checks.check_inpainting, workload, device, mode)
            yield "graph replay", partial(checks.check_graph_replay, workload, device)
    for distance in (Distance.CD, *MATCHING_SCHEDULES):
        yield f"distance {distance}", partial(checks.check_distance, distance, device)
    yield "renderer", partial(checks.check_renderer, device)


def list_timings(workload: Workload, device: torch.device, modes: list[Mode], is_paper: bool) -> NamedTasks:
    if should_use_cuda_graphs(device):
        modes = [modes[0], "eager", *modes[1:]]
    if device.type == "cpu":
        batch_size, step_count, shape_count, repeat_count = checks.BATCH_SIZE, 1, 1, 1
    elif is_paper:
        batch_size, step_count, shape_count, repeat_count = PAPER_BATCH_SIZE, 2, PAPER_BATCH_SIZE, 2
    else:
        batch_size, step_count, shape_count, repeat_count = workload.settings.training.batch, 10, SAMPLING_BATCH_SIZE, 3
    time_training = partial(timings.time_training, workload, device, modes, batch_size, step_count, repeat_count)
    yield f"time training {workload.name}", time_training
    if workload.sampler is not None:
        shape_count = 1 if is_paper and workload.model.kind == "superres" else shape_count  # 27 tiles fill a GPU
        time_sampling = partial(timings.time_sampling, workload, device, modes, shape_count, repeat_count)
        yield f"time sampling {workload.name}", time_sampling


def list_tasks(device: torch.device, store_path: Path, include_paper: bool, include_compiled: bool) -> NamedTasks:
    """Yield the checks, then the timings. A CPU runs the networks of `smoke`, and a GPU those of `quick`."""
    modes: list[Mode] = ["float32"]
    if should_use_cuda_graphs(device) or select_compute_dtype(device) != torch.float32:
        modes.append("default")
    if include_compiled:
        modes.append("compiled")
    workloads = list_compact_workloads("smoke" if device.type == "cpu" else "quick", store_path)
    yield from list_compact_checks(workloads, device, modes)
    for workload in workloads:
        yield from list_timings(workload, device, modes, is_paper=False)
    for preset, models in PAPER_MODELS.items() if include_paper else ():
        for model in models:
            workload = Workload(load_preset(PRESET_DIRECTORY / f"{preset}.yaml"), model, store_path)
            yield f"paper gradients {workload.name}", partial(checks.check_gradients, workload, device, "default")
            yield from ((f"paper {name}", task) for name, task in list_timings(workload, device, modes, is_paper=True))
