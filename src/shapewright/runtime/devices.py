"""Device, precision and compilation settings. Neither is a tracked param."""

import os

import torch

from shapewright.errors import ShapewrightError
from shapewright.runtime.resources import apply_memory_limit, get_host_memory, read_environment_number

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
SYNCHRONOUS_DEVICE_TYPES = {"cpu"}


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, else the one in SHAPEWRIGHT_DEVICE, else an accelerator, else the CPU."""
    name = name or os.environ.get("SHAPEWRIGHT_DEVICE")
    if not name:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ShapewrightError(
            f'Device "{name}" cannot be used here. Choose another: cpu, cuda, cuda:1, mps.'
        ) from error


def get_device_memory(device: torch.device) -> float:
    """Return the memory budget of `device` in bytes. Apple GPUs share the host memory."""
    return (
        apply_memory_limit(torch.cuda.get_device_properties(device).total_memory)
        if device.type == "cuda"
        else get_host_memory()
    )


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the hardware supports it natively, else float32, which is faster than emulation."""
    if requested := os.environ.get("SHAPEWRIGHT_PRECISION"):
        if requested not in PRECISIONS:
            raise ShapewrightError(f'SHAPEWRIGHT_PRECISION must be {" or ".join(PRECISIONS)}, got "{requested}".')
        return PRECISIONS[requested]
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a context in which matrix products run in the compute dtype of `device`."""
    dtype = select_compute_dtype(device)
    return torch.autocast(device.type, enabled=False) if dtype == torch.float32 else torch.autocast(device.type, dtype)


def is_asynchronous(device: torch.device) -> bool:
    """Return whether `device` queues its operations, so that reading a value or a data-dependent shape stalls it.

    Such a device computes rows that a mask excludes. A CPU is faster if it selects the other rows first.
    """
    return device.type not in SYNCHRONOUS_DEVICE_TYPES


def should_compile(device: torch.device, is_long_run: bool) -> bool:
    """Return whether to use `torch.compile`: for long runs on CUDA, unless SHAPEWRIGHT_COMPILE is 0 or 1."""
    requested = read_environment_number("SHAPEWRIGHT_COMPILE")
    return device.type == "cuda" and is_long_run if requested is None else bool(requested)


def should_use_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and read_environment_number("SHAPEWRIGHT_COMPILE") != 0
