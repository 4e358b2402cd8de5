"""Exact Chamfer distances in one Triton kernel, which keeps all point-to-point distances in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_QUERY_BLOCK_SIZE = 512
_UNROLL_FACTOR = 8


@triton.jit
def _sum_nearest_squares(
    queries: tl.tensor,
    targets: tl.tensor,
    sums: tl.tensor,
    P: tl.constexpr,
    Q: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Each thread holds a few of the P queries and iterates over all Q targets, so threads exchange no data."""
    pair, block = tl.program_id(0).to(tl.int64), tl.program_id(1)
    index = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    query = queries + (pair * P + tl.minimum(index, P - 1)) * 3
    x, y, z = tl.load(query), tl.load(query + 1), tl.load(query + 2)
    min_squares = tl.full([BLOCK_SIZE], float("inf"), tl.float32)
    cloud = targets + pair * Q * 3
    for start in range(0, Q, UNROLL):
        for step in tl.static_range(UNROLL):
            target = cloud + (start + step if Q % UNROLL == 0 else tl.minimum(start + step, Q - 1)) * 3
            dx, dy, dz = x - tl.load(target), y - tl.load(target + 1), z - tl.load(target + 2)
            min_squares = tl.minimum(min_squares, dx * dx + dy * dy + dz * dz)
    tl.store(sums + pair * tl.num_programs(1) + block, tl.sum(tl.where(index < P, min_squares, 0.0), axis=0))


def _compute_directed_chamfer(queries: Tensor, targets: Tensor) -> Tensor:
    (pair_count, p, _), q = queries.shape, targets.shape[1]
    sums = queries.new_empty(pair_count, triton.cdiv(p, _QUERY_BLOCK_SIZE))
    _sum_nearest_squares[tuple(sums.shape)](queries, targets, sums, p, q, _QUERY_BLOCK_SIZE, _UNROLL_FACTOR)
    return sums.sum(dim=1) / p


def compute_chamfer(first: Tensor, second: Tensor) -> Tensor:
    """Return the Chamfer distances (batch,) between float32 clouds (batch, p, 3) and (batch, q, 3)."""
    first, second = first.contiguous(), second.contiguous()
    with torch.cuda.device_of(first):
        return _compute_directed_chamfer(first, second) + _compute_directed_chamfer(second, first)
