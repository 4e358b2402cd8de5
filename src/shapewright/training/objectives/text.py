"""The text model's objective: denoise a shape's latent, conditioned on one of its captions or on the empty caption."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import DenoiserSpec
from shapewright.config.training import TextTraining
from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.networks.autoencoder import Posterior
from shapewright.networks.blocks import CUDA_LENGTH_MULTIPLE, TokenBatch
from shapewright.networks.uinu import UinUNet
from shapewright.runtime.devices import is_asynchronous
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, fits_in_memory
from shapewright.training.validation import compute_frechet_distance, generate_validation_samples

MAX_VALIDATION_PAIR_COUNT = 512
VALIDATION_BATCH_SIZE = 32
FRECHET_BATCH_COUNT = 4  # the validation batches that are also sampled
MAX_STANDARDIZATION_TEXT_COUNT = 2000
CHIRAL_CAPTION_PATTERN = r"(?i)\b(?:left|right)\b"  # mirroring the shape would make such a caption false


class TokenLoader:
    """Batches of caption embeddings. An asynchronous device gets one sequence length, and all tokens if they fit."""

    def __init__(self, embeddings: Embeddings, device: torch.device) -> None:
        self.embeddings, self.device = embeddings, device
        max_length = int(np.diff(embeddings.offsets).max())
        self.padded_length = max_length + -max_length % CUDA_LENGTH_MULTIPLE
        self.offsets = torch.from_numpy(embeddings.offsets).to(device)
        self.loaded_tokens = None
        tokens = embeddings.tokens
        if is_asynchronous(device) and isinstance(tokens, np.ndarray) and fits_in_memory(tokens.nbytes, device):
            self.loaded_tokens = torch.from_numpy(tokens).to(device)

    def __getitem__(self, text_indices: Tensor) -> TokenBatch:
        if self.loaded_tokens is not None:
            rows = self.offsets[text_indices, None] + torch.arange(self.padded_length, device=self.device)
            mask = rows < self.offsets[text_indices + 1, None]
            return TokenBatch(self.loaded_tokens[rows * mask].float() * mask[..., None], mask)
        sequences = [self.embeddings.get_sequence(index) for index in text_indices.tolist()]
        batch = TokenBatch.from_sequences(sequences, self.device)
        if not is_asynchronous(self.device):
            return batch
        padding = self.padded_length - batch.mask.shape[1]
        return TokenBatch(F.pad(batch.tokens, (0, 0, 0, padding)), F.pad(batch.mask, (0, padding)))


class TextObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0, "val_frechet": 0.25}

    def __init__(
        self,
        store: ShapeStore,
        latents: Latents,
        embeddings: Embeddings,
        settings: TextTraining,
        device: torch.device,
        decode: Callable[[Tensor], Tensor],
    ) -> None:
        """`decode` converts latents to normalized TSDFs, for previews."""
        self.embeddings, self.settings, self.device, self.decode = embeddings, settings, device, decode
        self.posteriors = RowLoader(latents.posteriors, range(latents.posteriors.shape[0]), device)
        self.latent_scale, self.token_loader = latents.scale, TokenLoader(embeddings, device)
        self.train_pairs, self.val_pairs = (
            self.list_caption_pairs(store.select_shapes(split, settings.training.categories))
            for split in ("train", "val")
        )
        self.device_train_pairs = torch.from_numpy(self.train_pairs).to(device)

    def list_caption_pairs(self, shapes: pd.DataFrame) -> np.ndarray:
        """Return (pairs, 3): for each caption of each shape, the shape's row, the text index, and 1 if mirrorable."""
        pairs = shapes.reset_index(names="row").merge(self.embeddings.table, on="id")
        pairs["mirror"] = ~pairs["caption"].str.contains(CHIRAL_CAPTION_PATTERN) & self.settings.training.mirror
        return pairs[["row", "text", "mirror"]].to_numpy(np.int64)

    def build_network(self) -> UinUNet:
        channels, text_width = self.posteriors.array.shape[3], self.embeddings.tokens.shape[1]
        network = UinUNet(DenoiserSpec(network=self.settings.network, channels=channels, text_width=text_width))
        if network.reader is not None:
            pair_indices = torch.randperm(len(self.train_pairs))[:MAX_STANDARDIZATION_TEXT_COUNT].numpy()
            text_indices = [0, *self.train_pairs[pair_indices, 1]]
            tokens = np.concatenate([self.embeddings.get_sequence(index) for index in text_indices])
            network.reader.fit_standardization(torch.from_numpy(tokens).float())
        return network

    def create_batch(self, pairs: Tensor | np.ndarray, caption_dropout: float) -> Batch:
        """Return the tokens, the token mask and the diffusion inputs of `pairs`."""
        count, device = len(pairs), self.device
        rows, text_indices, is_mirrorable = torch.as_tensor(pairs, device=device).T
        text_indices = text_indices * (torch.rand(count, device=device) >= caption_dropout)  # 0 is the empty caption
        mirror_indices = is_mirrorable * torch.randint(2, (count,), device=device)
        moments = self.posteriors[rows][torch.arange(count, device=device), mirror_indices]
        posterior = Posterior(*moments.float().unbind(1))
        clean = posterior.reparameterize(torch.randn_like(posterior.mean)) * self.latent_scale
        return *self.token_loader[text_indices], *sample_diffusion_inputs(clean)

    def sample_batch(self) -> Batch:
        indices = torch.randint(len(self.train_pairs), (self.settings.training.batch,), device=self.device)
        return self.create_batch(self.device_train_pairs[indices], self.settings.caption_dropout)

    def compute_loss(self, network: UinUNet, tokens: Tensor, mask: Tensor, *diffusion_inputs: Tensor) -> Tensor:
        denoiser = network.bind_condition(TokenBatch(tokens, mask))
        return compute_denoising_loss(denoiser, self.settings.diffusion, *diffusion_inputs)

    def generate_latents(self, network: UinUNet, batch: Batch) -> Tensor:
        tokens, mask, clean, *_ = batch
        denoiser = network.bind_condition(TokenBatch(tokens, mask))
        return generate_validation_samples(denoiser, clean, self.settings.diffusion)

    def compute_validation_metrics(self, network: UinUNet) -> dict[str, float]:
        """Also score samples: on a few hundred shapes, `val_loss` rises long before the samples stop improving."""
        pair_count = min(MAX_VALIDATION_PAIR_COUNT, 8 * len(self.val_pairs))
        index_batches = torch.randint(len(self.val_pairs), (pair_count,)).split(VALIDATION_BATCH_SIZE)
        loss_sum, real, generated = 0.0, [], []
        for batch_index, indices in enumerate(index_batches):
            _, _, clean, *_ = batch = self.create_batch(self.val_pairs[indices.numpy()], caption_dropout=0)
            loss_sum += float(self.compute_loss(network, *batch)) * len(indices)
            if batch_index < FRECHET_BATCH_COUNT:
                real.append(clean)
                generated.append(self.generate_latents(network, batch))
        distance = compute_frechet_distance(torch.cat(generated), torch.cat(real))
        return {"val_loss": loss_sum / pair_count, "val_frechet": distance}

    def generate_previews(self, network: UinUNet) -> Previews:
        pairs = self.val_pairs[torch.randperm(len(self.val_pairs))[:PREVIEW_COUNT].numpy()]
        captions = self.embeddings.table.drop_duplicates("text").set_index("text")["caption"][pairs[:, 1]]
        latents = self.generate_latents(network, self.create_batch(pairs, caption_dropout=0))
        return list(zip(captions, self.decode(latents / self.latent_scale), strict=True))
