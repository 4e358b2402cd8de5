"""CPU, memory and time limits. They come from the environment, not from params, so a change reruns nothing."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

from shapewright.errors import ShapewrightError

CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def read_environment_number(variable: str) -> float | None:
    text = os.environ.get(variable, "").strip()
    if not text:
        return None
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ShapewrightError(f'{variable} must be a non-negative number, got "{text}".')


def get_worker_count() -> int:
    """Return the number of processes that read and voxelize meshes. With 0, the calling process does the work."""
    if (requested := read_environment_number("SHAPEWRIGHT_WORKERS")) is not None:
        return int(requested)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_mesh_timeout() -> float:
    """Return the timeout for one mesh, in seconds."""
    return read_environment_number("SHAPEWRIGHT_MESH_SECONDS") or 600


def apply_memory_limit(total: float) -> float:
    """Return `total` bytes, capped by SHAPEWRIGHT_MEMORY_GB."""
    return min(total, 1e9 * (read_environment_number("SHAPEWRIGHT_MEMORY_GB") or math.inf))


def get_host_memory() -> float:
    """Return the host memory budget of this process in bytes. It ignores current usage, so that reruns plan alike."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(CGROUP_MEMORY_LIMIT.read_text()))
    return apply_memory_limit(total / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
