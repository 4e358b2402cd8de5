"""The normalized TSDF that networks read and predict: (batch, 1, x, y, z), 0 outside, 1 on the surface, 2 inside.

Empty space is 0, so zero padding extends a grid with empty space.
"""

from torch import Tensor
from torch.nn import functional as F


def normalize_tsdf(distances: Tensor, truncation: float) -> Tensor:
    """Convert signed `distances` (batch, x, y, z), in the same unit as `truncation`, to a normalized TSDF."""
    return (distances[:, None] / -truncation).add_(1).clamp_(0, 2)


def denormalize_tsdf(tsdf: Tensor, truncation: float) -> Tensor:
    """Invert `normalize_tsdf` within ±`truncation`."""
    return (1 - tsdf[:, 0].float().clamp(0, 2)) * truncation


def clamp_straight_through(prediction: Tensor) -> Tensor:
    """Clamp `prediction` to [0, 2] with an identity gradient, in place if it is float32.

    Overshooting a saturated target costs no loss, and a wrongly saturated value still receives a gradient.
    """
    tsdf = prediction.float()
    tsdf.detach().clamp_(0, 2)
    return tsdf


def extract_cubes(volume: Tensor, size: int, stride: int) -> Tensor:
    """Return a view (batch, x, y, z, channels, size, size, size) of the cubes that start every `stride` cells."""
    return volume.unfold(2, size, stride).unfold(3, size, stride).unfold(4, size, stride).movedim(1, 4)


def extract_padded_cubes(volume: Tensor, size: int, stride: int) -> Tensor:
    """Like `extract_cubes`, with one cube centered on each block of `stride`³ cells and zeros outside `volume`."""
    margin = (size - stride) // 2
    return extract_cubes(F.pad(volume, [margin, margin + -volume.shape[-1] % stride] * 3), size, stride)
