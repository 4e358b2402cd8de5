"""The global shape descriptor: the leading principal components of a shape's normalized TSDF at 16³."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION

POOLED_RESOLUTION = BASE_RESOLUTION // 2
MIN_RELATIVE_DEVIATION = 1e-3  # of the first component's; a component below it is only rounding error


def pool_tsdfs(tsdfs: Tensor) -> Tensor:
    """Average normalized TSDFs (batch, 1, 32, 32, 32) over blocks of 2³ cells."""
    return F.avg_pool3d(tsdfs, 2)


class DescriptorBasis(nn.Module):
    """A linear map between pooled TSDFs and descriptors whose components have a mean variance of 1.

    Components are divided by the root of their standard deviation. Full whitening would spend the prior's capacity
    equally on the outline and on minor variation, and with none the descriptor noise would erase the later components.
    """

    mean: Tensor  # (cells,)
    directions: Tensor  # (components, cells): orthonormal, or zero beyond the rank of the data
    scales: Tensor  # (components,)

    def __init__(self, component_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(POOLED_RESOLUTION**3))
        self.register_buffer("directions", torch.zeros(component_count, POOLED_RESOLUTION**3))
        self.register_buffer("scales", torch.ones(component_count))

    def fit_components(self, pooled_tsdfs: Tensor) -> None:
        """Set the basis from `pooled_tsdfs` (shapes, 1, 16, 16, 16), by a randomized SVD.

        It is in float64, so that the thread count does not change it.
        """
        rows, component_count = pooled_tsdfs.flatten(1).double(), len(self.directions)
        self.mean.copy_(rows.mean(0))
        _, singular_values, directions = torch.svd_lowrank(rows - self.mean, min(component_count + 16, len(rows)), 3)
        deviations = singular_values[:component_count] / len(rows) ** 0.5
        if rank := int((deviations > MIN_RELATIVE_DEVIATION * deviations[0]).sum()):
            self.directions[:rank] = directions.T[:rank]
            self.scales[:rank] = (deviations[:rank] * deviations[:rank].mean()).sqrt()

    def encode(self, pooled_tsdfs: Tensor) -> Tensor:
        """Map (batch, 1, 16, 16, 16) to descriptors (batch, components)."""
        return (pooled_tsdfs.flatten(1) - self.mean) @ self.directions.T / self.scales

    def decode(self, descriptors: Tensor) -> Tensor:
        """Return the least-squares inverse of `encode`: a blurred shape."""
        return ((descriptors * self.scales) @ self.directions + self.mean).view(-1, 1, *[POOLED_RESOLUTION] * 3)
