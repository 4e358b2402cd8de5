"""Distance matrices between sets of point clouds: backend selection, tiling and caching."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike

from shapewright.config.choices import MATCHING_SCHEDULES, Distance
from shapewright.errors import MeshError, ShapewrightError
from shapewright.metrics import chamfer, emd
from shapewright.runtime.cache import compute_digest, write_atomically
from shapewright.runtime.progress import Progress, ignore_progress
from shapewright.runtime.workers import active_cluster, map_jobs

if TYPE_CHECKING:
    import torch

TILE_SIZE = 256  # clouds of each set that are prepared at a time, which bounds the working memory
CLUSTER_TILE_SIZE = 64  # smaller, so that there are enough tiles for many workers

_CACHE_VERSION = 1
_CPU_BATCH_ELEMENTS = 2**25  # point pairs per batch of EMDs: a fraction of a second, so Ctrl-C takes effect quickly
_TORCH_BATCH_ELEMENTS = 2**26  # elements of a (batch, p, q) tensor: 256 MiB, and three exist at a time
_TRITON_BATCH_POINTS = 2**24  # 192 MiB


def chamfer_matrix(first: ArrayLike, second: ArrayLike | None = None, *, device: str | None = None) -> np.ndarray:
    """Return the exact Chamfer distances, float32 (n, m), between clouds (n, p, 3) and (m, q, 3).

    The distance is the mean squared nearest-neighbor distance, summed over both directions. `second` defaults to
    `first`. `device` defaults to a GPU if there is one, and otherwise to all CPU cores.
    """
    return distance_matrix(first, second, Distance.CD, device=device)


def distance_matrix(
    first: ArrayLike,
    second: ArrayLike | None,
    distance: Distance | str,
    *,
    device: str | None = None,
    cache: Path | None = None,
    progress: Progress = ignore_progress,
    label: str = "distances",
) -> np.ndarray:
    """Return the matrix whose entry [i, j] is the distance from `first[i]` to `second[j]`.

    If `second` is None, `first` is compared with itself. `cache` is a directory that stores matrices under the digest
    of their clouds.
    """
    distance = Distance(distance)
    left = _validate_clouds(first, "first")
    right = left if second is None or second is first else _validate_clouds(second, "second")
    if distance is not Distance.CD and left.shape[1] != right.shape[1]:
        raise ShapewrightError(
            f'distance="{distance}" needs clouds of equal size, got {left.shape[1]} and {right.shape[1]} points.\n'
            "Sample the same number of points for both sets."
        )
    compute_matrix = partial(_compute_matrix, left, right, distance, device, progress, label)
    return load_or_compute_matrix(compute_matrix, cache, str(distance), left, right)


def load_or_compute_matrix(
    compute_matrix: Callable[[], np.ndarray], cache: Path | None, name: str, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return `compute_matrix()`, stored in the directory `cache` under `name` and the digest of the clouds."""
    if cache is None:
        return compute_matrix()
    cloud_digests = (compute_digest(cloud.tobytes()) for cloud in (*first, *second))
    key = compute_digest(repr((_CACHE_VERSION, first.shape, second.shape)), *cloud_digests)
    path = cache / f"{name}-{key}.npy"
    with suppress(OSError, ValueError, EOFError):  # a missing or corrupt entry is a cache miss
        return np.load(path)
    matrix = compute_matrix()
    # An unwritable cache must not discard the result.
    with suppress(OSError), write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, matrix)
    return matrix


