"""Time Chamfer distance and approximate EMD against standard implementations, on point clouds of real meshes.

python -m benchmarks.distances MESHES [--prefix chair/]

Both implementations run on the same cores (set NUMBA_NUM_THREADS to use fewer) or the same GPU. The library's time
includes sorting or uploading the clouds. The baseline's time excludes building k-d trees and uploading tensors.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import numba
import numpy as np
import torch
import typer
from scipy.spatial import cKDTree

from benchmarks.timing import time_function
from benchmarks.voxelize import list_mesh_entries
from shapewright.config.choices import MATCHING_EPSILON, MATCHING_SCHEDULES, Distance
from shapewright.geometry.clouds import sample_surface
from shapewright.metrics import distance_matrix
from shapewright.metrics.copies import ShapeIndex
from shapewright.metrics.minima import compute_pruned_matrix
from shapewright.metrics.preprocessing import preprocess_real_clouds
from shapewright.metrics.settings import SetSettings
from shapewright.metrics.torch_distances import compute_squared_distances

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
CHAIR_BENCHMARK_SET_SIZE = 662

MatrixFunction = Callable[[], np.ndarray]
"""Computes a distance matrix from inputs that were prepared in advance."""


def read_clouds(meshes: Path, prefix: str, max_count: int) -> np.ndarray:
    entries = [entry for entry in list_mesh_entries(meshes) if entry.name.startswith(prefix)][:max_count]
    if len(entries) < 2:
        raise typer.BadParameter(f'--prefix "{prefix}" must match at least 2 meshes in {meshes}, got {len(entries)}.')
    settings = SetSettings()
    clouds = [
        shape if isinstance(shape, np.ndarray) else sample_surface(shape, settings.points, seed)
        for seed, shape in enumerate(entry.load() for entry in entries)
    ]
    return preprocess_real_clouds(clouds, settings, "benchmark")


def prepare_kdtree_baseline(first: np.ndarray, second: np.ndarray) -> MatrixFunction:
    tree_pairs = list(product(map(cKDTree, first), map(cKDTree, second)))

    def compute_chamfer(pair: tuple[cKDTree, cKDTree]) -> float:
        return sum(np.mean(tree.query(other.data)[0] ** 2) for tree, other in (pair, pair[::-1]))

    def compute_matrix() -> np.ndarray:
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            return np.reshape(list(pool.map(compute_chamfer, tree_pairs)), (len(first), len(second)))

    return compute_matrix


def compute_cdist_chamfer(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    distances = torch.cdist(first, second)
    return distances.amin(dim=2).square().mean(dim=1) + distances.amin(dim=1).square().mean(dim=1)


def compute_unfused_emd(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Return the approximate EMD of two batches (batch, points, 3), with one tensor operation per formula."""
    squared_distances = compute_squared_distances(first, second)
    supply, demand = torch.ones_like(first[..., :1]), torch.ones_like(second[..., :1])
    transport_plan = torch.zeros_like(squared_distances)
    for inverse_temperature in MATCHING_SCHEDULES[Distance.EMD].inverse_temperatures:
        kernel = torch.exp(-inverse_temperature * squared_distances)
        row_scale = supply / (kernel @ demand + MATCHING_EPSILON)
        inflow = demand * (kernel.mT @ row_scale)
        column_scale = demand * (demand / (inflow + MATCHING_EPSILON)).clamp(max=1)
        flow = row_scale * kernel * column_scale.mT
        transport_plan += flow
        supply, demand = (supply - flow.sum(dim=2, keepdim=True)).clamp(min=0), (demand - inflow).clamp(min=0)
    return (transport_plan * squared_distances).sum(dim=(1, 2)) / first.shape[1]


def prepare_torch_baseline(
    compute_distances: Callable[..., torch.Tensor], device: str, first: np.ndarray, second: np.ndarray
) -> MatrixFunction:
    """Each batch pairs one cloud of `first` with all clouds of `second`."""
    rows, columns = torch.tensor(first, device=device), torch.tensor(second, device=device)
    return lambda: torch.stack([compute_distances(row.expand_as(columns), columns) for row in rows]).cpu().numpy()


