"""The UinU-Net of Diffusion-SDF (section 3.2): a U-Net in parallel with a pointwise inner network."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import LATENT_RESOLUTION, DenoiserSpec
from shapewright.networks.blocks import (
    PointwiseConv,
    PositionEmbedding,
    ResidualBlock,
    TokenBatch,
    TransformerBlock,
    create_conv,
    create_preactivated_conv,
    depth_to_space,
    embed_sinusoidal,
    space_to_depth,
    zero_parameters,
)
from shapewright.networks.unet import Level, UNet


class LatentBlock(nn.Module):
    """A residual block conditioned on the embedding, then optionally a transformer that attends to the tokens."""

    def __init__(
        self, spec: DenoiserSpec, in_channels: int, out_channels: int, kernel_size: int, has_attention: bool
    ) -> None:
        super().__init__()
        settings = spec.network
        context_width = settings.widths[0] if settings.text_summary else spec.text_width
        self.residual = ResidualBlock(in_channels, out_channels, kernel_size, 4 * settings.widths[0])
        self.transformer = (
            TransformerBlock(out_channels, settings.heads, context_width, settings.feed_forward, settings.kernel > 1)
            if has_attention
            else None
        )

    def forward(self, volume: Tensor, embedding: Tensor, context: TokenBatch) -> Tensor:
        volume = self.residual(volume, embedding)
        return volume if self.transformer is None else self.transformer(volume, context)


class InnerNetwork(nn.Module):
    """Pointwise blocks at full latent resolution. Only its transformers exchange information between cells."""

    def __init__(self, spec: DenoiserSpec, in_channels: int, resolution: int) -> None:
        super().__init__()
        width, depth, has_attention = spec.network.inner_width, spec.network.inner_depth, spec.network.inner_attention
        self.stem = nn.Sequential(PointwiseConv(in_channels, width), PositionEmbedding(width, resolution))
        self.encoder = nn.ModuleList(LatentBlock(spec, width, width, 1, has_attention) for _ in range(depth))
        self.middle = nn.ModuleList(
            [LatentBlock(spec, width, width, 1, has_attention), LatentBlock(spec, width, width, 1, False)]
        )
        self.decoder = nn.ModuleList(LatentBlock(spec, 2 * width, width, 1, has_attention) for _ in range(depth + 1))

    def forward(self, volume: Tensor, embedding: Tensor, context: TokenBatch) -> list[Tensor]:
        """Return the output of the middle blocks, then that of each decoder block."""
        skips = [self.stem(volume)]
        for block in self.encoder:
            skips.append(block(skips[-1], embedding, context))
        hidden = skips[-1]
        for block in self.middle:
            hidden = block(hidden, embedding, context)
        outputs = [hidden]
        for block in self.decoder:
            outputs.append(block(torch.cat([outputs[-1], skips.pop()], dim=1), embedding, context))
        return outputs


class TokenAdapter(nn.Module):
    """Standardizes the tokens, projects them to `width` once for all blocks, and pools them for the embedding."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, token_width: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(token_width))
        self.register_buffer("deviation", torch.ones(token_width))
        self.narrow = nn.Sequential(nn.Linear(token_width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.norm = nn.LayerNorm(width)
        self.summarise = nn.Linear(width, 4 * width)

    def fit_standardization(self, tokens: Tensor) -> None:
        """Fit to `tokens` (count, width). CLIP's tokens have a large common component that masks their differences."""
        self.mean.copy_(tokens.mean(0))
        self.deviation.copy_(tokens.std(0) + 1e-3)

    def forward(self, context: TokenBatch) -> tuple[TokenBatch, Tensor]:
        tokens = self.norm(self.narrow((context.tokens - self.mean) / self.deviation))
        pooled = (tokens * context.mask[..., None]).sum(1) / context.mask.sum(1, keepdim=True).sqrt()
        return TokenBatch(tokens, context.mask), self.summarise(pooled)


class UinUNet(nn.Module):
    """Denoises latents, conditioned on sequences of tokens of width `spec.text_width`."""

    def __init__(self, spec: DenoiserSpec) -> None:
        super().__init__()
        self.spec = spec
        settings = spec.network
        kernel_size, width = settings.kernel, settings.widths[0]
        channels, resolution = spec.channels * settings.fold**3, LATENT_RESOLUTION // settings.fold
        self.time = nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, 4 * width))
        self.reader = TokenAdapter(spec.text_width, width) if settings.text_summary else None
        self.inner = InnerNetwork(spec, channels, resolution) if settings.inner_network else None
        self.inner_skip_count = settings.inner_depth + 1 if settings.inner_network and settings.inner_concat else 0
        self.stem = nn.Sequential(create_conv(channels, width, kernel_size), PositionEmbedding(width, resolution))

        def create_block(in_channels: int, level: Level, allow_attention: bool) -> LatentBlock:
            return LatentBlock(spec, in_channels, level.width, kernel_size, allow_attention)

        levels = [Level(level_width, settings.blocks, kernel_size) for level_width in settings.widths]
        self.outer = UNet(levels, create_block, extra_widths=[settings.inner_width] * self.inner_skip_count)
        self.head = create_preactivated_conv(width + (settings.inner_width if self.inner else 0), channels, kernel_size)
        zero_parameters(self.head[-1])

    def forward(self, noisy: Tensor, noise_input: Tensor, context: TokenBatch) -> Tensor:
        """Map `noisy` (batch, channels, 8, 8, 8) and `noise_input` (batch,) to a prediction shaped like `noisy`."""
        settings = self.spec.network
        embedding = self.time(embed_sinusoidal(noise_input, settings.widths[0]))
        if self.reader is not None:
            context, pooled = self.reader(context)
            embedding = embedding + pooled
        embedding = F.silu(embedding)
        volume = space_to_depth(noisy, settings.fold)
        inner_outputs = self.inner(volume, embedding, context) if self.inner else []
        hidden = self.outer(self.stem(volume), embedding, context, extra_inputs=inner_outputs[: self.inner_skip_count])
        return depth_to_space(self.head(torch.cat([hidden, *inner_outputs[-1:]], dim=1)), settings.fold).float()

    def bind_condition(self, context: TokenBatch) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for one token sequence per sample."""
        return partial(self, context=context)
