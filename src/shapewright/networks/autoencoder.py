"""The patch VAE of Diffusion-SDF (section 3.1): patches are encoded independently and decoded jointly."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import AUTOENCODER_RESOLUTION, LATENT_RESOLUTION, PATCH_SIZE, AutoencoderSettings
from shapewright.networks.blocks import (
    Downsample,
    PointwiseConv,
    ResidualBlock,
    SelfAttention,
    Upsample,
    create_conv,
    create_preactivated_conv,
    space_to_depth,
)
from shapewright.networks.fields import clamp_straight_through, extract_padded_cubes, normalize_tsdf
from shapewright.runtime.devices import is_asynchronous

WINDOW_OVERLAP = 1  # cells by which an output window of `MlpDecoder` extends into each neighboring patch
WINDOW_SIZE = PATCH_SIZE + 2 * WINDOW_OVERLAP
EMPTY_WINDOW_FRACTION = 0.1  # of the empty windows, the fraction that contributes to the loss
LOG_VARIANCE_OFFSET = 6  # makes the initial posterior narrow, so that its noise does not mask the mean


class Posterior(NamedTuple):
    """A diagonal Gaussian over latents. Both tensors are (batch, channels, 8, 8, 8)."""

    mean: Tensor
    log_variance: Tensor

    def reparameterize(self, noise: Tensor) -> Tensor:
        """Transform standard normal `noise` into a sample."""
        return self.mean + (self.log_variance / 2).exp() * noise

    def compute_kl_divergence(self) -> Tensor:
        """Return the KL divergence from N(0, I), averaged over elements."""
        return (self.mean**2 + self.log_variance.exp() - 1 - self.log_variance).mean() / 2


def create_residual_blocks(in_channels: int, out_channels: int, kernel_size: int, count: int) -> list[nn.Module]:
    return [ResidualBlock(out_channels if index else in_channels, out_channels, kernel_size) for index in range(count)]


def create_bottleneck(width: int) -> list[nn.Module]:
    return [ResidualBlock(width, width, 3), SelfAttention(width), ResidualBlock(width, width, 3)]


class MlpEncoder(nn.Sequential):
    """Maps each flattened patch to its mean and log-variance."""

    def __init__(self, settings: AutoencoderSettings) -> None:
        width = settings.widths[0]
        blocks = create_residual_blocks(width, width, 1, settings.blocks)
        super().__init__(
            PointwiseConv(PATCH_SIZE**3, width), *blocks, create_preactivated_conv(width, 2 * settings.channels, 1)
        )

    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(patches.reshape(-1, PATCH_SIZE**3))


class ConvEncoder(nn.Sequential):
    """The paper's encoder, which downsamples each patch to one cell."""

    def __init__(self, settings: AutoencoderSettings) -> None:
        widths = settings.widths
        layers = [create_conv(1, widths[0], 3)]
        for level, width in enumerate(widths):
            previous_width = widths[max(level - 1, 0)]
            # Constructed at level 0 too: its initialization advances the random state that later layers depend on.
            downsample = Downsample(previous_width, previous_width, 3)
            layers += [downsample] if level else []
            layers += create_residual_blocks(previous_width, width, 3, settings.blocks)
        super().__init__(
            *layers, *create_bottleneck(widths[-1]), create_preactivated_conv(widths[-1], 2 * settings.channels, 3)
        )

    def forward(self, patches: Tensor) -> Tensor:
        return super().forward(patches.reshape(-1, 1, PATCH_SIZE, PATCH_SIZE, PATCH_SIZE)).flatten(1)


class ConvDecoder(nn.Sequential):
    """The paper's decoder, which upsamples the whole latent grid."""

    def __init__(self, settings: AutoencoderSettings) -> None:
        widths = settings.widths[::-1]
        layers = [create_conv(settings.channels, widths[0], 3), *create_bottleneck(widths[0])]
        for level, width in enumerate(widths):
            previous_width = widths[max(level - 1, 0)]
            upsample = Upsample(previous_width, previous_width, 3)  # at level 0 too, as in `ConvEncoder`
            layers += [upsample] if level else []
            layers += create_residual_blocks(previous_width, width, 3, settings.blocks)
        super().__init__(*layers, create_preactivated_conv(widths[-1], 1, 3))

    def compute_reconstruction_loss(self, latent: Tensor, tsdf: Tensor, uniform_noise: Tensor) -> Tensor:
        """Return the mean absolute error over the whole grid. Only `MlpDecoder` uses `uniform_noise`."""
        return F.l1_loss(self(latent).float(), tsdf)


def create_blending_matrix() -> Tensor:
    """Return the matrix (8 * WINDOW_SIZE, 64) that cross-fades the windows along one axis into the grid."""
    offsets = torch.arange(WINDOW_SIZE)
    cells = (torch.arange(LATENT_RESOLUTION)[:, None] * PATCH_SIZE - WINDOW_OVERLAP + offsets).flatten()
    ramp = (torch.minimum(offsets, offsets.flip(0)) + 0.5).repeat(LATENT_RESOLUTION)
    weights = (cells[:, None] == torch.arange(AUTOENCODER_RESOLUTION)) * ramp[:, None]
    return weights / weights.sum(0)


