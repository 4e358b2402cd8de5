"""Streams, exit codes and environment variables, tested through the installed command outside any project."""

import hashlib
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import trimesh

from shapewright.generation.model import STARTER_DIRECTORY
from tests.generation.examples import load_merged_mesh
from tests.sites import serve_files


@pytest.fixture
def run_shapewright(tmp_path):
    def run(*arguments, **variables):
        command = [Path(sys.executable).with_name("shapewright"), *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    return run


def test_version_prints_the_package_version(run_shapewright):
    assert run_shapewright("--version").stdout == f"shapewright {version('shapewright')}\n"


def test_shell_completion_lists_matching_options(run_shapewright):
    request = {"_SHAPEWRIGHT_COMPLETE": "complete_bash", "COMP_WORDS": "shapewright generate --size", "COMP_CWORD": "2"}
    assert run_shapewright(**request).stdout.split() == ["--size-mm"]


def test_json_option_prints_only_json_on_stdout_and_no_progress_bar(run_shapewright, tmp_path):
    options = "-n", "1", "--max-faces", "800", "--device", "cpu", "--json", "-o", "out"
    result = run_shapewright("generate", "a dragon", *options)
    record = json.loads(result.stdout)
    assert (result.returncode, record["model"]) == (0, "starter")
    assert "far from what the model was trained on" in record["note"]
    assert record["note"] in result.stderr
    assert "━" not in result.stderr
    mesh = load_merged_mesh(tmp_path / record["folder"] / record["files"][0])
    assert (mesh.is_volume, len(mesh.faces)) == (True, 800)


def test_error_is_one_line_on_stderr_with_exit_code_1(run_shapewright, tmp_path):
    (tmp_path / "scan.xyz").write_text("# x y z\n")
    result = run_shapewright("complete", "scan.xyz", "--json", "-o", "out")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "Model: starter\nscan.xyz: it is not a valid XYZ file (no line has three numbers).\n"
    assert not (tmp_path / "out").exists()


def test_model_option_downloads_only_json_and_safetensors_from_hugging_face(run_shapewright, tmp_path):
    contents = {path.name: path.read_bytes() for path in STARTER_DIRECTORY.iterdir()} | {"weights.pickle": b"no"}
    commit, api_path = "a" * 40, "/api/models/lab/chairs"
    model_info = {"id": "lab/chairs", "sha": commit, "siblings": [{"rfilename": name} for name in contents]}
    tree = [
        {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
        for name, content in contents.items()
    ]
    responses = {f"/lab/chairs/resolve/{commit}/{name}": content for name, content in contents.items()}
    responses[f"{api_path}/revision/main"] = json.dumps(model_info).encode()
    responses[f"{api_path}/tree/{commit}"] = json.dumps(tree).encode()
    trimesh.creation.box().export(tmp_path / "box.stl")
    with serve_files(responses) as server:
        variables = {"HF_ENDPOINT": server.url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
        success, failure = (
            run_shapewright("upsample", "box.stl", "--resolution", "64", "--model", name, "-o", "out", **variables)
            for name in ("lab/chairs", "lab/missing")
        )
    assert success.stdout.startswith("Model: lab/chairs\n"), success.stderr
    assert not list((tmp_path / "hub").rglob("*.pickle"))
    assert (failure.returncode, failure.stdout) == (1, "")
    assert "lab/missing is not a local directory, and could not be downloaded" in failure.stderr
