"""The prior: a small denoiser of shape descriptors, conditioned on a category or on the features of a caption."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import PriorSpec
from shapewright.networks.blocks import embed_sinusoidal, zero_parameters
from shapewright.networks.mixer import ModulatedMlp

NOISE_FEATURE_COUNT = 32
EMPTY_CAPTION_WEIGHT = 0.1


class PriorCondition(NamedTuple):
    """The only input through which a prompt affects a shape. Any encoder's vector, of an image too, fits `features`."""

    features: Tensor  # (batch, feature_width); `Prior.empty_features` for no caption
    category_indices: Tensor  # (batch,): one more than the index in `spec.categories`; 0 for no category


def pool_tokens(sequences: Iterable[np.ndarray]) -> Tensor:
    """Return (captions, width): the mean of each sequence of CLIP token embeddings."""
    return torch.from_numpy(np.stack([sequence.mean(0, dtype=np.float32) for sequence in sequences]))


class Prior(nn.Module):
    """A residual MLP. Descriptors have the shape (batch, components, 1, 1, 1), so that every sampler accepts them."""

    feature_mean: Tensor  # (feature_width,), of the training captions
    feature_deviation: Tensor  # (feature_width,)
    empty_features: Tensor  # (feature_width,), of the empty caption: sampling without a prompt needs no encoder

    def __init__(self, spec: PriorSpec) -> None:
        super().__init__()
        self.spec = spec
        width = spec.network.width
        self.stem = nn.Linear(spec.components + NOISE_FEATURE_COUNT, width)
        self.caption = zero_parameters(nn.Linear(spec.feature_width, width)) if spec.feature_width else None
        self.categories = zero_parameters(nn.Embedding(len(spec.categories) + 1, width))
        self.modulation = zero_parameters(nn.Linear(NOISE_FEATURE_COUNT, 2 * width * spec.network.blocks))
        self.blocks = nn.ModuleList(ModulatedMlp(width) for _ in range(spec.network.blocks))
        self.head = zero_parameters(nn.Linear(width, spec.components))
        self.register_buffer("feature_mean", torch.zeros(spec.feature_width))
        self.register_buffer("feature_deviation", torch.ones(spec.feature_width))
        self.register_buffer("empty_features", torch.zeros(spec.feature_width))

    def fit_standardization(self, features: Tensor, empty_features: Tensor) -> None:
        """Include the empty caption in the deviation, which is otherwise 0 if all shapes have the same caption."""
        self.empty_features.copy_(empty_features)
        self.feature_mean.copy_(features.mean(0))
        variance = features.var(0, correction=0) + EMPTY_CAPTION_WEIGHT * (empty_features - self.feature_mean).square()
        self.feature_deviation.copy_(variance.sqrt().clamp(min=1e-2))

    def create_null_condition(self) -> PriorCondition:
        """Return a batch of one, with neither a caption nor a category."""
        return PriorCondition(self.empty_features[None], self.empty_features.new_zeros(1, dtype=torch.long))

    def forward(self, noisy: Tensor, noise_input: Tensor, condition: PriorCondition) -> Tensor:
        noise_features = embed_sinusoidal(noise_input / 10, NOISE_FEATURE_COUNT)
        hidden = self.stem(torch.cat([noisy.flatten(1), noise_features], 1))
        hidden = hidden + self.categories(condition.category_indices)
        if self.caption is not None:
            hidden = hidden + self.caption((condition.features - self.feature_mean) / self.feature_deviation)
        modulations = self.modulation(noise_features).chunk(len(self.blocks), dim=1)
        for block, modulation in zip(self.blocks, modulations, strict=True):
            hidden = hidden + block(F.layer_norm(hidden, hidden.shape[-1:]), modulation)
        return self.head(hidden).float().view_as(noisy)

    def bind_condition(self, condition: PriorCondition) -> Callable[[Tensor, Tensor], Tensor]:
        return partial(self, condition=condition)
