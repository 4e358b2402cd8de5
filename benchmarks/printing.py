"""Check default STL files of the starter model with and without print preparation, and time the preparation.

python -m benchmarks.printing [--shapes 200] [--seed 0] [--size-mm 60] [--resolution 64] [--slices 20] [--out FILE]

It needs the dependency group `benchmarks` and `prusa-slicer`. Sampled grids are cached in .cache/printing.
"""

import json
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from benchmarks.print_checker import FIRST_LAYER_MM, check_file, list_slicer_problems
from benchmarks.starter import PROMPTS_PATH
from benchmarks.timing import print_header, print_row
from shapewright.config.model import STARTER_DIRECTORY
from shapewright.generation.model import Model, load_model
from shapewright.geometry.grid import Tsdf
from shapewright.geometry.printing import DEFAULT_MIN_WALL_MM
from shapewright.geometry.writing import write_shape
from shapewright.runtime.cache import compute_digest

CACHE_DIRECTORY = Path(".cache/printing")
REPORT_PATH = Path("reports/benchmarks/printing.json")
VARIANTS = {"prepared": True, "unprepared": False}
TIMED_PROMPT_STEP = 3  # every third line of prompts.txt


def sample_shapes(model: Model, shape_count: int, seed: int, resolution: int) -> Iterator[tuple[str, Tsdf]]:
    """Yield names and shapes, with the categories in rotation."""
    assert model.prompt_generator
    categories = list(model.prompt_generator.metadata.categories)
    count, digest = math.ceil(shape_count / len(categories)), compute_digest(STARTER_DIRECTORY / "text.safetensors")
    paths = [CACHE_DIRECTORY / f"{digest[:12]}-{name}-{seed}-{resolution}-{count}.npz" for name in categories]
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for category, path in zip(categories, paths, strict=True):
        if not path.exists():
            shapes = model.generate(category=category, n=count, seed=seed, resolution=resolution)
            grids: dict[str, Any] = {str(index): shape.values for index, shape in enumerate(shapes)}
            np.savez_compressed(path, lengths=(shapes[0].truncation, shapes[0].offset), **grids)
    for number in range(shape_count):
        index, category_index = divmod(number, len(categories))
        with np.load(paths[category_index]) as arrays:
            truncation, offset = arrays["lengths"].tolist()
            shape = Tsdf(arrays[str(index)], truncation, offset, generated=True, refiner=model.refiner)
        yield f"{categories[category_index]}-{index}", shape


def summarize_checks(checks: pd.DataFrame, size_mm: float) -> dict[str, Any]:
    has_flat_feet, is_sliced = checks["highest_foot_mm"] <= FIRST_LAYER_MM, checks["slicer_problems"].notna()
    stands = has_flat_feet & checks["is_balanced"]
    counts = {
        "files": checks["name"].notna(),
        "exact_size": (checks["longest_side_mm"] - size_mm).abs() < 1e-4,
        "watertight": checks["is_watertight"],
        "one_component": checks["component_count"] == 1,
        "no_self_intersection": checks["intersecting_pair_count"] == 0,
        "no_thin_wall": checks["thinnest_wall_mm"] >= DEFAULT_MIN_WALL_MM,
        "every_foot_in_first_layer": has_flat_feet,
        "balanced": checks["is_balanced"],
        "stands": stands,
        "reported_stands_agrees": checks["reported_stands"] == checks["is_balanced"],
        "sliced": is_sliced,
        "sliced_without_problem": checks["slicer_problems"] == "",
    }
    return {
        **{name: int(mask.sum()) for name, mask in counts.items()},
        "thinnest_wall_mm": round(checks["thinnest_wall_mm"].min(), 3),
        "max_thin_ray_percentage": round(checks["thin_ray_percentage"].max(), 2),
        "min_contact_area_mm2": round(checks["contact_area_mm2"].min(), 1),
        "median_contact_area_mm2": round(checks["contact_area_mm2"].median(), 1),
        "not_standing": checks["name"][~stands].tolist(),
        "slicer_problems": checks["slicer_problems"][is_sliced & (checks["slicer_problems"] != "")].tolist(),
    }


def time_prompts(model: Model, path: Path, size_mm: float, seed: int) -> dict[str, dict[str, float]]:
    """Return the median seconds from a prompt to a 128³ mesh in memory, and to a written and measured STL file."""

    def measure(function: Any, *arguments: Any, **options: Any) -> tuple[Any, np.ndarray]:
        start = np.array([time.perf_counter(), time.process_time()])
        return function(*arguments, **options), (time.perf_counter(), time.process_time()) - start

    rows = []
    for prompt in ["", *PROMPTS_PATH.read_text(encoding="utf-8").splitlines()[::TIMED_PROMPT_STEP]]:
        [shape], sampling = measure(model.generate, prompt or "a warm-up chair", seed=seed, resolution=128)
        row = {"mesh": measure(shape.to_mesh)[1]}
        row |= {name: measure(write_shape, path, shape, size_mm, prepare=on)[1] for name, on in VARIANTS.items()}
        rows.append({name: sampling + duration for name, duration in row.items()})
    return {
        clock: {name: round(median(row[name][index] for row in rows[1:]), 3) for name in rows[0]}
        for index, clock in enumerate(("wall_seconds", "cpu_seconds"))
    }


def main(
    shape_count: Annotated[int, typer.Option("--shapes", min=1)] = 200,
    seed: int = 0,
    size_mm: float = 60,
    resolution: int = 64,
    slice_count: Annotated[int, typer.Option("--slices")] = 20,
    timing: bool = True,
    out: Path = REPORT_PATH,
) -> None:
    model, rows = load_model("starter"), []
    report: dict[str, Any] = {"seed": seed, "size_mm": size_mm, "resolution": resolution}
    with tempfile.TemporaryDirectory() as directory:
        for number, (name, shape) in enumerate(sample_shapes(model, shape_count, seed, resolution)):
            for variant, prepare in VARIANTS.items():
                print_report = write_shape(path := Path(directory, "shape.stl"), shape, size_mm, prepare=prepare)
                assert print_report
                problems = "; ".join(list_slicer_problems(path)) if number < slice_count else None
                row = {"name": name, "variant": variant, "reported_stands": print_report.stands}
                rows.append(row | check_file(path, DEFAULT_MIN_WALL_MM)._asdict() | {"slicer_problems": problems})
        if timing:
            report["prompt_to_128"] = time_prompts(model, Path(directory, "shape.stl"), size_mm, seed)
    checks = pd.DataFrame(rows)
    checks.to_csv(CACHE_DIRECTORY / "checks.csv", index=False)
    report |= {variant: summarize_checks(checks[checks["variant"] == variant], size_mm) for variant in VARIANTS}
    out.write_text(f"{json.dumps(report, indent=2)}\n", encoding="utf-8")
    print_header("", *VARIANTS)
    for key, value in report["prepared"].items():
        if not isinstance(value, list):
            print_row(key, *(report[variant][key] for variant in VARIANTS))
    for clock, seconds in report.get("prompt_to_128", {}).items():
        print_row(f"prompt to 128³, {clock}", *(seconds[variant] for variant in VARIANTS))


if __name__ == "__main__":
    typer.run(main)
