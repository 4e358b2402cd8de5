"""Measure this machine for the cost estimate: voxelize a few shapes, and run a few training steps on them."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
import zarr

from shapewright.config.networks import LATENT_RESOLUTION
from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.voxelization import write_grids
from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.pipeline.trained_models import MODEL_KINDS, TrainedModel
from shapewright.runtime.devices import select_device
from shapewright.training.memory import count_weight_bytes
from shapewright.training.objective import Objective
from shapewright.training.trainer import CAPTURE_THRESHOLD_STEPS, Trainer, explain_out_of_memory

if TYPE_CHECKING:
    from shapewright.config.params import Params

SHAPE_COUNT = 12
FINE_SHAPE_COUNT = 4  # the first shapes, which are also voxelized at 128³
MAX_STEP_COUNT = 6
MAX_TIMING_SECONDS = 1.5  # per model, after its first step
TEXT_WIDTH = 512


@dataclass
class CalibrationRun:
    params: Params
    shapes: pd.DataFrame  # the catalog's shape table
    scratch_directory: Path
    archive_path: Path = paths.MESH_ARCHIVE

    @cached_property
    def timed_voxelization(self) -> tuple[ShapeStore, np.ndarray]:
        """A store whose shapes alternate between two splits and two categories, and the seconds that each took."""
        rows = np.arange(SHAPE_COUNT)
        table = self.shapes.iloc[rows % len(self.shapes)]
        table = table.assign(split=np.where(rows % 2, "val", "train"), category=np.where(rows // 2 % 2, "a", "b"))
        counts = {32: SHAPE_COUNT, 64: SHAPE_COUNT, 128: FINE_SHAPE_COUNT if self.params.voxelize.shapes_at_128 else 0}
        timestamps = []

        def record_timestamp(*arguments: object, **keywords: object) -> None:
            timestamps.append(time.perf_counter())

        path = self.scratch_directory / "grids.zarr"
        failures = write_grids(path, self.archive_path, table, counts, self.params.voxelize, None, record_timestamp)
        if len(failures) > SHAPE_COUNT // 2:
            shape_id, reason = failures[0]
            raise ShapewrightError(
                f"{len(failures)} of the first {SHAPE_COUNT} meshes cannot be voxelized. {shape_id}: {reason}."
            )
        return ShapeStore.open(path), np.diff(timestamps)

    @property
    def store(self) -> ShapeStore:
        return self.timed_voxelization[0]

    @property
    def device(self) -> torch.device:
        return select_device()

    def measure_voxelization(self) -> dict[str, float]:
        """Return a shape's `seconds` and `bytes` at 32³ and 64³, and the `fine_seconds` and `fine_bytes` of 128³."""
        store, seconds = self.timed_voxelization
        byte_counts = {resolution: store.get_array(resolution).nbytes_stored() for resolution in store.resolutions}
        coarse_seconds = float(seconds[FINE_SHAPE_COUNT:].mean())
        fine_seconds = float(seconds[1:FINE_SHAPE_COUNT].mean())  # the first shape includes the worker's startup
        return {
            "seconds": coarse_seconds,
            "bytes": (byte_counts[32] + byte_counts[64]) / SHAPE_COUNT,
            "fine_seconds": max(fine_seconds - coarse_seconds, 0),
            "fine_bytes": byte_counts.get(128, 0) / FINE_SHAPE_COUNT,
        }

    def create_text_features(self) -> tuple[Latents, Embeddings]:
        """Return synthetic latents and caption embeddings for `store`, in the sizes that `params` gives."""
        latent_shape = self.params.autoencoder.network.channels, *[LATENT_RESOLUTION] * 3
        latents = Latents(zarr.zeros((SHAPE_COUNT, 2, 2, *latent_shape), dtype="float16"), 1)
        token_count = 77 if self.params.text_encoder.padded else 16
        tokens = np.random.default_rng(0).normal(size=(2 * token_count, TEXT_WIDTH)).astype(np.float16)
        table = self.store.table[["id"]].assign(caption="", text=1)
        return latents, Embeddings(table, tokens, np.arange(3) * token_count)

    def create_objective(self, kind: str, item: str, settings: Any) -> Objective[Any]:
        """Return the objective of a model on `store`. `settings` is the params section `kind`."""
        return MODEL_KINDS[kind].create_objective(self, settings, item)

    def measure_training_step(self, model: TrainedModel) -> dict[str, float]:
        """Return the median `seconds` of a step of `model`, excluding the first, and the `bytes` of its weights."""
        settings = model.get_settings(self.params)
        training = settings.training.model_copy(update={"categories": (), "steps": CAPTURE_THRESHOLD_STEPS})
        objective = self.create_objective(*model, settings.model_copy(update={"training": training}))
        step_seconds: list[float] = []
        with explain_out_of_memory(objective.device):
            trainer = Trainer(objective, training)
            while len(step_seconds) < MAX_STEP_COUNT and sum(step_seconds[1:]) < MAX_TIMING_SECONDS:
                start_time = time.perf_counter()
                trainer.train_step()
                trainer.read_losses()  # waits for a GPU
                step_seconds.append(time.perf_counter() - start_time)
        return {"seconds": float(np.median(step_seconds[1:])), "bytes": count_weight_bytes(trainer.network)}
