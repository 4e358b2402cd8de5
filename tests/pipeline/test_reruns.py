"""Which stages DVC reruns after a change of params or code, and which files it must not delete."""

import shutil

import pytest

from tests.projects import ROOT, list_executed_stages

pytestmark = pytest.mark.slow


@pytest.fixture
def library(project):
    """An editable copy of the library, which the project's stages import."""
    shutil.copytree(ROOT / "src", project.root / "src")
    (project.root / "pins/files.json").unlink()  # the project is now its own template, as a checkout is
    project.variables["PYTHONPATH"] = str(project.root / "src")
    return project.root / "src/shapewright"


def append_text(file, text):
    file.write_text(file.read_text(encoding="utf-8") + text, encoding="utf-8")


def test_sampler_params_rerun_no_training_and_only_the_stages_that_can_use_them(project):
    with project.edit_params() as params:
        params["sampler"]["guidance"] = 3.5
    assert project.list_stale_stages() == {"export", "sample", "evaluate", "ablate"}
    project.run("git", "checkout", "params.yaml")
    with project.edit_params() as params:
        params["voxel_sampler"]["steps"] += 1
    assert project.list_stale_stages() == {"export", "sample", "evaluate", "sample_cascade", "evaluate_cascade"}


def test_editing_comments_and_docstrings_reruns_nothing(project, library):
    for file in (*library.rglob("*.py"), *project.root.glob("stages/*.py")):
        file.write_text(file.read_text(encoding="utf-8").replace('"""', '"""Edited. ', 1), encoding="utf-8")
        append_text(file, "# edited\n")
    assert list_executed_stages(project.run("dvc", "repro")) == {"check_params"}


def test_editing_the_voxelizer_reruns_voxelize_and_misses_its_cache(project, library):
    [earlier_cache] = project.root.glob(".cache/grids/*")
    append_text(library / "geometry/voxelize.py", "EDITED = True\n")
    assert "has changed since" in project.run("python", "-m", "flows", "voxelize", should_fail=True)
    project.repro("check_params")
    assert project.repro("--single-item", "voxelize") == {"voxelize"}
    [new_cache] = set(project.root.glob(".cache/grids/*")) - {earlier_cache}
    assert len(list(new_cache.rglob("*"))) == len(list(earlier_cache.rglob("*"))) > 60


def test_editing_reporting_code_reruns_no_training(project, library):
    append_text(library / "reporting/tables.py", "EDITED = True\n")
    project.repro("check_params")
    assert {"survey", "report"} <= project.list_stale_stages() <= {"survey", "report", "evaluate_completion"}


@pytest.mark.parametrize("has_ledger", [True, False])
def test_repro_rejects_user_files_added_to_finished_outputs(project, has_ledger):
    if not has_ledger:
        shutil.rmtree(project.root / ".cache/outputs")
    names = ["data/source/raw.txt", "reports/data/notes.md", "reports/tables/mine.csv"]
    for name in names:
        (project.root / name).write_text(f"the only copy of {name}")
    output = project.run("dvc", "repro", should_fail=True)
    assert sorted(line.strip() for line in output.splitlines() if line.startswith("  ")) == names
    assert all((project.root / name).exists() for name in names)
