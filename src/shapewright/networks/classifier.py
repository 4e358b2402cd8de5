"""The voxel classifier of the Acc metric."""

from itertools import pairwise

from torch import Tensor, nn

from shapewright.config.networks import ClassifierSpec
from shapewright.networks.blocks import create_norm

CLASSIFIER_RESOLUTION = 32


def downsample_occupancy(occupancy: Tensor) -> Tensor:
    """Halve the resolution of bool (batch, x, y, z). A coarse cell is occupied if any of its 2³ fine cells is."""
    occupancy = occupancy[:, ::2] | occupancy[:, 1::2]
    occupancy = occupancy[:, :, ::2] | occupancy[:, :, 1::2]
    return occupancy[..., ::2] | occupancy[..., 1::2]


class Classifier(nn.Module):
    """Strided convolutions over 32³ occupancy, as in CLIP-Forge's classifier."""

    def __init__(self, spec: ClassifierSpec) -> None:
        super().__init__()
        self.spec = spec
        widths = spec.network.widths
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((1, *widths)):
            layers += [nn.Conv3d(in_channels, out_channels, 3, 2, 1), create_norm(out_channels, 3), nn.SiLU()]
        feature_count = widths[-1] * (CLASSIFIER_RESOLUTION >> len(widths)) ** 3
        self.layers = nn.Sequential(
            *layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(feature_count, len(spec.categories))
        )

    def forward(self, occupancy: Tensor) -> Tensor:
        """Map bool (batch, 64, 64, 64) to logits (batch, categories)."""
        return self.layers(downsample_occupancy(occupancy)[:, None].float()).float()