class MlpDecoder(nn.Module):
    """Predicts a window around each patch from the 3³ nearest latents. Overlapping the windows prevents seams."""

    blending_matrix: Tensor

    def __init__(self, settings: AutoencoderSettings) -> None:
        super().__init__()
        width = settings.widths[1]
        blocks = create_residual_blocks(width, width, 1, settings.blocks)
        self.draw = nn.Sequential(
            PointwiseConv(27 * settings.channels, width), *blocks, create_preactivated_conv(width, WINDOW_SIZE**3, 1)
        )
        self.register_buffer("blending_matrix", create_blending_matrix(), persistent=False)

    def forward(self, latent: Tensor) -> Tensor:
        windows = self.draw(extract_padded_cubes(latent, 3, 1).flatten(4).flatten(0, 3)).float().clamp(0, 2)
        tsdf = windows.reshape(-1, *[LATENT_RESOLUTION] * 3, *[WINDOW_SIZE] * 3).permute(0, 1, 4, 2, 5, 3, 6)
        tsdf = tsdf.reshape(-1, *[LATENT_RESOLUTION * WINDOW_SIZE] * 3)
        with torch.autocast(latent.device.type, enabled=False):
            for _ in range(3):
                tsdf = (tsdf @ self.blending_matrix).movedim(-1, 1)
        return tsdf[:, None]

    def compute_reconstruction_loss(self, latent: Tensor, tsdf: Tensor, uniform_noise: Tensor) -> Tensor:
        """Return the absolute error of the occupied windows and a subset of the empty ones, divided by all cells.

        `uniform_noise` (batch, 8, 8, 8), in [0, 1), selects the subset.
        """
        is_occupied = space_to_depth(tsdf, PATCH_SIZE).amax(1) > 0
        is_selected = is_occupied | (uniform_noise < EMPTY_WINDOW_FRACTION)
        indices = ... if is_asynchronous(tsdf.device) else is_selected.nonzero(as_tuple=True)
        target = extract_padded_cubes(tsdf, WINDOW_SIZE, PATCH_SIZE)[indices].reshape(-1, WINDOW_SIZE**3)
        neighborhoods = extract_padded_cubes(latent, 3, 1)[indices].reshape(len(target), -1)
        errors = (clamp_straight_through(self.draw(neighborhoods)) - target).abs().sum(1)
        return (errors * is_selected[indices].flatten()).sum() / (is_occupied.numel() * WINDOW_SIZE**3)


class Autoencoder(nn.Module):
    """Maps between a normalized TSDF (batch, 1, 64, 64, 64) and latents (batch, channels, 8, 8, 8)."""

    def __init__(self, spec: AutoencoderSettings) -> None:
        super().__init__()
        self.spec = spec
        self.encoder = MlpEncoder(spec) if spec.backbone == "mlp" else ConvEncoder(spec)
        self.decoder = MlpDecoder(spec) if spec.backbone == "mlp" else ConvDecoder(spec)

    def normalize_tsdf(self, distances: Tensor) -> Tensor:
        """Normalize signed `distances` in cells, (batch, 64, 64, 64), with this network's truncation."""
        return normalize_tsdf(distances, self.spec.truncation)

    def encode(self, tsdf: Tensor) -> Posterior:
        """Encode each patch. All empty patches share one encoder input, and their mean is shifted to 0."""
        patches = space_to_depth(tsdf, PATCH_SIZE).movedim(1, -1)
        is_occupied = patches.amax(-1) > 0
        is_dense = is_asynchronous(tsdf.device)
        rows = patches.flatten(0, 3) if is_dense else patches[is_occupied]
        moments = self.encoder(F.pad(rows, (0, 0, 1, 0))).float()  # row 0 is the empty patch
        if is_dense:
            patch_moments = moments[1:].unflatten(0, is_occupied.shape).where(is_occupied[..., None], moments[0])
        else:
            patch_moments = F.embedding(is_occupied.flatten().cumsum(0).view_as(is_occupied) * is_occupied, moments)
        mean, log_variance = patch_moments.movedim(-1, 1).chunk(2, dim=1)
        empty_mean = moments[0, : self.spec.channels, None, None, None]
        return Posterior(mean - empty_mean, (log_variance - LOG_VARIANCE_OFFSET).clamp(-30, 20))

    def decode(self, latent: Tensor) -> Tensor:
        return self.decoder(latent)

    @torch.no_grad()
    def encode_posteriors(self, distances: np.ndarray) -> np.ndarray:
        """Map signed `distances` in cells to (batch, 2, channels, 8, 8, 8): the mean and the log-variance."""
        tsdf = self.normalize_tsdf(torch.from_numpy(distances).to(next(self.parameters()).device))
        return torch.stack(list(self.encode(tsdf)), dim=1).cpu().numpy()
