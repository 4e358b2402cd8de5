"""The text-conditioned generator (prompt to latents to a 64³ grid), and detection of out-of-domain prompts."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shapewright.config.model import PromptMetadata, TextMetadata
from shapewright.config.networks import AUTOENCODER_RESOLUTION, LATENT_RESOLUTION
from shapewright.config.training import GuidedSampler
from shapewright.diffusion.conditioning import Denoiser, bind_guided_condition
from shapewright.diffusion.samplers import NoiseSampler, sample_from_noise
from shapewright.generation.sampling import (
    SAMPLING_BATCH_SIZE,
    Seed,
    convert_to_field,
    convert_to_tsdfs,
    create_noise_sampler,
    select_grid_batch_size,
)
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.acceleration import AcceleratedDenoiser
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.blocks import TokenBatch
from shapewright.networks.uinu import UinUNet
from shapewright.runtime.devices import create_autocast

if TYPE_CHECKING:
    from shapewright.networks.clip import Clip

MAX_CONV_DECODER_BATCH_SIZE = 4  # its activations have many channels at 64³
MAX_HEAD_NOUN_COUNT = 2000
MIN_HEAD_FRACTION = 0.1  # of a word's occurrences, in which it must be the head noun
MODIFIER_START = re.compile(r"[,.;:]|\b(?:with|without|on|in|for|that|which|has|having|made|standing on|featuring)\b")


class TextRequest(NamedTuple):
    tokens: np.ndarray  # CLIP token embeddings of the prompt: (length, width)
    seed: Seed


class PromptEncoder:
    """The base of the generators that take prompts."""

    metadata: PromptMetadata
    device: torch.device

    @cached_property
    def clip(self) -> "Clip":
        from shapewright.networks.clip import Clip

        return Clip(self.metadata.text_encoder, self.device)

    def embed_prompts(self, prompts: Sequence[str]) -> list[np.ndarray]:
        """Return the token embeddings of each prompt. CLIP is not loaded if `prompts` is empty."""
        return self.clip.encode_texts(prompts, self.metadata.text_encoder.padded) if prompts else []


@dataclass
class TextGenerator(PromptEncoder):
    """Latent diffusion conditioned on CLIP token embeddings. `empty_tokens` is the embedding of the empty prompt."""

    metadata: TextMetadata
    grid: GridSettings
    autoencoder: Autoencoder
    denoiser: UinUNet
    device: torch.device

    @property
    def sampler(self) -> GuidedSampler:
        return self.metadata.sampler

    @cached_property
    def accelerated_denoiser(self) -> AcceleratedDenoiser:
        return AcceleratedDenoiser(self.denoiser)

    def create_latent_noise_sampler(self, requests: Sequence[TextRequest]) -> NoiseSampler:
        latent_shape = (self.denoiser.spec.channels, *[LATENT_RESOLUTION] * 3)
        return create_noise_sampler([request.seed for request in requests], latent_shape, self.device)

    def bind_prompts(self, requests: Sequence[TextRequest], empty_tokens: np.ndarray, guidance: float) -> Denoiser:
        """Return the denoiser conditioned on the prompts of `requests`, with classifier-free guidance."""
        condition = TokenBatch.from_sequences([request.tokens for request in requests], self.device)
        null_condition = TokenBatch.from_sequences([empty_tokens], self.device)
        return bind_guided_condition(self.accelerated_denoiser, condition, null_condition, guidance)

    @torch.no_grad()
    def sample_latents(
        self, requests: Sequence[TextRequest], empty_tokens: np.ndarray, sampler: GuidedSampler
    ) -> Tensor:
        """Return one batch of latents, still multiplied by `metadata.latent_scale`."""
        denoiser = self.bind_prompts(requests, empty_tokens, sampler.guidance)
        sample_noise = self.create_latent_noise_sampler(requests)
        with create_autocast(self.device):
            return sample_from_noise(denoiser, sample_noise, self.metadata.diffusion, sampler, self.device)

    def sample_shapes(
        self, requests: Sequence[TextRequest], empty_tokens: np.ndarray, sampler: GuidedSampler
    ) -> Iterator[Tsdf]:
        """Yield one shape per request, without postprocessing."""
        for start in range(0, len(requests), SAMPLING_BATCH_SIZE):
            latents = self.sample_latents(requests[start : start + SAMPLING_BATCH_SIZE], empty_tokens, sampler)
            yield from self.decode_latents(latents / self.metadata.latent_scale)

    def decode_latents(self, latents: Tensor) -> Iterator[Tsdf]:
        """Decode unscaled `latents` (batch, channels, 8, 8, 8)."""
        batch_size = select_grid_batch_size(AUTOENCODER_RESOLUTION, self.device)
        if self.autoencoder.spec.backbone == "conv":
            batch_size = min(batch_size, MAX_CONV_DECODER_BATCH_SIZE)
        for batch in latents.split(batch_size):
            with torch.no_grad(), create_autocast(self.device):
                normalized_tsdfs = self.autoencoder.decode(batch)
            yield from convert_to_tsdfs(normalized_tsdfs, self.autoencoder.spec.truncation, self.grid)

    def decode(self, latent: Tensor) -> Tsdf:
        """Decode one unscaled latent (channels, 8, 8, 8)."""
        return next(self.decode_latents(latent[None]))

    @torch.no_grad()
    def reconstruct_shape(self, shape: Tsdf) -> Tsdf:
        """Encode and decode a 64³ shape. The reconstruction is an upper bound on this generator's fidelity."""
        normalized_tsdf = convert_to_field(shape, self.autoencoder.spec.truncation, self.device)
        return self.decode(self.autoencoder.encode(normalized_tsdf).mean[0])


def extract_stems(text: str) -> list[str]:
    """Split `text` into lowercase words, stemmed so that the singular and the plural usually match."""
    return [re.sub(r"(?<=..)(?:ves|es|[sef])$", "", word) for word in re.findall(r"[^\W\d_]+", text.casefold())]


def extract_head_nouns(captions: Iterable[str]) -> tuple[str, ...]:
    """Return the most frequent head nouns of `captions`, stemmed and sorted.

    The head noun is the last word before any postmodifier: "chair" in "a red chair with arms".
    """
    word_counts, head_counts = Counter[str](), Counter[str]()
    for caption in set(captions):
        word_counts.update(extract_stems(caption))
        head_counts.update(extract_stems(MODIFIER_START.split(caption.casefold())[0])[-1:])
    ranking = sorted(
        (-count, word) for word, count in head_counts.items() if count >= MIN_HEAD_FRACTION * word_counts[word]
    )
    return tuple(sorted(word for _, word in ranking[:MAX_HEAD_NOUN_COUNT]))


def is_out_of_domain(prompt: str, head_nouns: Collection[str]) -> bool:
    """Return whether `prompt` contains none of the training captions' `head_nouns`.

    CLIP similarity cannot decide this: "a red dragon" is as close to some training caption as many valid prompts are.
    """
    return bool(prompt and head_nouns) and not set(extract_stems(prompt)).intersection(head_nouns)
