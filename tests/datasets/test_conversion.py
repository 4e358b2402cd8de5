import subprocess
import sys

import pytest

from shapewright.datasets.conversion import convert_meshes, create_scratch_directory
from shapewright.datasets.sources import list_meshes
from shapewright.errors import ShapewrightError
from shapewright.runtime.progress import ignore_progress
from tests.datasets.factories import write_seats

EXIT_WHILE_MESHING = """
import os
from pathlib import Path
from shapewright.datasets.conversion import convert_meshes
from shapewright.datasets.sources import list_meshes

def exit_without_cleanup(label, done, total, note=""):
    if (label, done) == ("Meshing", 1):
        os._exit(9)

convert_meshes(list_meshes(Path("in")), Path("grids.zarr"), 16, Path("out"), exit_without_cleanup)
"""


def convert_directory(tmp_path, progress=ignore_progress):
    return convert_meshes(list_meshes(tmp_path / "in"), tmp_path / "grids.zarr", 16, tmp_path / "out", progress)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_convert_meshes_succeeds_after_a_killed_run_and_removes_its_files(tmp_path):
    write_seats(tmp_path / "in", ["a.obj", "b.obj"])
    assert subprocess.run([sys.executable, "-c", EXIT_WHILE_MESHING], cwd=tmp_path).returncode == 9
    assert len(list(tmp_path.rglob(".voxelizing-*"))) == 2
    assert convert_directory(tmp_path).ids == ["a", "b"]
    assert (list_names(tmp_path), list_names(tmp_path / "out")) == (["grids.zarr", "in", "out"], ["a.ply", "b.ply"])


def test_create_scratch_directory_preserves_user_files_and_concurrent_runs(tmp_path):
    user_paths = [tmp_path / name / "meshes.zip" for name in (".voxelizing-notes", f".voxelizing-{'0' * 32}")]
    for path in user_paths:
        path.parent.mkdir()
        path.write_text("user data")
    with create_scratch_directory(tmp_path) as first:
        (first / "meshes.zip").write_text("in progress")
        with create_scratch_directory(tmp_path):
            assert (first / "meshes.zip").read_text() == "in progress"
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(user_paths)


def test_convert_meshes_does_not_overwrite_a_file_created_while_it_runs(tmp_path):
    def create_user_file(label, done, total, note=""):
        if label == "Meshing":
            (tmp_path / "out/a.ply").write_text("user data")

    write_seats(tmp_path / "in", ["a.obj"])
    with pytest.raises(ShapewrightError, match="already exists"):
        convert_directory(tmp_path, create_user_file)
    assert (tmp_path / "out/a.ply").read_text() == "user data"
