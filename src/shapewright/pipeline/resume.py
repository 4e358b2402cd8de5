"""Unfinished work in the local cache, under keys that are derived from a stage's params, data and code."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path

from ruamel.yaml import YAML

from shapewright.pipeline import paths
from shapewright.pipeline.definition import read_stages, substitute_item
from shapewright.runtime.cache import compute_digest


def compute_resume_key(stage_name: str, item: str = "") -> str:
    """Return a name derived from all params and deps of the stage in dvc.yaml. `item` is the entry of a `foreach`."""
    stage, params = read_stages()[stage_name], YAML(typ="safe", pure=True).load(paths.PARAMS)
    values = [reduce(getitem, substitute_item(key, item).split("."), params) for key in stage["params"]]
    dependencies = [Path(substitute_item(template, item)) for template in stage["deps"]]
    return f"{stage_name}@{item}.{compute_digest(json.dumps(values, sort_keys=True), *dependencies)}"


def get_checkpoint_path(stage_name: str, item: str = "") -> Path:
    checkpoint = paths.CHECKPOINTS / f"{compute_resume_key(stage_name, item)}.safetensors"
    if checkpoint.exists():
        print(f"Resuming from checkpoint: {checkpoint}", flush=True)
    return checkpoint


def mark_finished(checkpoint: Path) -> None:
    """Mark `checkpoint` for removal when another stage starts. Only then has DVC certainly recorded this stage."""
    checkpoint.with_suffix(".finished").touch()


def remove_finished_checkpoints(running_stage: str) -> None:
    """Also remove the partial files of a killed run. `running_stage` is the DVC name, such as `train_voxel@all`."""
    running_prefix = f"{running_stage}." if "@" in running_stage else f"{running_stage}@"
    for marker in paths.CHECKPOINTS.glob("*.finished"):
        if not marker.name.startswith(running_prefix):
            marker.with_suffix(".safetensors").unlink(missing_ok=True)
            marker.unlink(missing_ok=True)
    for partial_file in (*paths.CHECKPOINTS.glob("*.partial"), *paths.CHECKPOINTS.glob(".tmp*")):
        partial_file.unlink(missing_ok=True)


@contextmanager
def open_resumable_output(output: Path, stage_name: str) -> Iterator[Path]:
    """Yield a directory that holds whatever an interrupted run wrote. It becomes `output` if the block succeeds."""
    unfinished = paths.CACHE / "unfinished" / compute_resume_key(stage_name)
    if unfinished.exists():
        print(f"Resuming from {unfinished}", flush=True)
    unfinished.mkdir(parents=True, exist_ok=True)
    yield unfinished
    shutil.rmtree(output, ignore_errors=True)
    shutil.move(unfinished, output)
