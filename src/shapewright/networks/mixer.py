"""The default 32³ denoiser: an MLP-Mixer (Tolstikhin et al. 2021) on blocks of cells, conditioned on a descriptor."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION, MixerSpec
from shapewright.networks.blocks import (
    concatenate_mirrored_halves,
    depth_to_space,
    embed_sinusoidal,
    space_to_depth,
    split_mirrored_halves,
    zero_parameters,
)
from shapewright.networks.descriptors import DescriptorBasis
from shapewright.networks.fields import clamp_straight_through

PATCH_SIZE = 4
PATCHES_PER_AXIS = BASE_RESOLUTION // PATCH_SIZE
NOISE_FEATURE_COUNT = 64
EMBEDDING_WIDTH = 128


class ModulatedMlp(nn.Module):
    """Two linear layers on a normalized input, which a condition scales and shifts. It starts as zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 2 * width)
        self.project = zero_parameters(nn.Linear(2 * width, width))

    def forward(self, normalized: Tensor, modulation: Tensor) -> Tensor:
        scale, shift = modulation.chunk(2, dim=-1)
        return self.project(F.silu(self.expand(torch.addcmul(shift, normalized, 1 + scale))))


class MixerBlock(nn.Module):
    """Mixes the tokens by one dense matrix, which costs less than a 3³ convolution, and then the channels by an MLP."""

    def __init__(self, token_count: int, width: int) -> None:
        super().__init__()
        self.token_mixer = zero_parameters(nn.Linear(token_count, token_count, bias=False))
        self.mlp = ModulatedMlp(width)

    def forward(self, tokens: Tensor, modulation: Tensor) -> Tensor:
        normalized = F.layer_norm(tokens, tokens.shape[-1:])
        mixed = torch.baddbmm(normalized, self.token_mixer.weight.expand(len(tokens), -1, -1), normalized)
        return tokens + self.mlp(mixed, modulation)


class MixerDenoiser(nn.Module):
    """Predicts the clean 32³ normalized TSDF, conditioned on a descriptor in `basis`.

    The descriptor modulates every block, and its linear decoding is an input. The output is a prediction plus the noisy
    input times a gate for each cell, so that detail need not pass through the tokens.
    """

    def __init__(self, spec: MixerSpec) -> None:
        super().__init__()
        self.spec = spec
        width, half_count = spec.network.width, 1 + spec.paired
        token_count, cells_per_token = PATCHES_PER_AXIS**3 // half_count, half_count * PATCH_SIZE**3
        self.basis = DescriptorBasis(spec.network.components)
        self.embedding = nn.Sequential(
            nn.Linear(NOISE_FEATURE_COUNT + spec.network.components, EMBEDDING_WIDTH),
            nn.SiLU(),
            zero_parameters(nn.Linear(EMBEDDING_WIDTH, 2 * width * spec.network.blocks)),
        )
        self.noisy_stem = nn.Linear(cells_per_token, width)
        self.descriptor_stem = nn.Linear(cells_per_token // 8, width)
        self.positions = nn.Parameter(0.5 * torch.randn(token_count, width))
        self.blocks = nn.ModuleList(MixerBlock(token_count, width) for _ in range(spec.network.blocks))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, cells_per_token)
        self.gate = zero_parameters(nn.Linear(width, cells_per_token))

    def convert_to_tokens(self, volume: Tensor) -> Tensor:
        """Map (batch, 1, n, n, n) to (batch, tokens, cells per token)."""
        patch_size = volume.shape[-1] // PATCHES_PER_AXIS
        volume = concatenate_mirrored_halves(volume) if self.spec.paired else volume
        return space_to_depth(volume, patch_size).flatten(2).mT

    def convert_to_volume(self, tokens: Tensor) -> Tensor:
        """Invert `convert_to_tokens` at 32³."""
        volume = depth_to_space(tokens.mT.unflatten(2, (-1, PATCHES_PER_AXIS, PATCHES_PER_AXIS)), PATCH_SIZE)
        return split_mirrored_halves(volume) if self.spec.paired else volume

    def forward(self, noisy: Tensor, noise_input: Tensor, descriptors: Tensor) -> Tensor:
        features = torch.cat([embed_sinusoidal(noise_input, NOISE_FEATURE_COUNT), descriptors], dim=1)
        modulations = self.embedding(features)[:, None].chunk(len(self.blocks), dim=2)
        noisy_tokens, decoded_tokens = map(self.convert_to_tokens, (noisy, self.basis.decode(descriptors)))
        tokens = self.noisy_stem(noisy_tokens) + (self.descriptor_stem(decoded_tokens) + self.positions)
        for block, modulation in zip(self.blocks, modulations, strict=True):
            tokens = block(tokens, modulation)
        tokens = F.silu(self.norm(tokens))
        prediction = torch.addcmul(self.head(tokens), self.gate(tokens), noisy_tokens)
        return clamp_straight_through(self.convert_to_volume(prediction))

    def bind_condition(self, descriptors: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for `descriptors` (batch, components)."""
        return partial(self, descriptors=descriptors)
