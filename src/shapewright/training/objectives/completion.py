"""The completion models' objective: denoise a complete 32³ grid, conditioned on a partial grid or a partial cloud."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shapewright.config.networks import BASE_RESOLUTION, MAX_POINT_COUNT, MIN_POINT_COUNT, CompleterSpec, CompletionMode
from shapewright.config.training import CompletionTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.networks.completer import Completer, encode_partial_grid
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.point_networks import compute_bounding_boxes
from shapewright.runtime.devices import is_asynchronous
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, fits_in_memory
from shapewright.training.partial_shapes import (
    PlaneCuts,
    PoseJitter,
    add_scan_noise,
    rasterize_points,
    sample_masked_points,
    sample_partial_cloud_mask,
    sample_store_surfaces,
)
from shapewright.training.validation import generate_validation_samples

VALIDATION_BATCH_COUNT = 8
POINT_COUNTS = MIN_POINT_COUNT, 340, 580, MAX_POINT_COUNT, MAX_POINT_COUNT


class CompletionObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0.02}

    def __init__(
        self, store: ShapeStore, settings: CompletionTraining, mode: CompletionMode, device: torch.device
    ) -> None:
        self.settings, self.mode, self.device, self.offset = settings, mode, device, store.settings.offset
        self.quantized_truncation = QUANTIZED_MAX * settings.truncation / store.settings.truncation
        self.train_data, self.val_data = (
            self.load_shapes(store, store.select_shapes(split, settings.training.categories))
            for split in ("train", "val")
        )
        coordinates = (torch.arange(BASE_RESOLUTION, device=device) + 0.5) * (2 / BASE_RESOLUTION) - 1
        self.cell_centers = torch.cartesian_prod(coordinates, coordinates, coordinates)[None]
        self.point_counts = torch.tensor(POINT_COUNTS, device=device)

    def load_shapes(self, store: ShapeStore, shapes: pd.DataFrame) -> tuple[RowLoader, Tensor]:
        """Return the grids and the surface samples of `shapes`."""
        grids = RowLoader(store.get_array(BASE_RESOLUTION), shapes.index, self.device)
        samples = sample_store_surfaces(store, shapes)
        byte_count = samples.nbytes + len(shapes) * BASE_RESOLUTION**3
        return grids, samples.to(self.device) if fits_in_memory(byte_count, self.device) else samples

    def build_network(self) -> Completer:
        settings = self.settings
        encoder = settings.encoder if self.mode == "points" else None
        return Completer(CompleterSpec(network=settings.network, encoder=encoder, truncation=settings.truncation))

    def sample_clouds(self, points: Tensor, normals: Tensor) -> Tensor:
        """Return partial clouds of one random size. On an asynchronous device, they are padded and have weights."""
        point_count = self.point_counts[torch.randint(len(POINT_COUNTS), [1], device=self.device)]
        mask = sample_partial_cloud_mask(points, normals, self.settings.scans)
        if not is_asynchronous(self.device):
            return add_scan_noise(sample_masked_points(points, mask, int(point_count)))
        clouds = add_scan_noise(sample_masked_points(points, mask, MAX_POINT_COUNT))
        weights = (torch.arange(MAX_POINT_COUNT, device=self.device) < point_count).float()
        return torch.cat([clouds, weights.expand(len(clouds), -1)[..., None]], dim=-1)

    def sample_shape_pairs(self, grids: RowLoader, surface_samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalized TSDFs of complete shapes, and partial shapes to condition on."""
        settings = self.settings
        indices = torch.randint(len(grids), (settings.training.batch,), device=self.device)
        jitter = PoseJitter.sample_transforms(len(indices), settings.misplaced, settings.training.mirror, self.device)
        clean = jitter.transform_tsdfs(normalize_tsdf(grids[indices], self.quantized_truncation))
        points, normals = jitter.transform_surface_samples(surface_samples[indices.to(surface_samples.device)])
        if self.mode == "points":
            return clean, self.sample_clouds(points, normals)
        cuts = PlaneCuts.sample_in_boxes(compute_bounding_boxes(points))
        depth_in_cells = cuts.compute_depth(self.cell_centers).view_as(clean[:, 0]) * (BASE_RESOLUTION / 2)
        return clean, encode_partial_grid(clean, depth_in_cells, settings.truncation, self.offset)

    def sample_batch_from(self, grids: RowLoader, surface_samples: Tensor) -> Batch:
        with torch.autocast(self.device.type, enabled=False):
            clean, condition = self.sample_shape_pairs(grids, surface_samples)
        return condition, *sample_diffusion_inputs(clean)

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(*self.train_data)

    def compute_loss(self, network: Completer, condition: Tensor, *diffusion_inputs: Tensor) -> Tensor:
        return compute_denoising_loss(network.bind_condition(condition), self.settings.diffusion, *diffusion_inputs)

    def compute_validation_metrics(self, network: Completer) -> dict[str, float]:
        losses = [
            self.compute_loss(network, *self.sample_batch_from(*self.val_data)).item()
            for _ in range(VALIDATION_BATCH_COUNT)
        ]
        return {"val_loss": float(np.mean(losses))}

    def generate_previews(self, network: Completer) -> Previews:
        condition, clean = (tensor[: PREVIEW_COUNT // 2] for tensor in self.sample_batch_from(*self.val_data)[:2])
        inputs = rasterize_points(condition[..., :3]) if self.mode == "points" else condition[:, :1]
        samples = generate_validation_samples(network.bind_condition(condition), clean, self.settings.diffusion)
        pairs = zip(inputs, samples, strict=True)
        return [preview for pair in pairs for preview in zip(("input", "completed"), pair, strict=True)]
