"""Time a trained project's model from request to mesh, and compare tiled with untiled super-resolution.

python -m benchmarks.cascade PROJECT [--category chair] [--prompt "..."] [--shapes 12]
"""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.timing import time_function
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.generation.model import Model, load_model
from shapewright.geometry.grid import Tsdf, compute_iou
from shapewright.pipeline import paths


def time_requests(model: Model, prompt: str, category: str | None, resolution: int, request_count: int) -> None:
    durations = []
    for seed in range(request_count + 1):
        start = time.perf_counter()
        model.generate(prompt, seed=seed, resolution=resolution, category=category)[0].to_mesh()
        durations.append(time.perf_counter() - start)
    first_duration, *warm_durations = durations
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # ru_maxrss is in kB on Linux
    print(
        f'"{category or prompt}" to a {resolution}³ mesh: median {np.median(warm_durations):.2f} s, '
        f"max {max(warm_durations):.2f} s, first call {first_duration:.2f} s; "
        f"peak memory so far {peak_gigabytes:.2f} GB"
    )


def compare_tiling(model: Model, label: str, shapes: list[Tsdf]) -> None:
    resolution, occupancies, durations = 2 * shapes[0].resolution, [], []
    for tiled in (True, False):
        start = time.perf_counter()
        occupancies.append([model.upsample(shape, resolution, tiled=tiled).occupancy for shape in shapes])
        durations.append((time.perf_counter() - start) / len(shapes))
    ious = [compute_iou(*pair) for pair in zip(*occupancies, strict=True)]
    print(
        f"{len(shapes)} {label} shapes to {resolution}³: tiled {durations[0]:.2f} s, untiled {durations[1]:.2f} s; "
        f"IoU between them: mean {np.mean(ious):.4f}, min {min(ious):.4f}"
    )


def main(
    project: Path, category: str = "chair", prompt: str = "a round table with a pedestal base", shapes: int = 12
) -> None:
    store, model = ShapeStore.open(project / paths.GRIDS), load_model(project / paths.MODEL)
    for resolution in (32, 64, 128):
        time_requests(model, "", category, resolution, shapes)
    for resolution in (64, 128):
        time_requests(model, prompt, None, resolution, shapes)
    for resolution, grid_count in ((64, 256), (128, 32)):
        _, seconds = time_function(partial(model.generate, n=grid_count, resolution=resolution, category=category), 1)
        print(f"{grid_count} grids at {resolution}³ in one call: {grid_count / seconds:.1f} per second")
    for resolution in (32, 64):
        compare_tiling(model, "held-out", list(read_tsdfs(store, resolution, store.select_shapes("val")[:shapes])))
        compare_tiling(model, "generated", model.generate(n=shapes, resolution=resolution))


if __name__ == "__main__":
    typer.run(main)
