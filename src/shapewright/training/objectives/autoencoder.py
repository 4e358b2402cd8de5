"""The autoencoder's objective: L1 reconstruction from a noised latent, and a weak KL term."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from shapewright.config.networks import AUTOENCODER_RESOLUTION, LATENT_RESOLUTION
from shapewright.config.training import AutoencoderTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.networks.autoencoder import Autoencoder
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, sample_grid_batch

MAX_VALIDATION_SHAPE_COUNT = 48
VALIDATION_BATCH_SIZE = 4


class AutoencoderObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0}

    def __init__(self, store: ShapeStore, settings: AutoencoderTraining, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.quantization_step = store.settings.truncation / QUANTIZED_MAX  # in cells
        train_rows, val_rows = (
            store.select_shapes(split, settings.training.categories).index for split in ("train", "val")
        )
        grids = store.get_array(AUTOENCODER_RESOLUTION)
        self.train_grids = RowLoader(grids, train_rows, device)
        self.val_grids = RowLoader(grids, val_rows[:MAX_VALIDATION_SHAPE_COUNT], device)

    def build_network(self) -> Autoencoder:
        return Autoencoder(self.settings.network)

    def sample_batch(self) -> Batch:
        _, grids = sample_grid_batch(self.train_grids, self.settings.training)
        latent_size = [LATENT_RESOLUTION] * 3
        posterior_noise, latent_noise = torch.randn(
            2, len(grids), self.settings.network.channels, *latent_size, device=self.device
        )
        noise_scales = self.settings.latent_noise * torch.rand(len(grids), 1, 1, 1, 1, device=self.device)
        patch_uniforms = torch.rand(len(grids), *latent_size, device=self.device)
        return grids, posterior_noise, noise_scales * latent_noise, patch_uniforms

    def compute_loss(
        self, network: Autoencoder, grids: Tensor, posterior_noise: Tensor, latent_noise: Tensor, patch_uniforms: Tensor
    ) -> Tensor:
        """`patch_uniforms` has one uniform random number per patch, with which the decoder subsamples its loss."""
        tsdfs = network.normalize_tsdf(grids.float().mul_(self.quantization_step))
        posterior = network.encode(tsdfs)
        # Noise in proportion to a latent's standard deviation makes the decoder robust to errors in generated latents.
        latents = (
            posterior.reparameterize(posterior_noise) + posterior.mean.std((1, 2, 3, 4), keepdim=True) * latent_noise
        )
        reconstruction_loss = network.decoder.compute_reconstruction_loss(latents, tsdfs, patch_uniforms)
        return reconstruction_loss + self.settings.kl_weight * posterior.compute_kl_divergence()

    def reconstruct_val_grids(self, network: Autoencoder, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the normalized TSDFs of the validation shapes at `indices`, and their reconstructions."""
        tsdfs = network.normalize_tsdf(self.val_grids[indices] * self.quantization_step)
        return tsdfs, network.decode(network.encode(tsdfs).mean).float().clamp(0, 2)

    def compute_validation_metrics(self, network: Autoencoder) -> dict[str, float]:
        errors, ious = [], []
        for indices in torch.arange(len(self.val_grids)).split(VALIDATION_BATCH_SIZE):
            tsdfs, reconstructions = self.reconstruct_val_grids(network, indices)
            expected, predicted = (tsdfs > 1).flatten(1), (reconstructions > 1).flatten(1)
            errors += (reconstructions - tsdfs).abs().flatten(1).mean(1).tolist()
            ious += ((expected & predicted).sum(1) / (expected | predicted).sum(1)).tolist()
        return {"val_loss": float(np.mean(errors)), "val_iou": float(np.mean(ious))}

    def generate_previews(self, network: Autoencoder) -> Previews:
        indices = torch.arange(len(self.val_grids))[: PREVIEW_COUNT // 2]
        pairs = zip(*self.reconstruct_val_grids(network, indices), strict=True)
        return [preview for pair in pairs for preview in zip(("held out", "reconstructed"), pair, strict=True)]
