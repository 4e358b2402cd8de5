"""Fit a training step into device memory, by micro-batching and activation checkpointing."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from shapewright.datasets.stores import MAX_MEMORY_FRACTION
from shapewright.networks.blocks import ResidualBlock, SelfAttention, TransformerBlock
from shapewright.runtime.devices import create_autocast, get_device_memory
from shapewright.training.objective import Batch, NetworkT, Objective

# Weights, gradients, two optimizer moments, EMA weights, and the best weights or a bfloat16 cast.
WEIGHT_COPY_COUNT = 6
BACKWARD_PEAK_FACTOR = 1.5  # peak memory of the backward pass, relative to the saved activations
RESERVED_MEMORY_FRACTION = 0.05
MIN_MICRO_BATCH_SIZE = 2  # if fewer samples fit, activation checkpointing is enabled


def count_weight_bytes(network: nn.Module) -> int:
    return sum(parameter.nbytes for parameter in network.parameters())


def measure_activation_bytes(objective: Objective[NetworkT], network: NetworkT, batch: Batch, row_count: int) -> int:
    """Return the bytes that a forward pass saves for the backward pass, on `row_count` copies of the first row."""
    saved_tensors: dict[int, Tensor] = {}

    def record_tensor(tensor: Tensor) -> None:
        saved_tensors[tensor.untyped_storage().data_ptr()] = tensor.detach()

    hooks = torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda packed: packed)
    with hooks, create_autocast(objective.device):
        objective.compute_loss(network, *(tensor[[0] * row_count] for tensor in batch))
    return sum(tensor.untyped_storage().nbytes() for tensor in saved_tensors.values())


def enable_activation_checkpointing(network: nn.Module) -> None:
    """Make each block save only its input, and recompute its activations in the backward pass."""
    for block in network.modules():
        if isinstance(block, ResidualBlock | SelfAttention | TransformerBlock):
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)  # type: ignore[method-assign]


def select_micro_batch_size(
    objective: Objective[NetworkT], network: NetworkT, batch: Batch, is_distributed: bool
) -> int:
    """Return the micro-batch size that fits the memory of `objective.device`.

    Enable activation checkpointing on `network` if fewer than `MIN_MICRO_BATCH_SIZE` samples fit. Both change only the
    rounding of the gradient, and the dropout masks.
    """
    usable_bytes = (1 - MAX_MEMORY_FRACTION - RESERVED_MEMORY_FRACTION) * get_device_memory(objective.device)
    copy_count = WEIGHT_COPY_COUNT + is_distributed  # `DistributedDataParallel` copies the gradients into buckets
    activation_budget = usable_bytes - copy_count * count_weight_bytes(network)
    measure_bytes = partial(measure_activation_bytes, objective, network, batch)

    def compute_max_row_count() -> int:
        bytes_per_row = measure_bytes(2) - measure_bytes(1)
        return int(activation_budget / (BACKWARD_PEAK_FACTOR * max(bytes_per_row, 1)))

    if (row_count := compute_max_row_count()) >= MIN_MICRO_BATCH_SIZE:
        return row_count
    enable_activation_checkpointing(network)
    return max(compute_max_row_count() // 2, 1)  # halved, to allow for the activations of the block being recomputed
