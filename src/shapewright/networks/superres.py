"""Super-resolution networks, which denoise one tile of the fine grid, and their application to a whole grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import GridNetworkSettings, SuperresSpec, TileMlpSettings
from shapewright.networks.blocks import embed_sinusoidal, zero_parameters
from shapewright.networks.fields import clamp_straight_through, extract_padded_cubes
from shapewright.networks.voxel import EMBEDDING_WIDTH, ConditionEmbedding, GridUNet

NOISE_FEATURE_COUNT = 8
CORRECTION_SCALE = 0.25  # keeps the optimizer's steps small relative to the interpolated values
# Fine cells per forward pass of tiled inference. These bound its memory use.
MAX_BATCH_CELL_COUNT = 2**18
MAX_CUDA_MLP_BATCH_CELL_COUNT = 2**23


class CoarseCondition(NamedTuple):
    """The condition of super-resolution."""

    tsdf: Tensor  # (batch, 1, n, n, n): the normalized TSDF at half the output resolution
    degradation: Tensor  # (batch,): the degradation level of `tsdf`; 0 for a voxelized mesh


class Tiling(NamedTuple):
    """The side lengths, in fine cells, of three concentric cubes."""

    stride: int  # the distance between tiles
    output_size: int  # the tile that is denoised
    context_size: int  # the region of the coarse grid that conditions it


def get_tiling(settings: TileMlpSettings | GridNetworkSettings) -> Tiling:
    if isinstance(settings, TileMlpSettings):
        return Tiling(settings.stride, settings.stride + 2, settings.stride + 4 * settings.context)
    return Tiling(stride=24, output_size=32, context_size=32)


def upsample_nearest(coarse: Tensor) -> Tensor:
    """Double the resolution by repeating each cell."""
    return F.interpolate(coarse, scale_factor=2)


def is_near_surface(coarse_cubes: Tensor, tiling: Tiling) -> Tensor:
    """Return, for each of `coarse_cubes` (..., 1, n, n, n), whether its fine tile may contain unsaturated values."""
    margin = (tiling.context_size - tiling.output_size) // 4
    inner = slice(margin, coarse_cubes.shape[-1] - margin)
    maxima = minima = coarse_cubes[..., 0, inner, inner, inner]
    for axis in (-3, -2, -1):  # `amax` would copy the overlapping cubes, and is slow on short rows
        maxima, minima = reduce(torch.maximum, maxima.unbind(axis)), reduce(torch.minimum, minima.unbind(axis))
    return (maxima > 0.75) & (minima < 2)


def create_interpolation_matrix(tiling: Tiling) -> Tensor:
    """Return the matrix (coarse context cells, fine output cells) of trilinear upsampling."""
    margin = (tiling.context_size - tiling.output_size) // 2
    identity = torch.eye(tiling.context_size // 2)[None]
    axis_matrix = F.interpolate(identity, scale_factor=2, mode="linear")[0, :, margin:-margin].contiguous()
    return torch.kron(torch.kron(axis_matrix, axis_matrix), axis_matrix)


class TileMlp(nn.Module):
    """Predicts a correction to trilinear upsampling. Tiles are independent, so no halo is computed and discarded."""

    interpolation_matrix: Tensor

    def __init__(self, settings: TileMlpSettings) -> None:
        super().__init__()
        tiling, width = get_tiling(settings), settings.width
        self.coarse = nn.Linear((tiling.context_size // 2) ** 3, width)
        self.noisy = nn.Linear(tiling.output_size**3, width)
        self.told = nn.Linear(NOISE_FEATURE_COUNT + 2, 2 * width)
        # No normalization: near an edge, a distance field is a minimum or maximum of linear functions, which ReLU
        # represents exactly and normalization would distort.
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), zero_parameters(nn.Linear(width, width)))
            for _ in range(settings.blocks)
        )
        self.head = zero_parameters(nn.Linear(width, tiling.output_size**3))
        self.register_buffer("interpolation_matrix", create_interpolation_matrix(tiling), persistent=False)

    def forward(self, noisy: Tensor, noise_input: Tensor, coarse: Tensor, degradation: Tensor) -> Tensor:
        noise_features = embed_sinusoidal(noise_input, NOISE_FEATURE_COUNT)
        gain, shift = self.told(torch.column_stack([noise_features, degradation, degradation.sqrt()])).chunk(2, dim=1)
        depth = coarse.flatten(1) - 1  # 0 on the surface, so that bfloat16 is most precise there
        hidden = torch.addcmul(self.coarse(depth) + shift, CORRECTION_SCALE * gain, self.noisy(noisy.flatten(1)))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        # A coarse cell is two fine cells wide, and the fine grid's smaller offset moves its surface inward.
        interpolated = (depth @ self.interpolation_matrix).float() * 2 + 0.5
        return clamp_straight_through(interpolated.add(self.head(hidden), alpha=CORRECTION_SCALE)).view_as(noisy)


class TileUNet(nn.Module):
    """The network of SDF-Diffusion (section 3.3). It accepts cubes of any size, including the whole grid."""

    def __init__(self, settings: GridNetworkSettings) -> None:
        super().__init__()
        self.embedding = ConditionEmbedding()
        self.damage = nn.Linear(1, EMBEDDING_WIDTH, bias=False)
        self.unet = GridUNet(settings, 2, has_positions=False)

    def forward(self, noisy: Tensor, noise_input: Tensor, coarse: Tensor, degradation: Tensor) -> Tensor:
        embedding = self.embedding(noise_input) + self.damage(degradation[:, None])
        return self.unet(torch.cat([upsample_nearest(coarse), noisy], dim=1), embedding)


class Superres(nn.Module):
    """Predicts clean tiles of the fine grid, with either backbone."""

    def __init__(self, spec: SuperresSpec) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = TileMlp(spec.network) if isinstance(spec.network, TileMlpSettings) else TileUNet(spec.network)
        self.tiling = get_tiling(spec.network)

    def forward(self, noisy: Tensor, noise_input: Tensor, condition: CoarseCondition) -> Tensor:
        return self.backbone(noisy, noise_input, *condition)

    def bind_condition(self, condition: CoarseCondition) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for a batch of tiles, conditioned on the coarse context of each."""
        return partial(self, condition=condition)


