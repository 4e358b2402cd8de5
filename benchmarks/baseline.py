"""Time the paper presets' networks with and without this library's optimizations, and a trained project's model.

python -m benchmarks.baseline PROJECT [--steps 50] [--batch 1]

The paper networks have random weights, which take the same time as trained ones. The baseline is eager execution in
float32, except for the cascade on a GPU, which uses float16 as its authors did. With `--steps` below 50, the sampling
time of the paper networks is extrapolated to 50 steps.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import typer

from benchmarks.timing import print_header, print_row, time_function
from shapewright.config.model import TextMetadata, VoxelMetadata
from shapewright.config.networks import DenoiserSpec, VoxelSpec
from shapewright.config.params import Params, read_params
from shapewright.config.presets import load_preset
from shapewright.datasets.stores import read_records
from shapewright.generation.model import load_model
from shapewright.generation.text import TextGenerator, TextRequest
from shapewright.generation.voxel import VoxelGenerator, VoxelRequest
from shapewright.geometry.grid import Tsdf
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.uinu import UinUNet
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.pipeline import paths
from shapewright.pipeline.calibration import CalibrationRun
from shapewright.runtime.devices import select_device
from shapewright.training.trainer import Trainer

PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
PROMPT = "a three-legged stool with a low back"
PAPER_STEP_COUNT = 50


def compare_with_baseline(kind: str, measure_seconds: Callable[[], float]) -> tuple[float, float]:
    """Return `measure_seconds()` with the baseline settings and with the library's defaults.

    On a GPU the second call compiles immediately, as a long run eventually would.
    """
    is_cuda = select_device().type == "cuda"
    precision = "float16" if kind == "voxel" and is_cuda else "float32"
    with patch.dict(os.environ, SHAPEWRIGHT_PRECISION=precision, SHAPEWRIGHT_COMPILE="0"):
        baseline_seconds = measure_seconds()
    with patch.dict(os.environ, {"SHAPEWRIGHT_COMPILE": "1"} if is_cuda else {}):
        return baseline_seconds, measure_seconds()


def time_text_sampling(params: Params, step_count: int, batch_size: int) -> float:
    """Return seconds per shape from prompt tokens to grid. Omitting CLIP and meshing favors the baseline."""
    device, sampler = select_device(), params.sampler.model_copy(update={"steps": step_count})
    metadata = TextMetadata(
        text_encoder=params.text_encoder,
        diffusion=params.text.diffusion,
        sampler=sampler,
        latent_scale=1,
        categories=(),
    )
    spec = DenoiserSpec(network=params.text.network, channels=params.autoencoder.network.channels, text_width=768)
    with device:
        autoencoder, denoiser = Autoencoder(params.autoencoder.network), UinUNet(spec)
    for network in (autoencoder, denoiser):
        network.eval().requires_grad_(False)
    generator = TextGenerator(metadata, params.voxelize, autoencoder, denoiser, device)
    tokens = np.ones((77, 768), np.float16)
    requests = [TextRequest(tokens, (index,)) for index in range(batch_size)]
    latents, sampling_seconds = time_function(lambda: generator.sample_latents(requests, tokens, sampler).cpu(), 1)
    _, decoding_seconds = time_function(partial(generator.decode, latents[0].to(device)), 1)
    return sampling_seconds * PAPER_STEP_COUNT / step_count / batch_size + decoding_seconds


def time_voxel_sampling(params: Params, step_count: int, batch_size: int) -> float:
    """Return seconds per 32³ grid."""
    device, sampler = select_device(), params.voxel_sampler.model_copy(update={"steps": step_count})
    denoiser = VoxelDenoiser(VoxelSpec(network=params.voxel.network, truncation=1, categories={"": 1}))
    metadata = VoxelMetadata(diffusion=params.voxel.diffusion, sampler=sampler)
    generator = VoxelGenerator(metadata, params.voxelize, denoiser.to(device).eval().requires_grad_(False), device)
    requests = [VoxelRequest(None, (index,)) for index in range(batch_size)]
    _, seconds = time_function(lambda: list(generator.sample_shapes(requests, sampler)), 1)
    return seconds * PAPER_STEP_COUNT / step_count / batch_size


def time_mesh_generation(generate_shapes: Callable[[], list[Tsdf]]) -> float:
    return time_function(lambda: generate_shapes()[0].to_mesh(), 9)[1]


def time_training_step(calibration: CalibrationRun, params: Params, kind: str, batch_size: int) -> float:
    section = getattr(params, kind)
    settings = section.training.model_copy(update={"batch": batch_size, "categories": ()})
    trainer = Trainer(
        calibration.create_objective(kind, "", section.model_copy(update={"training": settings})), settings
    )

    def run_step() -> None:
        trainer.train_step()
        trainer.read_losses()

    return time_function(run_step, 9 if trainer.objective.device.type == "cuda" else 1)[1]


def main(project: Path, steps: int = PAPER_STEP_COUNT, batch: int = 1) -> None:
    model = load_model(project / paths.MODEL)
    text_params, cascade_params = (load_preset(PRESET_DIRECTORY / f"paper-{name}.yaml") for name in ("text", "cascade"))
    print_header("One shape", "Baseline, s", "Optimized, s", "Speedup", "Compact network, s", "Speedup")
    for label, kind, time_sampling, params, generate_shapes in (
        ("a prompt to 64³", "text", time_text_sampling, text_params, partial(model.generate, PROMPT)),
        ("a category to 32³", "voxel", time_voxel_sampling, cascade_params, partial(model.generate, resolution=32)),
    ):
        compact = time_mesh_generation(generate_shapes)
        for batch_size in sorted({1, batch}):
            baseline, optimized = compare_with_baseline(kind, partial(time_sampling, params, steps, batch_size))
            row_label = f"{label}, batch size {batch_size}"
            print_row(row_label, baseline, optimized, baseline / optimized, compact, baseline / compact)
    print_header(f"Training step, batch size {batch}", "Baseline, s", "Optimized, s", "Speedup")
    with tempfile.TemporaryDirectory() as scratch_directory, chdir(project):
        project_params = read_params(paths.PARAMS).model_copy(update={"text_encoder": text_params.text_encoder})
        calibration = CalibrationRun(project_params, read_records(paths.SHAPES), Path(scratch_directory))
        for kind, params in (("autoencoder", text_params), ("text", text_params), ("voxel", cascade_params)):
            measure_seconds = partial(time_training_step, calibration, params, kind, batch)
            baseline, optimized = compare_with_baseline(kind, measure_seconds)
            print_row(kind, baseline, optimized, baseline / optimized)
    if torch.cuda.is_available():
        print(f"\nPeak GPU memory: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    typer.run(main)
