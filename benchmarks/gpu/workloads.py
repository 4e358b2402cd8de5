"""The models that the GPU benchmark runs: a preset's networks with random weights, on synthetic shapes."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from torch import nn

from shapewright.config.model import PriorMetadata, SuperresMetadata, TextMetadata, VoxelMetadata
from shapewright.config.params import Params
from shapewright.config.training import SamplerSettings
from shapewright.datasets.shapes import ShapeStore, quantize_distances
from shapewright.generation.cascade import CompletionGenerator, Upsampler
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.text import TextGenerator, TextRequest
from shapewright.generation.voxel import VoxelGenerator, VoxelRequest
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks import acceleration
from shapewright.pipeline.calibration import SHAPE_COUNT, CalibrationRun
from shapewright.pipeline.trained_models import TrainedModel
from shapewright.training.objective import CPU, Objective

STORE_TRUNCATION = 6.4  # cells; the largest that a preset reads
PERTURBATION_SCALE = 0.3  # relative to a variance-preserving initialization

Mode = Literal["float32", "eager", "default", "compiled"]
MODE_ENVIRONMENTS: dict[Mode, dict[str, str]] = {
    "float32": {"SHAPEWRIGHT_PRECISION": "float32", "SHAPEWRIGHT_COMPILE": "0"},  # eager, without CUDA graphs
    "eager": {"SHAPEWRIGHT_COMPILE": "0"},
    "default": {},
    "compiled": {"SHAPEWRIGHT_COMPILE": "1"},
}
ShapeSampler = Callable[[int], np.ndarray]  # shape count -> signed distances (count, n, n, n), or descriptors


@contextmanager
def use_mode(mode: Mode) -> Iterator[None]:
    """Select `mode`, and make a fallback to eager execution an error."""

    def raise_error(method: str, function: object, error: Exception) -> None:
        raise RuntimeError(f"{method} failed for {function}: {error}") from error

    with patch.dict(os.environ, MODE_ENVIRONMENTS[mode]), patch.object(acceleration, "log_fallback", raise_error):
        yield


def compute_seat_distances(index: int, resolution: int) -> np.ndarray:
    """Return the signed distances, in cells, of a seat with a back. Its proportions depend on `index`."""
    axis = (np.arange(resolution, dtype=np.float32) + 0.5) * (2 / resolution) - 1
    points = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    half_width, half_depth = np.random.default_rng(index).uniform(0.3, 0.7, 2)
    seat = np.abs(points - (0, -0.2, 0)) - (half_width, 0.15, half_depth)
    back = np.abs(points - (0, 0, -half_depth)) - (half_width, 0.8, 0.1)
    return (np.minimum(seat.max(-1), back.max(-1)) * (resolution / 2)).astype(np.float32)


def write_synthetic_store(path: Path) -> None:
    """Write a shape store at 32³ and 64³, with two splits and two categories."""
    resolutions, rows = (32, 64), np.arange(SHAPE_COUNT)
    store = ShapeStore.create(path, GridSettings(truncation=STORE_TRUNCATION), dict.fromkeys(resolutions, SHAPE_COUNT))
    for resolution in resolutions:
        distances = np.stack([compute_seat_distances(row, resolution) for row in range(SHAPE_COUNT)])
        store.get_array(resolution)[:] = quantize_distances(distances / STORE_TRUNCATION)
    splits, categories = np.where(rows < SHAPE_COUNT - 2, "train", "val"), np.where(rows % 2, "a", "b")
    store.write_table(pd.DataFrame({"id": rows.astype(str), "split": splits, "category": categories}))


class SyntheticCalibrationRun(CalibrationRun):
    """Creates the pipeline's objectives on an existing store and a chosen device."""

    def __init__(self, params: Params, store_path: Path, device: torch.device) -> None:
        self.params, self.store_path, self.chosen_device = params, store_path, device

    @cached_property
    def store(self) -> ShapeStore:
        return ShapeStore.open(self.store_path)

    @property
    def device(self) -> torch.device:
        return self.chosen_device


def perturb_weights(network: nn.Module) -> None:
    """Add noise to the weight matrices, because a zero-initialized layer hides errors in the layers that feed it."""
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim > 1:
                parameter.add_(torch.randn_like(parameter), alpha=PERTURBATION_SCALE * parameter[0].numel() ** -0.5)


def stack_values(shapes: Iterable[Tsdf]) -> np.ndarray:
    return np.stack([shape.values for shape in shapes])


