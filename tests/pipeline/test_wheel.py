"""The wheel that builds the smoke project."""

import zipfile
from dataclasses import replace

import pytest

from shapewright.pipeline.project import CONFIGURATION_FILES, read_managed_files
from tests.generation.examples import load_merged_mesh
from tests.installation import create_installed_project

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("smoke")]


def test_wheel_contains_the_library_and_its_template(installation_directory):
    names = zipfile.ZipFile(next(installation_directory.glob("*.whl"))).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"shapewright"}
    assert {f"shapewright/{name}" for name in ("reporting/page/viewer.js", "py.typed")} <= set(names)
    template = {path.as_posix() for path in read_managed_files()} | set(CONFIGURATION_FILES)
    assert {name.removeprefix("shapewright/template/") for name in names if "/template/" in name} == template


def test_installation_generates_with_the_starter_and_compiles_once(installation_directory, tmp_path):
    project = replace(create_installed_project(installation_directory), root=tmp_path)
    project.variables["NUMBA_CACHE_DIR"] = str(tmp_path / "kernels")  # empty, as on a first run
    first, second = (project.run("shapewright", "generate", "an armchair", "-n", "1", "-o", "out") for _ in range(2))
    assert ("Model: starter" in first, "Compiling" in first, "Compiling" in second) == (True, True, False)
    assert "leaked" not in second  # Triton's warning about objects that are uncollected at exit
    assert load_merged_mesh(tmp_path / "out/an-armchair_1.glb").is_volume
