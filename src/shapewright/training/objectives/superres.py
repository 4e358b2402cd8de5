"""The super-resolution objective (SDF-Diffusion, Eq. 18): denoise fine 32³ patches, conditioned on the coarse grid.

The coarse grid is randomly degraded, so that the network learns to restore the artifacts of generated grids.
"""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION, SuperresSpec
from shapewright.config.training import DiffusionSettings, SamplerSettings, SuperresTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.diffusion.samplers import sample_from_noise
from shapewright.errors import ShapewrightError
from shapewright.networks.fields import extract_cubes, normalize_tsdf
from shapewright.networks.superres import CoarseCondition, Superres, TiledSuperres, get_tiling, is_near_surface
from shapewright.runtime.devices import is_asynchronous
from shapewright.training.objective import Batch, Previews, RowLoader

MAX_VALIDATION_SHAPE_COUNT = 64
VALIDATION_BATCH_COUNT = 8
ONE_STEP_SAMPLER = SamplerSettings(method="ddim", steps=1, spacing="even")
FINE_PATCH_SIZE = BASE_RESOLUTION
COARSE_PATCH_SIZE = FINE_PATCH_SIZE // 2
UNDEGRADED_PROBABILITY = 0.5
CANDIDATES_PER_PATCH = 8
INTERIOR_DEPTH = 0.5  # in fine cells: the thinnest real part has a connected core of this depth


def blur_tsdfs(tsdfs: Tensor) -> Tensor:
    """Apply the binomial filter (1, 2, 1) / 4 along each spatial axis of (batch, 1, n, n, n)."""
    tsdfs = F.pad(tsdfs, [1] * 6, mode="replicate")
    for axis in (2, 3, 4):
        size = tsdfs.shape[axis] - 2
        tsdfs = (tsdfs.narrow(axis, 0, size) + tsdfs.narrow(axis, 2, size)) / 4 + tsdfs.narrow(axis, 1, size) / 2
    return tsdfs


