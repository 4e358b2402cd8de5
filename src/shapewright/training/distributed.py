"""The process group of data-parallel training: each process takes a shard of every batch and holds all the weights."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, distributed

from shapewright.runtime.devices import select_device

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """Collective operations, which do nothing in a group of one process."""

    rank: int = 0
    world_size: int = 1
    is_local_main: bool = True  # the first process on its machine, and the only one there that writes files
    device: torch.device | None = None  # where tensors must be for the communication backend

    def get_shard(self, row_count: int) -> range:
        """Return this process's rows of a batch. Shard sizes differ by at most 1, and may be 0."""
        return range(row_count * self.rank // self.world_size, row_count * (self.rank + 1) // self.world_size)

    def all_reduce(self, tensor: Tensor) -> None:
        """Replace `tensor` by its sum over all processes."""
        if self.world_size > 1:
            distributed.all_reduce(tensor)

    def all_gather(self, value: T) -> list[T]:
        """Return every process's `value`, ordered by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def broadcast_tensors(self, source_rank: int, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` with those of the process `source_rank`."""
        if self.world_size == 1:
            return
        for tensor in tensors:
            buffer = tensor.to(self.device).contiguous()
            distributed.broadcast(buffer, source_rank)
            tensor.copy_(buffer)


@cache
def join_process_group() -> ProcessGroup:
    """Return the group that `accelerate launch` started, or a group of this process alone.

    Call it before creating any tensor on a GPU, because it selects this process's GPU.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        return ProcessGroup()
    from accelerate import PartialState

    state = PartialState(cpu=select_device().type == "cpu")
    return ProcessGroup(state.process_index, state.num_processes, state.is_local_main_process, state.device)
