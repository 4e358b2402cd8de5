"""The cascade's generators: a 32³ grid from a partial shape, and super-resolution to 64³ and 128³."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from shapewright.config.model import SuperresMetadata, VoxelMetadata
from shapewright.config.networks import MAX_POINT_COUNT
from shapewright.config.training import SamplerSettings
from shapewright.diffusion.conditioning import Denoiser
from shapewright.diffusion.samplers import sample_from_noise
from shapewright.errors import ShapewrightError
from shapewright.generation.sampling import (
    BASE_GRID_SHAPE,
    SAMPLING_BATCH_SIZE,
    Seed,
    convert_to_field,
    convert_to_tsdfs,
    create_noise_sampler,
    iterate_batches,
    select_grid_batch_size,
)
from shapewright.geometry.clouds import resample_points
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.completer import Completer, encode_partial_grid
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.superres import CoarseCondition, Superres, TiledSuperres, TileUNet
from shapewright.runtime.devices import create_autocast


@dataclass(frozen=True)
class CompletionGenerator:
    """Diffusion of a complete 32³ grid, conditioned on a partial grid or on a point cloud."""

    metadata: VoxelMetadata
    grid: GridSettings
    completer: Completer
    device: torch.device

    def complete_grid(
        self, distances: np.ndarray, known_depths: np.ndarray, seeds: Sequence[Seed], sampler: SamplerSettings
    ) -> Iterator[Tsdf]:
        """Complete a partial grid, given its signed `distances` and each cell's depth in the known region (cells)."""
        truncation = self.completer.spec.truncation
        distance_batch, depth_batch = (
            torch.tensor(volume, dtype=torch.float32)[None] for volume in (distances, known_depths)
        )
        normalized_tsdf = normalize_tsdf(distance_batch, truncation)
        condition = encode_partial_grid(normalized_tsdf, depth_batch, truncation, self.grid.offset)
        return self.sample_shapes(condition.expand(len(seeds), -1, -1, -1, -1), seeds, sampler)

    def complete_points(self, points: np.ndarray, seeds: Sequence[Seed], sampler: SamplerSettings) -> Iterator[Tsdf]:
        """Complete `points` (n, 3) in the grid's frame. Each seed uses its own subset of a large cloud."""
        clouds = [resample_points(points, min(len(points), MAX_POINT_COUNT), seed) for seed in seeds]
        return self.sample_shapes(torch.from_numpy(np.stack(clouds)).float(), seeds, sampler)

    def sample_shapes(self, conditions: Tensor, seeds: Sequence[Seed], sampler: SamplerSettings) -> Iterator[Tsdf]:
        """Yield one shape per row of `conditions`, without postprocessing."""
        for start in range(0, len(seeds), SAMPLING_BATCH_SIZE):
            batch = slice(start, start + SAMPLING_BATCH_SIZE)
            sample_noise = create_noise_sampler(seeds[batch], BASE_GRID_SHAPE, self.device)
            with torch.no_grad(), create_autocast(self.device):
                denoiser = self.completer.bind_condition(conditions[batch].to(self.device))
                samples = sample_from_noise(denoiser, sample_noise, self.metadata.diffusion, sampler, self.device)
            yield from convert_to_tsdfs(samples, self.completer.spec.truncation, self.grid)


@dataclass(frozen=True)
class Upsampler:
    """The super-resolution models, each of which doubles the resolution."""

    metadata: SuperresMetadata
    grid: GridSettings
    networks: Mapping[int, Superres]  # by output resolution
    device: torch.device

    def list_missing_resolutions(self, start_resolution: int, target_resolution: int) -> list[int]:
        """Return the output resolutions in (start_resolution, target_resolution] that have no trained network."""
        return [
            resolution
            for resolution in (64, 128)
            if start_resolution < resolution <= target_resolution and resolution not in self.networks
        ]

    def check_resolutions(self, start_resolution: int, target_resolution: int) -> None:
        if missing := self.list_missing_resolutions(start_resolution, target_resolution):
            raise ShapewrightError(
                f"This model has no super-resolution from {missing[0] // 2}³ to {missing[0]}³. "
                f"Add {' and '.join(map(str, missing))} to superres.resolutions in params.yaml, and run `dvc repro`."
            )

    def __call__(self, shape: Tsdf, resolution: int, seed: Seed, tiled: bool | None = None) -> Tsdf:
        """Like `upsample_shapes`, for one shape."""
        return next(self.upsample_shapes([shape], [seed], resolution, tiled))

    def upsample_shapes(
        self, shapes: Iterable[Tsdf], seeds: Iterable[Seed], resolution: int, tiled: bool | None = None
    ) -> Iterator[Tsdf]:
        """Yield `shapes`, which share a resolution, at `resolution`. `tiled` overrides `metadata.sampler.tiled`."""
        tiled = self.metadata.sampler.tiled if tiled is None else tiled
        for pairs in iterate_batches(zip(shapes, seeds, strict=True), select_grid_batch_size(resolution, self.device)):
            batch, batch_seeds = [shape for shape, _ in pairs], [seed for _, seed in pairs]
            while batch[0].resolution < resolution:
                batch = self._double_resolution(batch, batch_seeds, tiled)
            yield from batch

    @torch.no_grad()
    def _double_resolution(self, shapes: Sequence[Tsdf], seeds: Sequence[Seed], tiled: bool) -> list[Tsdf]:
        resolution, sampler = 2 * shapes[0].resolution, self.metadata.sampler
        network = self.networks[resolution]
        condition = CoarseCondition(
            torch.cat([convert_to_field(shape, network.spec.truncation, self.device) for shape in shapes]),
            torch.tensor([sampler.damage if shape.generated else 0.0 for shape in shapes], device=self.device),
        )
        if not tiled and isinstance(network.backbone, TileUNet):
            denoiser = bind_whole_grids(network, condition)
        else:
            denoiser = TiledSuperres(network, all_tiles=not tiled).bind_condition(condition)
        noise_seeds = [(*seed, resolution) for seed in seeds]
        sample_noise = create_noise_sampler(noise_seeds, (1, *[resolution] * 3), self.device)
        with create_autocast(self.device):
            samples = sample_from_noise(denoiser, sample_noise, self.metadata.diffusion, sampler, self.device)
        return [
            replace(upsampled_shape, frame=shape.frame, source=shape.source)
            for upsampled_shape, shape in zip(
                convert_to_tsdfs(samples, network.spec.truncation, self.grid), shapes, strict=True
            )
        ]


def bind_whole_grids(network: Superres, condition: CoarseCondition) -> Denoiser:
    """Return a denoiser that runs `network` without tiles, on one grid at a time to bound its memory use."""

    def denoise_grids(noisy: Tensor, noise_input: Tensor) -> Tensor:
        rows = zip(*(tensor.split(1) for tensor in (noisy, noise_input, *condition)), strict=True)
        return torch.cat([network(grid, level, CoarseCondition(*coarse)) for grid, level, *coarse in rows])

    return denoise_grids
