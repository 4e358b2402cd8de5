"""Layers shared by the networks. A volume is (batch, channels, x, y, z), with channels last in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

ModuleT = TypeVar("ModuleT", bound=nn.Module)

CUDA_LENGTH_MULTIPLE = 16  # each distinct sequence length needs its own CUDA graph


class TokenBatch(NamedTuple):
    """Padded token sequences for cross-attention. They can come from any encoder, of text or of images."""

    tokens: Tensor  # (batch, length, width)
    mask: Tensor  # (batch, length), False on padding

    @classmethod
    def from_sequences(cls, sequences: Sequence[np.ndarray], device: torch.device) -> "TokenBatch":
        """Pad `sequences`, each (length, width), to a common length."""
        tokens = pad_sequence([torch.from_numpy(sequence) for sequence in sequences], batch_first=True)
        padding = -tokens.shape[1] % CUDA_LENGTH_MULTIPLE if device.type == "cuda" else 0
        mask = torch.arange(tokens.shape[1] + padding) < torch.tensor([[len(sequence)] for sequence in sequences])
        return cls(F.pad(tokens.to(device), (0, 0, 0, padding)).float(), mask.to(device))


def space_to_depth(volume: Tensor, factor: int) -> Tensor:
    """Move each block of `factor`³ cells into the channels of one cell."""
    batch, channels, *sizes = volume.shape
    x, y, z = (size // factor for size in sizes)
    blocks = volume.reshape(batch, channels, x, factor, y, factor, z, factor).permute(0, 2, 4, 6, 3, 5, 7, 1)
    return blocks.reshape(batch, x, y, z, -1).movedim(-1, 1)


def depth_to_space(volume: Tensor, factor: int) -> Tensor:
    """Invert `space_to_depth`."""
    batch, _, x, y, z = volume.shape
    blocks = volume.movedim(1, -1).reshape(batch, x, y, z, factor, factor, factor, -1).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return blocks.reshape(batch, x * factor, y * factor, z * factor, -1).movedim(-1, 1)


def concatenate_mirrored_halves(volume: Tensor) -> Tensor:
    """Halve the x axis by appending the mirrored right half to the channels of the left half."""
    left, right = volume.chunk(2, dim=2)
    return torch.cat([left, right.flip(2)], dim=1)


def split_mirrored_halves(volume: Tensor) -> Tensor:
    """Invert `concatenate_mirrored_halves`."""
    left, right = volume.chunk(2, dim=1)
    return torch.cat([left, right.flip(2)], dim=2)


def embed_sinusoidal(values: Tensor, width: int) -> Tensor:
    """Map (batch,) to (batch, `width`): cosines, then sines, at frequencies from 1 down to 1/10000."""
    angles = values[:, None].float() * 10000 ** -(torch.arange(width // 2, device=values.device) / (width // 2))
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def zero_parameters(module: ModuleT) -> ModuleT:
    """Set the parameters of `module` to zero, so that a residual block that ends in it starts as the identity."""
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class PointwiseConv(nn.Linear):
    """A 1³ convolution, computed as one matrix product."""

    def forward(self, volume: Tensor) -> Tensor:
        return super().forward(volume.movedim(1, -1)).movedim(-1, 1)


class SpatialConv(nn.Conv3d):
    """A convolution that stays in float32 on CPU grids up to 2³, where oneDNN's bfloat16 gradients are wrong."""

    def forward(self, volume: Tensor) -> Tensor:
        if volume.is_cpu and volume.shape[-1] <= 2:
            with torch.autocast("cpu", enabled=False):
                return super().forward(volume.float())
        return super().forward(volume)


class CellNorm(nn.LayerNorm):
    """Layer normalization over the channels of each cell."""

    def forward(self, volume: Tensor) -> Tensor:
        return super().forward(volume.movedim(1, -1)).movedim(-1, 1)