@dataclass(frozen=True)
class TiledSuperres:
    """Applies `network` to a whole grid in overlapping tiles.

    The tiles read one noisy grid and are cross-faded at every step, so they cannot diverge. Far from the surface the
    fine grid is saturated, so it is copied from the coarse grid unless `all_tiles` is set.
    """

    network: Superres
    all_tiles: bool = False

    def bind_condition(self, condition: CoarseCondition) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for a batch of fine grids. `condition` has the whole coarse grids."""
        return TiledDenoiser(self.network, condition, self.all_tiles)


class TiledDenoiser:
    """The tile positions and blending weights for a batch of coarse grids, computed once for all sampling steps."""

    def __init__(self, network: Superres, condition: CoarseCondition, all_tiles: bool) -> None:
        coarse, self.degradation = condition
        self.network, self.resolution = network, 2 * coarse.shape[-1]
        stride, output_size, context_size = network.tiling
        self.contexts = extract_padded_cubes(coarse, context_size // 2, stride // 2)
        self.tile_indices = (is_near_surface(self.contexts, network.tiling) | all_tiles).nonzero()  # grid, x, y, z
        is_cuda_mlp = coarse.is_cuda and isinstance(network.backbone, TileMlp)
        max_cell_count = MAX_CUDA_MLP_BATCH_CELL_COUNT if is_cuda_mlp else MAX_BATCH_CELL_COUNT
        self.batch_size = max(max_cell_count // output_size**3, 1)

        # Tiles extend beyond the grid, so they are read from and accumulated into a padded, flattened grid.
        self.margin = (output_size - stride) // 2
        self.padded_resolution = stride * self.contexts.shape[1] + 2 * self.margin
        self.background = self.pad_and_flatten(upsample_nearest(2.0 * (coarse > 1)))
        offsets = torch.arange(output_size, device=coarse.device)
        axis_strides = self.padded_resolution ** torch.arange(3, -1, -1, device=coarse.device)
        corners = torch.cat([self.tile_indices[:, :1], stride * self.tile_indices[:, 1:]], dim=1)
        self.tile_offsets = (corners * axis_strides).sum(1, keepdim=True)
        self.cell_offsets = (torch.cartesian_prod(offsets, offsets, offsets) * axis_strides[1:]).sum(1)
        ramp = ((torch.minimum(offsets, offsets.flip(0)) + 0.5) / (2 * self.margin)).clamp(max=1)
        self.blending_weights = torch.cartesian_prod(ramp, ramp, ramp).prod(1)

    def pad_and_flatten(self, volume: Tensor) -> Tensor:
        return F.pad(volume, [self.margin, self.padded_resolution - self.resolution - self.margin] * 3).flatten()

    def __call__(self, noisy: Tensor, noise_input: Tensor) -> Tensor:
        output_size, noise_input = self.network.tiling.output_size, noise_input.expand(len(noisy))
        padded_noisy, prediction = self.pad_and_flatten(noisy), self.background.clone()
        for start in range(0, len(self.tile_indices), self.batch_size):
            indices = self.tile_indices[start : start + self.batch_size]
            cell_indices = self.tile_offsets[start : start + self.batch_size] + self.cell_offsets
            noisy_tiles = padded_noisy[cell_indices].view(-1, 1, output_size, output_size, output_size)
            condition = CoarseCondition(self.contexts[indices.unbind(1)], self.degradation[indices[:, 0]])
            tiles = self.network.bind_condition(condition)(noisy_tiles, noise_input[indices[:, 0]])
            residuals = (tiles.flatten(1) - self.background[cell_indices]) * self.blending_weights
            prediction.index_add_(0, cell_indices.flatten(), residuals.flatten())
        inner = slice(self.margin, self.margin + self.resolution)
        return prediction.view(-1, 1, *[self.padded_resolution] * 3)[..., inner, inner, inner]