def sample_smooth_noise(template: Tensor, knot_spacing: int) -> Tensor:
    """Return noise in the shape of `template`, interpolated between Gaussian knots `knot_spacing` cells apart."""
    knots = torch.randn(len(template), 1, *[template.shape[-1] // knot_spacing + 1] * 3, device=template.device)
    return F.interpolate(knots, template.shape[2:], mode="trilinear", align_corners=True)


def sample_degradation_levels(count: int, max_level: float, device: torch.device) -> Tensor:
    """Return levels that are 0 with `UNDEGRADED_PROBABILITY`, and otherwise uniform up to `max_level`."""
    uniforms = torch.rand(count, device=device)
    return max_level * ((uniforms - UNDEGRADED_PROBABILITY) / (1 - UNDEGRADED_PROBABILITY)).clamp(min=0)


def degrade_field(tsdfs: Tensor, levels: Tensor) -> Tensor:
    """Simulate the artifacts of a generator that averages over modes: blur, local erosion and surface ripple.

    Each normalized TSDF of (batch, 1, n, n, n) gets a random amount of each, up to its level. Level 0 is the identity.
    """
    levels = levels.view(-1, 1, 1, 1, 1)

    def sample_strength(max_strength: float) -> Tensor:
        return max_strength * levels * torch.rand_like(levels)

    blurred = blur_tsdfs(tsdfs)
    tsdfs = torch.lerp(tsdfs, blurred, sample_strength(1.0))
    tsdfs = tsdfs * (1 - sample_strength(0.4) * sample_smooth_noise(tsdfs, 4).abs())
    ripple = sample_strength(0.25) * sample_smooth_noise(tsdfs, 2) + sample_strength(0.1) * torch.randn_like(tsdfs)
    return (tsdfs + ripple * (2 * blurred).clamp(0.1, 1)).clamp(0, 2)


def read_patches(grids: RowLoader, indices: Tensor, corners: Tensor, is_flipped: Tensor, size: int) -> Tensor:
    """Return cubes (batch, size, size, size) of the grids at `indices`. `corners` and `is_flipped` are (batch, 3)."""
    offsets, resolution = torch.arange(size, device=grids.device), grids.array.shape[-1]
    x, y, z = (corners[..., None] + torch.where(is_flipped[..., None], offsets.flip(0), offsets)).unbind(1)
    cell_indices = (x[:, :, None, None] * resolution + y[:, None, :, None]) * resolution + z[:, None, None]
    return grids.read_cells(indices, cell_indices.flatten(1)).view_as(cell_indices)


def select_tile_indices(is_selected: Tensor) -> tuple[Tensor, ...]:
    """Return the indices along each axis of the True values of `is_selected`, of which there must be at least one.

    On an asynchronous device they are repeated, equally often on average, to the fixed count `is_selected.numel()`.
    """
    if not is_asynchronous(device := is_selected.device):
        return is_selected.nonzero(as_tuple=True)
    count, cumulative_counts = is_selected.numel(), is_selected.flatten().cumsum(0)
    offset = torch.randint(2**40, [1], device=device) % cumulative_counts[-1:]
    ranks = (torch.arange(count, device=device) * cumulative_counts[-1:] + offset) // count
    indices = torch.searchsorted(cumulative_counts, ranks + 1)
    sizes = is_selected.shape
    return tuple(indices // sizes[axis + 1 :].numel() % size for axis, size in enumerate(sizes))


def upsample_in_one_step(network: Superres, coarse: Tensor, level: float, diffusion: DiffusionSettings) -> Tensor:
    """Double the resolution of one normalized TSDF (1, 1, n, n, n), assuming the degradation `level`."""
    denoiser = TiledSuperres(network).bind_condition(CoarseCondition(coarse, coarse.new_full([1], level)))
    sample_noise = partial(torch.randn, 1, 1, *[2 * coarse.shape[-1]] * 3, device=coarse.device)
    return sample_from_noise(denoiser, sample_noise, diffusion, ONE_STEP_SAMPLER, coarse.device)


class SuperresObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0}

    def __init__(self, store: ShapeStore, settings: SuperresTraining, resolution: int, device: torch.device) -> None:
        self.settings, self.resolution, self.device = settings, resolution, device
        self.quantized_truncation = QUANTIZED_MAX * settings.truncation / store.settings.truncation
        self.tiling = get_tiling(settings.network)
        self.train_data = self.load_grid_pairs(store, self.select_shapes(store, "train"))
        self.val_data = self.load_grid_pairs(store, self.select_shapes(store, "val")[:MAX_VALIDATION_SHAPE_COUNT])

    def select_shapes(self, store: ShapeStore, split: str) -> pd.DataFrame:
        """Return the shapes of `split` that are stored at the fine resolution."""
        shapes = store.select_shapes(split, self.settings.training.categories)
        shapes = store.filter_by_resolution(self.resolution, shapes)
        if shapes.empty:
            raise ShapewrightError(
                f"No {split} shape is stored at {self.resolution}³. Increase voxelize.shapes_at_128, "
                f"or remove {self.resolution} from superres.resolutions."
            )
        return shapes

    def load_grid_pairs(self, store: ShapeStore, shapes: pd.DataFrame) -> tuple[RowLoader, RowLoader]:
        """Return the coarse and the fine grids."""
        coarse_grids = RowLoader(store.get_array(self.resolution // 2), shapes.index, self.device)
        return coarse_grids, RowLoader(store.get_array(self.resolution), shapes.index, self.device)

    def build_network(self) -> Superres:
        settings = self.settings
        return Superres(
            SuperresSpec(network=settings.network, truncation=settings.truncation, resolution=self.resolution)
        )

    def sample_patches(self, coarse_grids: RowLoader, fine_grids: RowLoader) -> tuple[Tensor, Tensor]:
        """Return aligned coarse and fine patches as normalized TSDFs, randomly flipped along each axis.

        A candidate without a surface is accepted with probability `empty_share`, or if too few others are accepted.
        """
        training, device = self.settings.training, self.device
        count = CANDIDATES_PER_PATCH * training.batch
        indices = torch.randint(len(coarse_grids), [count], device=device)
        corners = torch.randint(self.resolution // 2 - COARSE_PATCH_SIZE + 1, [count, 3], device=device)
        is_flipped = torch.rand(count, 3, device=device) < 0.5 * training.mirror
        candidates = read_patches(coarse_grids, indices, corners, is_flipped, COARSE_PATCH_SIZE)
        has_surface = (candidates.amin((1, 2, 3)) < 0) & (candidates.amax((1, 2, 3)) > 0)
        is_accepted = has_surface | (torch.rand(count, device=device) < self.settings.empty_share)
        rows = is_accepted.long().argsort(descending=True, stable=True)[: training.batch]
        coarse = candidates[rows]
        fine = read_patches(fine_grids, indices[rows], 2 * corners[rows], is_flipped[rows], FINE_PATCH_SIZE)
        return normalize_tsdf(coarse, self.quantized_truncation), normalize_tsdf(fine, self.quantized_truncation)

    def sample_batch_from(self, coarse_grids: RowLoader, fine_grids: RowLoader) -> Batch:
        """Return one row per selected tile of the patches. For the paper's network, a tile is a whole patch."""
        coarse, fine = self.sample_patches(coarse_grids, fine_grids)
        stride, output_size, context_size = self.tiling
        margin = (context_size - output_size) // 2
        interior = slice(margin, FINE_PATCH_SIZE - margin)
        levels = sample_degradation_levels(len(coarse), self.settings.damage, self.device)
        coarse_tiles = extract_cubes(degrade_field(coarse, levels), context_size // 2, stride // 2)
        is_selected = is_near_surface(extract_cubes(coarse, context_size // 2, stride // 2), self.tiling)
        is_selected |= torch.rand(is_selected.shape, device=self.device) < self.settings.empty_share
        is_selected[0, 0, 0, 0].fill_(True)  # a batch is never empty
        indices = select_tile_indices(is_selected)
        clean = extract_cubes(fine[..., interior, interior, interior], output_size, stride)[indices]
        return coarse_tiles[indices], levels[indices[0]], *sample_diffusion_inputs(clean)

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(*self.train_data)

    def compute_loss(self, network: Superres, coarse: Tensor, levels: Tensor, *diffusion_inputs: Tensor) -> Tensor:
        """Where a degraded grid leaves a thin part uncertain, breaking the part costs more than thickening it."""
        clean, timesteps, noise = diffusion_inputs
        is_interior = clean > 1 + INTERIOR_DEPTH / self.settings.truncation
        undershoot_scales = 1 + self.settings.thin_weight * levels.view(-1, 1, 1, 1, 1) * is_interior
        denoiser = network.bind_condition(CoarseCondition(coarse, levels))
        return compute_denoising_loss(denoiser, self.settings.diffusion, clean, timesteps, noise, undershoot_scales)

    def compute_validation_metrics(self, network: Superres) -> dict[str, float]:
        losses = [
            float(self.compute_loss(network, *self.sample_batch_from(*self.val_data)))
            for _ in range(VALIDATION_BATCH_COUNT)
        ]
        return {"val_loss": float(np.mean(losses))}

    def generate_previews(self, network: Superres) -> Previews:
        coarse, fine = (normalize_tsdf(grids[[0]], self.quantized_truncation) for grids in self.val_data)
        upsampled = upsample_in_one_step(network, coarse, 0, self.settings.diffusion)
        return [("held out, coarse", coarse[0]), ("upsampled", upsampled[0]), ("held out, fine", fine[0])]
