"""Chamfer distance and the approximate EMDs in batched PyTorch, for GPUs. Clouds are float32 (batch, points, 3)."""

import os
import shutil
from importlib.util import find_spec

import torch
from torch import Tensor

from shapewright.config.choices import MATCHING_EPSILON, MatchingSchedule


def compute_squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return (batch, p, q), from coordinate differences: `torch.cdist`'s expansion is inaccurate for close points."""
    squares = (first[:, :, None, 0] - second[:, None, :, 0]).square_()
    for axis in (1, 2):
        difference = first[:, :, None, axis] - second[:, None, :, axis]
        squares.addcmul_(difference, difference)
    return squares


def compute_chamfer(first: Tensor, second: Tensor) -> Tensor:
    squares = compute_squared_distances(first, second)
    return squares.amin(dim=2).mean(dim=1) + squares.amin(dim=1).mean(dim=1)


def compute_approximate_emd(first: Tensor, second: Tensor, schedule: MatchingSchedule) -> Tensor:
    """Return the matching cost of Fan et al. (2017). Matrix-vector products avoid materializing the transport plan."""
    squares = compute_squared_distances(first, second)
    unit_costs = squares if schedule.squared else squares.sqrt()
    kernel = torch.empty_like(squares)
    a, b = torch.ones_like(first[..., :1]), torch.ones_like(second[..., :1])
    cost = torch.zeros_like(a)
    for inverse_temperature in schedule.inverse_temperatures:
        torch.mul(squares, -inverse_temperature, out=kernel).exp_()
        u = a / (kernel @ b + MATCHING_EPSILON)
        inflow = b * (kernel.mT @ u)
        v = b * (b / (inflow + MATCHING_EPSILON)).clamp_(max=1)
        a, b = (a - u * (kernel @ v)).clamp_(min=0), (b - inflow).clamp_(min=0)
        cost += u * (kernel.mul_(unit_costs) @ v)
    return cost.mean(dim=(1, 2))


def is_triton_available(device: torch.device) -> bool:
    """Triton needs a CUDA device, and a C compiler to build its launcher."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return device.type == "cuda" and bool(compiler) and find_spec("triton") is not None
