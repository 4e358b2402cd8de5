"""Remotes and sweeps."""

import json

import pytest

from tests.generation.examples import load_merged_mesh
from tests.projects import Project, list_executed_stages

pytestmark = pytest.mark.slow


def test_fresh_clone_pulls_the_model_and_generates_without_training(smoke, tmp_path):
    project, clone = smoke.copy(tmp_path / "project"), Project(tmp_path / "clone")
    project.run("dvc", "remote", "add", "--default", "store", str(tmp_path / "remote"))
    project.commit("Add a remote")
    project.run("dvc", "push")
    project.run("git", "clone", "--quiet", ".", str(clone.root))
    clone.run("dvc", "pull", "data/model")
    clone.run("shapewright", "generate", "--category", "chair", "-n", "1", "-o", "out")
    assert load_merged_mesh(clone.root / "out/chair_1.glb").is_watertight
    clone.run("dvc", "pull")
    assert list_executed_stages(clone.run("dvc", "repro")) == {"check_params"}


def test_sweep_records_each_value_with_its_metrics(project):
    output = project.run("dvc", "exp", "run", "evaluate_cascade", "-n", "fewer", "-S", "evaluate.sets.points=128")
    assert "Running stage 'train_" not in output
    changed = json.loads(project.run("dvc", "exp", "diff", "HEAD", "fewer", "--json"))
    assert changed["params"]["params.yaml"]["evaluate.sets.points"]["new"] == 128
    assert "mmd_cd" in changed["metrics"]["reports/metrics/cascade.json"]
