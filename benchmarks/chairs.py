"""The papers' chair benchmark: train the preset shapenet-chairs with `dvc repro`, and score it on 662 test chairs.

python -m benchmarks.chairs PC15K CAPTIONS PROJECT [--minutes 15|60]... [--train-only]

PROJECT is created if it does not exist, and finished stages are reused. Run it in the checkout: it updates
reports/benchmarks/shapenet-chairs.json and the sheets beside it.
"""

import json
import resource
import subprocess
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.config.params import Params, read_yaml_mapping, set_nested_value
from shapewright.config.presets import convert_to_node, expand_preset, format_yaml
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.results import write_json
from shapewright.pipeline import paths
from shapewright.reporting.images import create_image_grid, render_shape

PRESET = "shapenet-chairs"
RESULTS_PATH = paths.REPORTS / f"benchmarks/{PRESET}.json"
TRAINING_STAGES = "train_voxel@all", "train_prior@all", "train_superres@64"
SHEET_COLUMN_COUNT, SHEET_SHAPE_COUNT = 8, 32
PRESET_MINUTES = 60
DEFAULTS = Params().model_dump(mode="json")
# Changes to the preset, by nominal core-minutes of training. The short run has the default networks and one seed.
OVERRIDES: dict[int, dict[tuple[str, ...], Any]] = {
    15: {
        ("voxel",): DEFAULTS["voxel"],
        ("prior",): DEFAULTS["prior"],
        ("prior_sampler",): DEFAULTS["prior_sampler"],
        ("superres", "training"): DEFAULTS["superres"]["training"],
        ("superres_sampler",): DEFAULTS["superres_sampler"],
        ("sample", "seed_count"): 1,
        ("sample", "repeated_prompts"): 30,
        ("sample_cascade", "seeds"): [0],
    },
    PRESET_MINUTES: {},
}


def write_params(project: Path, minutes: int) -> None:
    params = expand_preset(project / f"presets/{PRESET}.yaml")
    params["data"] = read_yaml_mapping(project / paths.PARAMS)["data"]
    for key_path, value in {**OVERRIDES[minutes], ("sample", "split"): "test"}.items():
        set_nested_value(params, key_path, convert_to_node(value))
    (project / paths.PARAMS).write_text(format_yaml(params), encoding="utf-8")


def measure_repro(project: Path, *arguments: str) -> float:
    """Return the CPU minutes of `dvc repro` and its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["dvc", "repro", *arguments], cwd=project, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / 60


def train_models(project: Path, minutes: int) -> dict[str, float]:
    """Return the CPU minutes of each training stage. They are stored in `project`, since a rerun skips the stages."""
    path = project / paths.CACHE / f"training-minutes-{minutes}.json"
    durations = json.loads(path.read_bytes()) if path.exists() else {}
    measure_repro(project, "starts")
    for stage in TRAINING_STAGES:
        duration = round(measure_repro(project, "--single-item", stage), 1)
        durations[stage] = max(duration, durations.get(stage, 0))
        write_json(path, durations)
    return durations


def read_scores(project: Path) -> dict[str, Any]:
    """Return both routes' metrics, each with the scores of the real chairs under `real_`."""
    text, cascade = (json.loads((project / path).read_bytes()) for path in (paths.EVALUATION, paths.CASCADE_RESULTS))
    scores = {}
    for route, record, key in (("cascade", cascade["runs"]["all"], "scores"), ("text", text, "text")):
        estimates = record[key] | {f"real_{name}": estimate for name, estimate in record["real"].items()}
        scores[route] = {name: estimate["value"] for name, estimate in estimates.items() if estimate}
    return scores


def write_sheets(project: Path) -> None:
    """Render the first samples of the first seed, in the order in which they were generated."""
    for route, path in (("cascade", paths.CASCADE_SAMPLES / "all.zarr"), ("text", paths.SAMPLES)):
        store = ShapeStore.open(project / path)
        samples = (store.table.query("draw == 0") if route == "text" else store.table)[:SHEET_SHAPE_COUNT]
        images = list(map(render_shape, read_tsdfs(store, 64, samples)))
        sheet = create_image_grid(images, SHEET_COLUMN_COUNT, list(samples.get("caption", [])))
        sheet.save(RESULTS_PATH.with_name(f"{PRESET}-{route}.png"), optimize=True)


def main(
    meshes: Path,
    captions: Path,
    project: Path,
    minutes: Annotated[list[int] | None, typer.Option()] = None,
    train_only: bool = False,
) -> None:
    if not set(minutes or ()) <= OVERRIDES.keys():
        raise typer.BadParameter(f"--minutes must be one of {list(OVERRIDES)}, got {minutes}.")
    if not project.exists():
        options = ["--preset", PRESET, "--meshes", str(meshes), "--captions", str(captions)]
        subprocess.run(["shapewright", "init", str(project), *options], check=True)
    for budget in minutes or OVERRIDES:
        write_params(project, budget)
        durations = train_models(project, budget)
        if train_only:
            continue
        measure_repro(project)
        record = {"training_core_minutes": durations, **read_scores(project)}
        results = json.loads(RESULTS_PATH.read_bytes()) if RESULTS_PATH.exists() else {}
        write_json(RESULTS_PATH, results | (record if budget == PRESET_MINUTES else {f"{budget}_minutes": record}))
        if budget == PRESET_MINUTES:
            write_sheets(project)


if __name__ == "__main__":
    typer.run(main)