@dataclass(frozen=True)
class Workload:
    """One trained model of a preset."""

    params: Params
    model: TrainedModel
    store_path: Path

    @property
    def name(self) -> str:
        return " ".join(self.model).strip()

    @property
    def settings(self) -> Any:
        return self.model.get_settings(self.params)

    @property
    def sampler(self) -> SamplerSettings | None:
        """The preset's sampler for this model, or None if it is not a diffusion model."""
        key = "sampler" if self.model.kind == "text" else f"{self.model.kind}_sampler"
        return getattr(self.params, key, None)

    def create_objective(self, device: torch.device, **training_overrides: Any) -> tuple[Objective[Any], Any]:
        """Return the objective on `device`, and its training settings."""
        training = self.settings.training.model_copy(update={"categories": (), **training_overrides})
        settings = self.settings.model_copy(update={"training": training})
        calibration = SyntheticCalibrationRun(self.params, self.store_path, device)
        return calibration.create_objective(*self.model, settings), training

    def create_network(self, device: torch.device) -> Any:
        """Return the network in evaluation mode, with the same random weights on every device."""
        torch.manual_seed(0)
        network = self.create_objective(CPU)[0].build_network()
        perturb_weights(network)
        return network.to(device).eval()

    def create_text_generator(self, device: torch.device) -> TextGenerator:
        params, autoencoder = self.params, Workload(self.params, TrainedModel("autoencoder"), self.store_path)
        metadata = TextMetadata(
            text_encoder=params.text_encoder,
            diffusion=params.text.diffusion,
            sampler=params.sampler,
            latent_scale=1,
            categories=(),
        )
        return TextGenerator(
            metadata, params.voxelize, autoencoder.create_network(device), self.create_network(device), device
        )

    def create_text_requests(self, generator: TextGenerator, count: int) -> tuple[list[TextRequest], np.ndarray]:
        """Return `count` requests with random tokens, and the tokens of the empty prompt."""

        def sample_tokens(seed: int, length: int) -> np.ndarray:
            shape = 77 if self.params.text_encoder.padded else length, generator.denoiser.spec.text_width
            return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)

        requests = [TextRequest(sample_tokens(index + 1, 6 + index % 8), (index,)) for index in range(count)]
        return requests, sample_tokens(0, 2)

    def create_descriptor_generator(self, device: torch.device, sampler: Any) -> DescriptorGenerator:
        prior = Workload(self.params, TrainedModel("prior"), self.store_path).create_network(device)
        return DescriptorGenerator(PriorMetadata(diffusion=self.params.prior.diffusion, sampler=sampler), prior, device)

    def create_shape_sampler(self, device: torch.device, sampler: Any) -> ShapeSampler:
        """Return a function that samples from fixed seeds through this model's generator."""
        grid, diffusion = self.params.voxelize, self.settings.diffusion
        distances = compute_seat_distances(0, 32)
        if self.model.kind == "text":
            text = self.create_text_generator(device)
            return lambda count: stack_values(text.sample_shapes(*self.create_text_requests(text, count), sampler))
        if self.model.kind == "prior":
            prior = self.create_descriptor_generator(device, sampler)
            return lambda count: prior.sample_from_categories([None] * count, list_seeds(count)).cpu().numpy()
        network = self.create_network(device)
        if self.model.kind == "superres":
            superres_metadata = SuperresMetadata(resolutions=(64,), diffusion=diffusion, sampler=sampler)
            upsampler = Upsampler(superres_metadata, grid, {64: network}, device)
            coarse = Tsdf(distances.clip(-2, 2) / 16, truncation=2 / 16, offset=0, generated=True)
            return lambda count: stack_values(upsampler.upsample_shapes([coarse] * count, list_seeds(count), 64))
        metadata = VoxelMetadata(diffusion=diffusion, sampler=sampler)
        if self.model.kind == "voxel":
            descriptor_generator = None
            if self.settings.network.has_descriptor:
                descriptor_generator = self.create_descriptor_generator(device, self.params.prior_sampler)
            voxel = VoxelGenerator(metadata, grid, network, device, descriptor_generator)
            return lambda count: stack_values(
                voxel.sample_shapes([VoxelRequest(None, seed) for seed in list_seeds(count)], sampler)
            )
        completion = CompletionGenerator(metadata, grid, network, device)
        if self.model.item == "points":
            points = (np.argwhere(np.abs(distances) < 0.5) + 0.5) / 16 - 1
            return lambda count: stack_values(completion.complete_points(points, list_seeds(count), sampler))
        known_depths = np.indices(distances.shape)[0] - 15.5
        return lambda count: stack_values(completion.complete_grid(distances, known_depths, list_seeds(count), sampler))


def list_seeds(count: int) -> list[tuple[int, ...]]:
    return [(index,) for index in range(count)]
