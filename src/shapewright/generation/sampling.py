"""Shared by all generators: seeded noise, conversion of network outputs and postprocessing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from scipy.ndimage import label
from torch import Tensor

from shapewright.config.networks import BASE_RESOLUTION
from shapewright.diffusion.samplers import NoiseSampler
from shapewright.errors import ShapewrightError
from shapewright.geometry.components import fill_cavities
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.settings import GridSettings
from shapewright.networks.fields import denormalize_tsdf, normalize_tsdf
from shapewright.runtime.devices import is_asynchronous
from shapewright.runtime.resources import get_worker_count

T = TypeVar("T")
Seed = tuple[int, ...]
ShapeSampler = Callable[[Sequence[Seed]], Iterator[Tsdf]]  # yields one shape per seed
ShapeRefiner = Callable[[Iterable[Tsdf], Sequence[Seed]], Iterator[Tsdf]]  # yields one shape per shape and seed

BASE_GRID_SHAPE = (1, *[BASE_RESOLUTION] * 3)
SAMPLING_BATCH_SIZE = 32
MAX_GRID_BATCH_CELL_COUNT = 2**23  # of a batch that is decoded or upsampled
MIN_THREADED_NOISE_SIZE = 2**20  # values per call
MAX_SHAPE_COUNTS = {32: 1000, 64: 1000, 128: 125}  # per call, by resolution: at most 1 GB of grids
MIN_COMPONENT_FRACTION = 0.02  # of the shape's volume


def iterate_batches(items: Iterable[T], batch_size: int) -> Iterator[list[T]]:
    """Yield lists of `batch_size` consecutive `items`. The last one may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield batch


def select_grid_batch_size(resolution: int, device: torch.device) -> int:
    """Return how many grids to decode or upsample at once. One grid already saturates a CPU."""
    return max(MAX_GRID_BATCH_CELL_COUNT // resolution**3, 1) if is_asynchronous(device) else 1


def create_noise_sampler(seeds: Sequence[Seed], sample_shape: Sequence[int], device: torch.device) -> NoiseSampler:
    """Return a sampler of Gaussian noise (len(seeds), *sample_shape).

    Each row depends only on its seed, not on the batch or on `device`.
    """
    generators = [np.random.default_rng(seed) for seed in seeds]

    def fill_row(generator: np.random.Generator, row: np.ndarray) -> None:
        generator.standard_normal(dtype=np.float32, out=row)

    def sample_noise() -> Tensor:
        noise = np.empty((len(generators), *sample_shape), np.float32)
        # One core generates noise for fine grids more slowly than a GPU denoises them.
        with ThreadPoolExecutor(max(get_worker_count(), 1)) as executor:
            list((executor.map if noise.size >= MIN_THREADED_NOISE_SIZE else map)(fill_row, generators, noise))
        return torch.from_numpy(noise).to(device)

    return sample_noise


def convert_to_field(shape: Tsdf, truncation: float, device: torch.device) -> Tensor:
    """Return `shape` as a normalized TSDF with batch size 1. `truncation` is in cells."""
    distances = torch.tensor(shape.values, dtype=torch.float32, device=device)[None]
    return normalize_tsdf(distances, truncation * shape.cell_size)


def convert_to_tsdfs(normalized_tsdfs: Tensor, truncation: float, grid: GridSettings) -> list[Tsdf]:
    """Invert `convert_to_field` for each row, with one copy to the host, and mark the results as generated."""
    cell_size = 2 / normalized_tsdfs.shape[-1]
    batch = denormalize_tsdf(normalized_tsdfs, truncation * cell_size).contiguous().cpu().numpy()
    return [Tsdf(values, truncation * cell_size, grid.inset_distance * cell_size, generated=True) for values in batch]


def convert_to_tsdf(normalized_tsdf: Tensor, truncation: float, grid: GridSettings) -> Tsdf:
    """Like `convert_to_tsdfs`, for a batch of one."""
    return convert_to_tsdfs(normalized_tsdf, truncation, grid)[0]


def remove_small_components(shape: Tsdf) -> Tsdf:
    """Remove connected components below `MIN_COMPONENT_FRACTION` of the volume, and fill enclosed cavities.

    Larger components remain, because the prompt may have requested them. The largest component always remains.
    """
    component_labels, _ = label(shape.occupancy)
    component_sizes = np.bincount(component_labels.ravel())
    component_sizes[0] = 0
    min_size = max(min(MIN_COMPONENT_FRACTION * component_sizes.sum(), component_sizes.max()), 1)
    occupancy = fill_cavities((component_sizes >= min_size)[component_labels])
    saturated_values = np.where(occupancy, -shape.truncation, shape.truncation).astype(np.float32)
    return replace(shape, values=np.where(occupancy == shape.occupancy, shape.values, saturated_values))


def check_seed(seed: int) -> None:
    if seed < 0:
        raise ShapewrightError(f"seed must be non-negative, got {seed}.")


def check_shape_count(n: int, resolution: int) -> None:
    max_shape_count = MAX_SHAPE_COUNTS[resolution]
    if not 1 <= n <= max_shape_count:
        raise ShapewrightError(f"n must be between 1 and {max_shape_count} at resolution={resolution}, got {n}.")
