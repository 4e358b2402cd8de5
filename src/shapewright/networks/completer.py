"""The completion networks of SDF-Diffusion (section 4.3): the 32³ U-Net, conditioned on a partial grid or on points."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION, CompleterSpec
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.point_networks import PointEncoder, splat_points
from shapewright.networks.voxel import ConditionEmbedding, GridUNet


def encode_partial_grid(tsdf: Tensor, depth: Tensor, truncation: float, offset: float) -> Tensor:
    """Return two channels: the known part of `tsdf`, and the unknown region. Where both are 0, space is known empty.

    `depth` (batch, x, y, z) is the signed distance into the known region, in cells. Near a cut, the distances of a
    complete shape leak the geometry beyond it, and those of a real partial shape do not. The largest contribution that
    the unknown region could make is therefore subtracted.
    """
    unknown = normalize_tsdf(depth - offset, truncation)
    return torch.cat([(tsdf - unknown).clamp(min=0), unknown], dim=1)


class Completer(nn.Module):
    """Predicts a complete 32³ normalized TSDF from points if `spec.encoder` is set, otherwise from a partial grid."""

    def __init__(self, spec: CompleterSpec) -> None:
        super().__init__()
        self.spec = spec
        self.embedding = ConditionEmbedding()
        self.encoder = PointEncoder(spec.encoder, BASE_RESOLUTION // spec.network.fold) if spec.encoder else None
        self.unet = GridUNet(
            spec.network,
            in_channels=3 if spec.encoder else 5,  # the noisy grid, the condition and its mirror image
            has_positions=spec.network.kernels[-1] == 1,
            feature_width=spec.encoder.width if spec.encoder else 0,
        )

    def bind_condition(self, partial_shapes: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """Return the denoiser for point clouds (batch, points, 3), or for the output of `encode_partial_grid`."""
        features, volume = {}, partial_shapes
        if self.encoder is not None:
            finest, volume = self.encoder(partial_shapes), splat_points(partial_shapes, BASE_RESOLUTION)
            for level in range(len(self.spec.network.widths)):
                features[finest.shape[-1] >> level] = F.avg_pool3d(finest, 2**level) if level else finest
        # A missing part often mirrors a known one, which is too far away for a convolution to read.
        volume = torch.cat([volume, volume.flip(2)], dim=1)

        def predict_clean(noisy: Tensor, noise_input: Tensor) -> Tensor:
            return self.unet(torch.cat([noisy, volume], dim=1), self.embedding(noise_input), features)

        return predict_clean
