"""Estimate the time and the disk space of a pipeline run, from timings measured on this machine."""

from __future__ import annotations

import json
import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from shapewright.config.networks import LATENT_RESOLUTION
from shapewright.config.params import Params, find_prompt_run
from shapewright.pipeline import paths
from shapewright.pipeline.trained_models import TrainedModel, list_trained_models
from shapewright.runtime.cache import compute_digest, write_atomically
from shapewright.runtime.resources import get_worker_count

if TYPE_CHECKING:
    from shapewright.pipeline.calibration import CalibrationRun

# Costs that the calibration run does not measure. These are from the quick preset on two cores.
STAGE_STARTUP_SECONDS = 5
SECONDS_PER_CAPTION = 0.01
STEPS_PER_VALIDATION = 10  # a validation takes about as long as this many training steps
SCORING_SECONDS_PER_TRAINING_SHAPE = 0.02
SCORING_SECONDS_PER_SAMPLE = 0.25
SCORING_SECONDS_PER_COMPLETION = 5
SCORING_SECONDS_PER_SURFACE = 2.5
SECONDS_PER_REFINER_SHAPE = 0.6

DATA_STAGE_COUNT = 5
EVALUATION_STAGE_COUNT = 8
ABLATION_VARIANT_COUNT = 4
EXTRA_SAMPLES_PER_REPEATED_PROMPT = 9
PATCHES_PER_64_GRID = 8
BYTES_PER_CLOUD_POINT = 48  # `copies` stores 4 times as many points, of 12 bytes each


class VoxelizationCost(NamedTuple):
    """Per shape: at 32³ and 64³ together, and the additional cost of 128³."""

    seconds: float
    bytes: float
    fine_seconds: float
    fine_bytes: float


class TrainingCost(NamedTuple):
    seconds: float  # of one step
    bytes: float  # of the weights


class Costs(NamedTuple):
    voxelization: VoxelizationCost
    training: dict[TrainedModel, TrainingCost]


def load_or_measure(key: str, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    """Return the cached measurement for `key` on this host and device, calling `measure` if there is none."""
    path = paths.CACHE / "timings" / compute_digest(platform.node(), os.environ.get("SHAPEWRIGHT_DEVICE", ""), key)
    if not path.exists():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(measure()), encoding="utf-8")
    return json.loads(path.read_bytes())


def measure_costs(params: Params, shapes: pd.DataFrame, scratch_directory: Path) -> Costs:
    """Each measurement is cached separately, so that a change of params repeats only those that it affects."""

    @cache
    def get_calibration_run() -> CalibrationRun:
        from shapewright.pipeline.calibration import CalibrationRun  # imports torch, so only on a cache miss

        print("Timing a few shapes and training steps on this machine.", flush=True)
        return CalibrationRun(params, shapes, scratch_directory)

    def measure_training_cost(model: TrainedModel) -> TrainingCost:
        settings = model.get_settings(params)
        architecture = settings.model_dump(exclude={"training", "runs"})
        key = f"{model.kind} {model.item} {architecture} {settings.training.batch} {settings.training.optimizer}"
        if model.kind == "text":  # its input sizes come from other sections
            key += f" {params.text_encoder.padded} {params.autoencoder.network.channels}"
        if model.kind == "prior":
            key += f" {params.text.enabled} {params.voxel.network}"
        return TrainingCost(**load_or_measure(key, lambda: get_calibration_run().measure_training_step(model)))

    voxelization_key = f"{params.voxelize} {shapes['mesh'][0]}"
    voxelization = load_or_measure(voxelization_key, lambda: get_calibration_run().measure_voxelization())
    training = {model: measure_training_cost(model) for model in list_trained_models(params)}
    return Costs(VoxelizationCost(**voxelization), training)


def estimate_evaluation_seconds(params: Params, shapes: pd.DataFrame, costs: Costs) -> float:
    """Return the time of sampling and scoring, without stage startup."""

    def estimate_forward_seconds(kind: str, item: str = "") -> float:
        """Per sample, taking a forward pass as a third of a training step. It is 0 for a disabled model."""
        model = TrainedModel(kind, item)
        if model not in costs.training:
            return 0
        return costs.training[model].seconds / (3 * model.get_settings(params).training.batch)

    evaluation_count, training_count = ((shapes["split"] == split).sum() for split in (params.sample.split, "train"))
    seconds = training_count * SCORING_SECONDS_PER_TRAINING_SHAPE
    upsampling_steps = PATCHES_PER_64_GRID * params.superres_sampler.steps
    upsampling_seconds = upsampling_steps * estimate_forward_seconds("superres", "64")

    def estimate_cascade_seconds(name: str) -> float:
        return params.voxel_sampler.steps * estimate_forward_seconds("voxel", name) + upsampling_seconds

    has_latent_model = TrainedModel("text") in costs.training
    if params.text.enabled:
        prompt_count = min(evaluation_count, params.sample.shapes)
        repeated_count = EXTRA_SAMPLES_PER_REPEATED_PROMPT * min(prompt_count, params.sample.repeated_prompts)
        denoising_seconds = 2 * params.sampler.steps * estimate_forward_seconds("text")  # guidance doubles the batch
        latent_seconds, run = denoising_seconds + estimate_forward_seconds("autoencoder"), find_prompt_run(params)
        prompt_seconds = (estimate_cascade_seconds(run) if run else latent_seconds) + SCORING_SECONDS_PER_SAMPLE
        if has_latent_model and params.ablate.enabled:
            prompt_seconds += ABLATION_VARIANT_COUNT * (latent_seconds + SCORING_SECONDS_PER_SAMPLE)
        seconds += (prompt_count + repeated_count) * params.sample.seed_count * prompt_seconds
    for name in params.voxel.runs:
        sample_count = min(evaluation_count, params.sample_cascade.shapes) * len(params.sample_cascade.seeds)
        seconds += sample_count * (estimate_cascade_seconds(name) + SCORING_SECONDS_PER_SAMPLE)
    seconds += min(evaluation_count, params.evaluate.surface_shapes) * SCORING_SECONDS_PER_SURFACE
    completion_model_count = has_latent_model + len(params.completion.modes)
    completion_count = min(evaluation_count, params.evaluate.completion_shapes) * completion_model_count
    return seconds + completion_count * SCORING_SECONDS_PER_COMPLETION