def compare_with_baseline(
    clouds: np.ndarray,
    distance: Distance,
    device: str,
    baseline_name: str,
    prepare_baseline: Callable[..., MatrixFunction],
    matrix_sizes: tuple[int, int],
) -> None:
    """Print one table row. `matrix_sizes` is the library's size and the baseline's, which computes a submatrix."""
    first, second = np.array_split(clouds, 2)
    size, baseline_size = matrix_sizes
    matrix, seconds = time_function(partial(distance_matrix, first[:size], second[:size], distance, device=device))
    baseline_matrix, baseline_seconds = time_function(prepare_baseline(first[:baseline_size], second[:baseline_size]))
    ms_per_pair, baseline_ms_per_pair = 1e3 * seconds / matrix.size, 1e3 * baseline_seconds / baseline_matrix.size
    max_relative_error = np.abs(matrix[:baseline_size, :baseline_size] / baseline_matrix - 1).max()
    print(
        f"| {distance} | {clouds.shape[1]} | {device} | {ms_per_pair:.4f} | {baseline_name} "
        f"| {baseline_ms_per_pair:.4f} | {baseline_ms_per_pair / ms_per_pair:.1f}x | {max_relative_error:.1e} |"
    )


def time_pruned_matrix(clouds: np.ndarray) -> None:
    first, second = np.array_split(clouds, 2)
    submatrices = [(np.arange(len(first)), np.arange(len(second)))]
    pruned, seconds = time_function(
        partial(compute_pruned_matrix, first, second, Distance.CD, submatrices, device="cpu")
    )
    full, full_seconds = time_function(partial(distance_matrix, first, second, Distance.CD, device="cpu"))
    is_equal = all(np.array_equal(pruned.min(axis=axis), full.min(axis=axis)) for axis in (0, 1))
    print(
        f"\nRow and column minima of {len(first)} x {len(second)} Chamfer distances: {seconds:.2f} s from "
        f"{np.isfinite(pruned).mean():.1%} of the pairs, {full_seconds:.2f} s from all; equal: {is_equal}."
    )


def time_nearest_neighbor_search(clouds: np.ndarray) -> None:
    queries, shapes = np.split(clouds, [max(1, len(clouds) // 6)])
    actual, seconds = time_function(lambda: ShapeIndex(shapes).find_nearest(queries)[0])
    expected = ShapeIndex(shapes, shortlist_size=None).find_nearest(queries[:32])[0]
    print(
        f"\nNearest of {len(shapes)} shapes for {len(queries)} queries: {seconds:.2f} s including indexing; "
        f"{(actual[: len(expected)] == expected).sum()} of {len(expected)} checked agree with an exhaustive search."
    )


def main(
    meshes: Annotated[Path, typer.Argument(exists=True, help="A directory or zip archive of meshes.")],
    prefix: Annotated[str, typer.Option(help="Use only the meshes whose paths start with this prefix.")] = "",
    shapes: Annotated[int, typer.Option(min=2, help="The maximum number of meshes to read.")] = 3000,
) -> None:
    """Print a Markdown table of time per pair, speedup and relative error."""
    torch.set_num_threads(THREAD_COUNT)
    clouds = read_clouds(meshes, prefix, shapes)
    print(f"{len(clouds)} shapes, {THREAD_COUNT} threads\n")
    print("| Distance | Points | Device | ms per pair | Baseline | Its ms per pair | Speedup | Max relative error |")
    print("|---|--:|---|--:|---|--:|--:|--:|")
    compare_with_baseline(clouds, Distance.CD, "cpu", "prebuilt cKDTree", prepare_kdtree_baseline, (128, 20))
    prepare_emd = partial(prepare_torch_baseline, compute_unfused_emd, "cpu")
    for point_count, matrix_sizes in ((128, (128, 16)), (256, (64, 8)), (2048, (8, 2))):
        compare_with_baseline(clouds[:, :point_count], Distance.EMD, "cpu", "unfused torch", prepare_emd, matrix_sizes)
    if torch.cuda.is_available():
        prepare_chamfer = partial(prepare_torch_baseline, compute_cdist_chamfer, "cuda")
        prepare_emd = partial(prepare_torch_baseline, compute_unfused_emd, "cuda")
        compare_with_baseline(clouds, Distance.CD, "cuda", "batched torch.cdist", prepare_chamfer, (512, 64))
        compare_with_baseline(clouds, Distance.EMD, "cuda", "unfused torch", prepare_emd, (32, 16))
    time_pruned_matrix(clouds[: 2 * CHAIR_BENCHMARK_SET_SIZE])
    time_nearest_neighbor_search(clouds)


if __name__ == "__main__":
    typer.run(main)
