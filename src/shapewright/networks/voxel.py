"""The U-Net of SDF-Diffusion (section 3.4), which denoises grids directly, and the 32³ generative model."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION, DESCRIPTOR_SIZE, GridNetworkSettings, VoxelSpec
from shapewright.networks.blocks import (
    PositionEmbedding,
    ResidualBlock,
    SelfAttention,
    TransformerBlock,
    concatenate_mirrored_halves,
    create_conv,
    create_preactivated_conv,
    depth_to_space,
    embed_sinusoidal,
    space_to_depth,
    split_mirrored_halves,
)
from shapewright.networks.fields import clamp_straight_through
from shapewright.networks.unet import Level, UNet

NOISE_FEATURE_COUNT = 64
HIDDEN_WIDTH = 128
EMBEDDING_WIDTH = 256


def create_embedding_mlp(in_features: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(in_features, HIDDEN_WIDTH), nn.SiLU(), nn.Linear(HIDDEN_WIDTH, EMBEDDING_WIDTH))


class ConditionEmbedding(nn.Module):
    """Embeds the inputs of AdaGN: the noise level, the category if there are several, and any shape descriptor."""

    def __init__(self, category_count: int = 0, has_descriptors: bool = False) -> None:
        super().__init__()
        self.time = create_embedding_mlp(NOISE_FEATURE_COUNT)
        self.category = (
            nn.Sequential(
                nn.Embedding(category_count, HIDDEN_WIDTH),
                nn.Linear(HIDDEN_WIDTH, EMBEDDING_WIDTH),
                nn.SiLU(),
                nn.Linear(EMBEDDING_WIDTH, EMBEDDING_WIDTH),
            )
            if category_count > 1
            else None
        )
        self.sketch = create_embedding_mlp(DESCRIPTOR_SIZE) if has_descriptors else None

    def forward(
        self, noise_input: Tensor, category_indices: Tensor | None = None, descriptors: Tensor | None = None
    ) -> Tensor:
        embedding = self.time(embed_sinusoidal(noise_input, NOISE_FEATURE_COUNT))
        if self.sketch is not None:
            embedding = embedding + self.sketch(descriptors)
        return F.silu(embedding if self.category is None else embedding + self.category(category_indices))


class GridBlock(nn.Module):
    """A residual block with AdaGN, optionally followed by attention."""

    def __init__(
        self, settings: GridNetworkSettings, in_channels: int, level: Level, has_attention: bool, feature_width: int
    ) -> None:
        super().__init__()
        self.residual = ResidualBlock(
            in_channels,
            level.width,
            level.kernel_size,
            EMBEDDING_WIDTH,
            adaptive=True,
            dropout=settings.dropout,
            feature_width=feature_width,
        )
        self.attention: nn.Module = nn.Identity()
        if has_attention and level.kernel_size == 1:
            self.attention = TransformerBlock(
                level.width, settings.heads, context_width=0, expansion=2, projected=False
            )
        elif has_attention:
            self.attention = SelfAttention(level.width, settings.heads)

    def forward(self, volume: Tensor, embedding: Tensor, features: Mapping[int, Tensor]) -> Tensor:
        return self.attention(self.residual(volume, embedding, features.get(volume.shape[-1])))


class GridUNet(nn.Module):
    """Maps `in_channels` channels on a grid to a normalized TSDF on the same grid, with attention at the last level.

    With `has_positions` it learns a position embedding, and so accepts only 32³ grids. With `mirrored` it runs on the
    left half of the grid, with the mirrored right half as extra channels; this loses no information.
    """

    def __init__(
        self,
        settings: GridNetworkSettings,
        in_channels: int,
        has_positions: bool,
        feature_width: int = 0,
        mirrored: bool = False,
    ) -> None:
        super().__init__()
        self.patch_size, self.mirrored = settings.fold, mirrored
        width, x_divisor = settings.widths[0], 1 + mirrored
        cells_per_patch = x_divisor * self.patch_size**3
        kernel_size = 3 if self.patch_size == 1 else 1
        levels = [Level(*level) for level in zip(settings.widths, settings.blocks, settings.kernels, strict=True)]

        def create_block(block_channels: int, level: Level, allow_attention: bool) -> GridBlock:
            return GridBlock(settings, block_channels, level, allow_attention and level is levels[-1], feature_width)

        self.stem = nn.Sequential(
            create_conv(in_channels * cells_per_patch, width, kernel_size),
            PositionEmbedding(width, BASE_RESOLUTION // self.patch_size, x_divisor) if has_positions else nn.Identity(),
        )
        self.body = UNet(levels, create_block)
        self.head = create_preactivated_conv(width, cells_per_patch, kernel_size)

    def forward(self, volume: Tensor, embedding: Tensor, features: Mapping[int, Tensor] | None = None) -> Tensor:
        """`features` maps the resolution of each level to a volume of `feature_width` channels."""
        if self.mirrored:
            volume = concatenate_mirrored_halves(volume)
        hidden = self.body(self.stem(space_to_depth(volume, self.patch_size)), embedding, features or {})
        prediction = depth_to_space(self.head(hidden), self.patch_size)
        return clamp_straight_through(split_mirrored_halves(prediction) if self.mirrored else prediction)


class VoxelDenoiser(nn.Module):
    """Predicts the clean 32³ normalized TSDF, conditioned on a label: an index into `spec.labels`."""

    category_indices: Tensor  # (labels,)
    sketches: Tensor  # (labels, DESCRIPTOR_SIZE): the mean shape descriptor of each cluster

    def __init__(self, spec: VoxelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embedding = ConditionEmbedding(len(spec.categories), bool(spec.clusters))
        self.unet = GridUNet(spec.network, 1, has_positions=spec.network.kernels[-1] == 1, mirrored=spec.paired)
        indices = [list(spec.categories).index(category) for category, _ in spec.labels]
        self.register_buffer("category_indices", torch.tensor(indices), persistent=False)
        self.register_buffer("sketches", torch.zeros(len(indices), DESCRIPTOR_SIZE), persistent=bool(spec.clusters))

    def forward(self, noisy: Tensor, noise_input: Tensor, labels: Tensor) -> Tensor:
        return self.unet(noisy, self.embedding(noise_input, self.category_indices[labels], self.sketches[labels]))

    def bind_condition(self, labels: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for `labels` (batch,)."""
        return partial(self, labels=labels)