def _validate_clouds(clouds: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(clouds, dtype=np.float32, order="C")
    except ValueError as error:
        raise ShapewrightError(f"The clouds of the {name} set must all have the same number of points.") from error
    if array.ndim != 3 or array.shape[2] != 3 or not array.shape[1]:
        raise ShapewrightError(f"The {name} set must have shape (clouds, points, 3), got shape {array.shape}.")
    for index, cloud in enumerate(array):
        if not np.isfinite(cloud).all():
            raise ShapewrightError(f"Cloud {index} of the {name} set has NaN or infinite coordinates.")
    return array


@dataclass(frozen=True)
class DistanceBackend:
    """An implementation of one distance on one device.

    `compute_pairs(prepare_clouds(first), prepare_clouds(second), rows, columns)[k]` is the distance from
    `first[rows[k]]` to `second[columns[k]]`.
    """

    prepare_clouds: Callable[[np.ndarray], Any]
    compute_pairs: Callable[[Any, Any, np.ndarray, np.ndarray], np.ndarray]
    max_batch_size: int  # in pairs of clouds
    thread_count: int = 1

    def compute_batches(
        self, first: Any, second: Any, rows: np.ndarray, columns: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Run `compute_pairs` on a thread pool, and yield each batch's slice of the pairs with its distances."""
        batch_size = max(1, min(self.max_batch_size, -(-len(rows) // self.thread_count)))
        batches = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]
        pool = ThreadPoolExecutor(self.thread_count)
        try:
            distances = pool.map(lambda batch: self.compute_pairs(first, second, rows[batch], columns[batch]), batches)
            yield from zip(batches, distances, strict=True)
        finally:
            pool.shutdown(cancel_futures=True)


def select_backend(distance: Distance, p: int, q: int, device: str | None) -> DistanceBackend:
    """Return the backend for clouds of `p` and `q` points. Exact EMD and `device="cpu"` do not import torch."""
    if distance is not Distance.EMD_EXACT and (gpu := select_gpu(device)) is not None:
        return create_torch_backend(distance, p, q, gpu)
    return create_cpu_backend(distance, p, q)


def select_gpu(device: str | None) -> torch.device | None:
    """Return the device that `device` selects, or None if it is the CPU."""
    if device == "cpu":
        return None
    from shapewright.runtime.devices import select_device

    torch_device = select_device(device)
    return None if torch_device.type == "cpu" else torch_device


def create_cpu_backend(distance: Distance, p: int, q: int) -> DistanceBackend:
    thread_count = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if distance is Distance.CD:
        return DistanceBackend(chamfer.partition_clouds, chamfer.compute_chamfer_pairs, 512, thread_count)
    if distance is Distance.EMD_EXACT:
        return DistanceBackend(np.asarray, emd.compute_exact_emd_pairs, 2**20 // (p * q), thread_count)
    compute_pairs = partial(emd.compute_approximate_emd_pairs, **MATCHING_SCHEDULES[distance]._asdict())
    return DistanceBackend(np.ascontiguousarray, compute_pairs, _CPU_BATCH_ELEMENTS // (p * q), thread_count)


def estimate_cpu_memory(distance: Distance, point_count: int) -> int:
    """Return the bytes of the point-to-point matrices that the threads of the CPU backend hold."""
    element_size = {Distance.CD: 0, Distance.EMD_EXACT: 8}.get(distance, 4)
    return element_size * point_count**2 * create_cpu_backend(distance, point_count, point_count).thread_count


def create_torch_backend(distance: Distance, p: int, q: int, device: torch.device) -> DistanceBackend:
    import torch

    from shapewright.metrics import torch_distances

    compute_batch: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    max_batch_size = _TORCH_BATCH_ELEMENTS // (p * q)
    if distance is not Distance.CD:
        compute_batch = partial(torch_distances.compute_approximate_emd, schedule=MATCHING_SCHEDULES[distance])
    elif torch_distances.is_triton_available(device):
        from shapewright.metrics import chamfer_triton

        compute_batch, max_batch_size = chamfer_triton.compute_chamfer, _TRITON_BATCH_POINTS // (p + q)
    else:
        compute_batch = torch_distances.compute_chamfer
    to_device = partial(torch.tensor, device=device)

    def compute_pairs(first: torch.Tensor, second: torch.Tensor, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return compute_batch(first[to_device(rows)], second[to_device(columns)]).cpu().numpy()

    return DistanceBackend(to_device, compute_pairs, max_batch_size)


class _Tile(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    diagonal: int  # only the entries on and above this diagonal are computed
    distance: Distance
    device: str | None

    def list_pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu(np.ones((len(self.first), len(self.second)), bool), self.diagonal).nonzero()


def _compute_tile(tile: _Tile, report_pairs: Callable[[int], None] = lambda pair_count: None) -> np.ndarray:
    backend = select_backend(tile.distance, tile.first.shape[1], tile.second.shape[1], tile.device)
    first, second = backend.prepare_clouds(tile.first), backend.prepare_clouds(tile.second)
    values = np.zeros((len(tile.first), len(tile.second)), np.float32)
    rows, columns = map(np.array, tile.list_pairs())
    for batch, distances in backend.compute_batches(first, second, rows, columns):
        values[rows[batch], columns[batch]] = distances
        report_pairs(len(distances))
    return values


def _compute_matrix(
    first: np.ndarray, second: np.ndarray, distance: Distance, device: str | None, progress: Progress, label: str
) -> np.ndarray:
    is_symmetric = first is second and distance not in MATCHING_SCHEDULES  # approximate EMDs are not symmetric
    matrix, cluster = np.zeros((len(first), len(second)), np.float32), active_cluster.get()
    completed_count, pair_count = 0, len(first) * (len(first) - 1) // 2 if is_symmetric else matrix.size
    size = CLUSTER_TILE_SIZE if cluster else TILE_SIZE
    tiles = {}
    for top, left in itertools.product(range(0, len(first), size), range(0, len(second), size)):
        if not is_symmetric or left >= top:
            diagonal = top - left + 1 if is_symmetric else -size
            tiles[top, left] = _Tile(first[top : top + size], second[left : left + size], diagonal, distance, device)

    def report_pairs(count: int) -> None:
        nonlocal completed_count
        completed_count += count
        progress(label, completed_count, pair_count)

    compute_tile = _compute_tile if cluster else partial(_compute_tile, report_pairs=report_pairs)
    results = map_jobs(compute_tile, tiles.values(), 0, None, cluster)
    for ((top, left), tile), values in zip(tiles.items(), results, strict=True):
        if isinstance(values, MeshError):
            raise ShapewrightError(f"A tile of the {distance} distance matrix failed: {values}.")
        matrix[top : top + size, left : left + size] += values
        if is_symmetric:
            matrix[left : left + size, top : top + size] += values.T
        if cluster:
            report_pairs(len(tile.list_pairs()[0]))
    return matrix