class GroupNorm(nn.GroupNorm):
    """Under `torch.compile`, reduces over cells before groups, which reads channels-last memory sequentially."""

    def forward(self, volume: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return super().forward(volume)
        volume, group_shape = volume.float(), (self.num_groups, -1)
        mean, mean_square = (
            power.mean((2, 3, 4)).unflatten(1, group_shape).mean(2, True) for power in (volume, volume * volume)
        )
        scale = self.weight.view(group_shape) * ((mean_square - mean * mean).clamp(min=0) + self.eps).rsqrt()
        shift = self.bias.view(group_shape) - mean * scale
        return volume * scale.view(len(volume), -1, 1, 1, 1) + shift.view(len(volume), -1, 1, 1, 1)


def create_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    """Return a convolution that preserves the resolution."""
    if kernel_size == 1:
        return PointwiseConv(in_channels, out_channels)
    return SpatialConv(in_channels, out_channels, kernel_size, padding=kernel_size // 2)


def create_norm(channels: int, kernel_size: int) -> nn.Module:
    """Return group normalization, or for `kernel_size=1` a per-cell one, which keeps the cells independent."""
    return CellNorm(channels) if kernel_size == 1 else GroupNorm(math.gcd(32, channels // 4), channels)


def create_preactivated_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    """Return a normalization, a SiLU and a convolution."""
    return nn.Sequential(
        create_norm(in_channels, kernel_size), nn.SiLU(), create_conv(in_channels, out_channels, kernel_size)
    )


class PositionEmbedding(nn.Module):
    """Adds a learned vector to each cell of a grid whose x axis has `resolution // x_divisor` cells."""

    def __init__(self, width: int, resolution: int, x_divisor: int = 1) -> None:
        super().__init__()
        self.table = nn.Parameter(0.5 * torch.randn(resolution // x_divisor, resolution, resolution, width))

    def forward(self, volume: Tensor) -> Tensor:
        return volume + self.table.movedim(-1, 0).to(volume.dtype)


class ResidualBlock(nn.Module):
    """Two convolutions and a skip connection, optionally conditioned between the convolutions.

    The projection `told` of the embedding is added before the second normalization or, if `adaptive`, scales and shifts
    its output (AdaGN). The projection `shown` of a feature volume then adds a scale and a shift for each cell.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        embedding_width: int = 0,
        adaptive: bool = False,
        dropout: float = 0,
        feature_width: int = 0,
    ) -> None:
        super().__init__()
        self.adaptive, self.dropout = adaptive, dropout
        self.first = create_preactivated_conv(in_channels, out_channels, kernel_size)
        self.told = nn.Linear(embedding_width, out_channels * (1 + adaptive)) if embedding_width else None
        self.shown = zero_parameters(PointwiseConv(feature_width, 2 * out_channels)) if feature_width else None
        self.norm = create_norm(out_channels, kernel_size)
        self.second = zero_parameters(create_conv(out_channels, out_channels, kernel_size))
        self.skip = nn.Identity() if in_channels == out_channels else PointwiseConv(in_channels, out_channels)

    def forward(self, volume: Tensor, embedding: Tensor | None = None, features: Tensor | None = None) -> Tensor:
        hidden = self.first(volume)
        if self.told is None:
            hidden = self.norm(hidden)
        elif self.adaptive:
            modulation = self.told(embedding)[..., None, None, None]
            if self.shown is not None:
                modulation = modulation + self.shown(features)
            scale, shift = modulation.chunk(2, dim=1)
            hidden = self.norm(hidden) * (1 + scale) + shift
        else:
            hidden = self.norm(hidden + self.told(embedding)[..., None, None, None])
        return self.skip(volume) + self.second(F.dropout(F.silu(hidden), self.dropout, self.training))


class Downsample(nn.Module):
    """Halves the resolution, by space-to-depth for `kernel_size=1` and otherwise by a strided convolution."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.is_pointwise = kernel_size == 1
        self.mix = (
            PointwiseConv(8 * in_channels, out_channels)
            if self.is_pointwise
            else SpatialConv(in_channels, out_channels, 3, stride=2, padding=1)
        )

    def forward(self, volume: Tensor) -> Tensor:
        return self.mix(space_to_depth(volume, 2) if self.is_pointwise else volume)


class Upsample(nn.Module):
    """Doubles the resolution, by depth-to-space for `kernel_size=1` and otherwise by nearest-neighbor interpolation."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.is_pointwise = kernel_size == 1
        self.mix = create_conv(in_channels, 8 * out_channels if self.is_pointwise else out_channels, kernel_size)

    def forward(self, volume: Tensor) -> Tensor:
        if self.is_pointwise:
            return depth_to_space(self.mix(volume), 2)
        return self.mix(F.interpolate(volume, scale_factor=2))


class Attention(nn.Module):
    """Multi-head attention from `tokens` (batch, length, width) to a `context` sequence."""

    def __init__(self, width: int, head_count: int, context_width: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query = nn.Linear(width, width, bias=False)
        self.key_value = nn.Linear(context_width, 2 * width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, context: Tensor, mask: Tensor | None = None) -> Tensor:
        query = self.query(tokens).unflatten(-1, (self.head_count, -1)).transpose(1, 2)
        key, value = self.key_value(context).unflatten(-1, (2, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        mask = None if mask is None else mask[:, None, None]
        # The CPU's fused bfloat16 kernel is several times slower on short sequences. On long ones it saves memory.
        if query.is_cpu and query.dtype == torch.bfloat16 and query.shape[2] <= 512:
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            attended = (scores if mask is None else scores.masked_fill(~mask, -math.inf)).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value, mask)
        return self.out(attended.transpose(1, 2).flatten(2))


class SelfAttention(nn.Module):
    """Residual self-attention over all cells of a volume."""

    def __init__(self, channels: int, head_count: int = 1) -> None:
        super().__init__()
        self.norm = create_norm(channels, 3)
        self.attention = Attention(channels, head_count, channels)

    def forward(self, volume: Tensor) -> Tensor:
        tokens = self.norm(volume).flatten(2).mT
        return volume + self.attention(tokens, tokens).mT.reshape(volume.shape)


class TransformerBlock(nn.Module):
    """Self-attention, cross-attention (unless `context_width` is 0) and a GEGLU layer over the cells of a volume.

    With `projected`, they lie between the projections `enter` and `leave` and an outer skip, as in Diffusion-SDF.
    """

    def __init__(self, width: int, head_count: int, context_width: int, expansion: int, projected: bool) -> None:
        super().__init__()
        self.enter = nn.Sequential(create_norm(width, 3), PointwiseConv(width, width)) if projected else nn.Identity()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 + bool(context_width)))
        self.within = Attention(width, head_count, width)
        self.to_text = Attention(width, head_count, context_width) if context_width else None
        self.gate = nn.Linear(width, expansion * width)
        self.widen = nn.Linear(width, expansion * width)
        self.narrow = nn.Linear(expansion * width, width)
        self.leave = zero_parameters(PointwiseConv(width, width)) if projected else None

    def forward(self, volume: Tensor, context: TokenBatch | None = None) -> Tensor:
        tokens = self.enter(volume).flatten(2).mT
        normalized = self.norms[0](tokens)
        tokens = tokens + self.within(normalized, normalized)
        if self.to_text is not None and context is not None:
            tokens = tokens + self.to_text(self.norms[1](tokens), *context)
        normalized = self.norms[-1](tokens)
        tokens = tokens + self.narrow(self.widen(normalized) * F.gelu(self.gate(normalized)))
        output = tokens.unflatten(1, volume.shape[2:]).movedim(-1, 1)
        return output if self.leave is None else volume + self.leave(output)
