"""Interrupted stages and `init_from`, through DVC. tests/training covers exact resume for every objective."""

import shutil

import psutil
import pytest
import torch
from safetensors.torch import load_file

from tests.projects import kill_process_group, start_training, wait_until

pytestmark = pytest.mark.slow


def test_killed_training_resumes_to_the_outputs_of_an_uninterrupted_run(smoke, project):
    process = project.start("dvc", "repro", "--force", "--single-item", "train_autoencoder")
    wait_until(project.list_checkpoints, process)
    kill_process_group(process)
    assert not (project.root / "data/autoencoder").exists()
    assert "Resuming from checkpoint" in project.run("dvc", "repro", "--no-run-cache", "train_autoencoder")
    for name in ("data/autoencoder/network.safetensors", "reports/curves/autoencoder.csv"):
        assert (project.root / name).read_bytes() == (smoke.root / name).read_bytes()
    assert not project.list_stale_stages()
    assert not smoke.list_checkpoints()


def test_stage_saves_and_stops_when_dvc_is_terminated_and_other_params_start_anew(long_training):
    long_training.variables["SHELL"] = "/bin/sh"  # it stays between DVC and the stage
    process = start_training(long_training)
    [checkpoint], children = long_training.list_checkpoints(), psutil.Process(process.pid).children(recursive=True)
    earlier_content = checkpoint.read_bytes()
    process.terminate()
    assert "Stopped. Run again" in process.communicate()[0]
    assert psutil.wait_procs(children, 60)[1] == []
    assert checkpoint.read_bytes() != earlier_content
    with long_training.edit_params() as params:
        params["autoencoder"]["training"]["steps"] = 4
    assert "from checkpoint" not in long_training.run("dvc", "repro", "--single-item", "train_autoencoder")


def test_init_from_fine_tunes_a_copy_of_the_model_and_retrains_no_other(project):
    source_model = shutil.copytree(project.root / "data/model", project.root / "models/first")
    with project.edit_params() as params:
        params["init_from"]["text"] = "models/first"
        params["text"]["training"].update(steps=2, learning_rate=1e-5)
    assert project.repro_in_process("train_text") == {"origins@text", "train_text"}
    assert not {stage for stage in project.list_stale_stages() if stage.startswith("train_")}
    old, new = load_file(source_model / "text.safetensors"), load_file(project.root / "data/text/network.safetensors")
    assert 0 < max(float(torch.dist(old[name], new[name], float("inf"))) for name in old) < 1e-3

    (project.root / "data/autoencoder/network.safetensors").write_bytes(b"another autoencoder")
    assert "another autoencoder" in project.run("python", "-m", "flows", "train_text", should_fail=True)
    metadata = source_model / "model.json"
    metadata.write_text(metadata.read_text().replace('"offset": 1.0', '"offset": 2.0'))
    output = project.run("python", "-m", "flows", "starts", should_fail=True)
    assert "voxelize.offset is 2.0 there and 1.0 here" in output