def estimate_seconds(params: Params, shapes: pd.DataFrame, caption_count: int, costs: Costs) -> dict[str, float]:
    """Return the time of each phase of a run from scratch on one device, by the phase's display name."""
    fine_count = min(len(shapes), params.voxelize.shapes_at_128)
    serial_seconds = len(shapes) * costs.voxelization.seconds + fine_count * costs.voxelization.fine_seconds
    data_seconds = serial_seconds / max(get_worker_count(), 1) + caption_count * SECONDS_PER_CAPTION
    seconds = {"data": data_seconds + DATA_STAGE_COUNT * STAGE_STARTUP_SECONDS}
    for model, cost in costs.training.items():
        training = model.get_settings(params).training
        step_count = training.steps + STEPS_PER_VALIDATION * training.validations
        seconds[" ".join(model).strip()] = step_count * cost.seconds + STAGE_STARTUP_SECONDS
    if "refiner" in seconds:
        seconds["refiner"] += min(len(shapes), params.refiner.shapes) * SECONDS_PER_REFINER_SHAPE
    if TrainedModel("text") in costs.training and params.ablate.enabled:
        step_count = ABLATION_VARIANT_COUNT * params.ablate.steps
        seconds["ablation"] = step_count * costs.training[TrainedModel("text")].seconds
    evaluation_seconds = estimate_evaluation_seconds(params, shapes, costs)
    return seconds | {"sampling and evaluation": evaluation_seconds + EVALUATION_STAGE_COUNT * STAGE_STARTUP_SECONDS}


def estimate_disk_bytes(params: Params, shapes: pd.DataFrame, caption_count: int, costs: Costs) -> float:
    """Return the peak disk usage. DVC's cache holds a copy of each output, and the local cache one of each grid."""
    fine_count = min(len(shapes), params.voxelize.shapes_at_128)
    grid_bytes = len(shapes) * costs.voxelization.bytes + fine_count * costs.voxelization.fine_bytes
    # Two orientations and two posterior parameters, in float16 that zstd compresses to one byte.
    bytes_per_latent = 2 * 2 * params.autoencoder.network.channels * LATENT_RESOLUTION**3
    latent_bytes = len(shapes) * bytes_per_latent if TrainedModel("text") in costs.training else 0
    embedding_bytes = caption_count * (77 * 768 if params.text_encoder.padded else 16 * 512) * 2
    cloud_bytes = len(shapes) * params.evaluate.sets.points * BYTES_PER_CLOUD_POINT
    weight_bytes = [cost.bytes for cost in costs.training.values()]
    # A checkpoint has five copies of the weights, and the previous one remains while the next is written.
    checkpoint_bytes = 2 * 5 * max(weight_bytes)
    return 3 * (grid_bytes + sum(weight_bytes)) + 2 * (latent_bytes + embedding_bytes) + cloud_bytes + checkpoint_bytes


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which there are at least 2."""
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"


def format_cost_estimate(params: Params, shapes: pd.DataFrame, captions: pd.DataFrame) -> str:
    """Measure any missing timings, and describe the time and the disk space that a run from scratch needs."""
    caption_count = captions["caption"].nunique() if params.text.enabled else 0
    with tempfile.TemporaryDirectory() as scratch_directory:
        costs = measure_costs(params, shapes, Path(scratch_directory))
    seconds = estimate_seconds(params, shapes, caption_count, costs)
    phases = sorted(seconds, key=seconds.__getitem__, reverse=True)
    breakdown = ", ".join(f"{phase} {format_duration(seconds[phase])}" for phase in phases)
    required_gigabytes = max(estimate_disk_bytes(params, shapes, caption_count, costs) / 1e9, 0.1)
    return (
        f"From scratch on one device, the run takes about {format_duration(sum(seconds.values()))}: {breakdown}.\n"
        f"It needs about {required_gigabytes:.1f} GB of disk, and {shutil.disk_usage('.').free / 1e9:.1f} GB are free."
    )
