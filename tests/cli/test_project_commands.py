import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import trimesh
from dvc.repo import Repo

from shapewright.config.params import read_params
from shapewright.config.presets import load_preset, render_updated_params
from shapewright.pipeline import project as project_module
from shapewright.pipeline.project import read_managed_files, write_files
from tests.projects import ROOT, Project, invoke_command

RELEASE_COMMIT = "73507cc"  # 0.1.0


@pytest.fixture(autouse=True)
def meshes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my: vases #1").mkdir()
    for index in range(2):
        trimesh.creation.box((1, 2 + index, 1)).export(f"my: vases #1/{index}.stl")
    return Path("my: vases #1")


def replace_text(path, old, new):
    assert old in path.read_text(encoding="utf-8")
    path.write_text(path.read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8")


def test_init_writes_complete_params_with_the_users_files(meshes):
    Path("p").mkdir()
    Path("p/words.csv").write_text("file;text\n0.stl;a vase\n")
    options = "--captions", "p/words.csv", "--id-column", "file", "--text-column", "text", "--up", "z"
    assert "Found 2 meshes" in invoke_command("init", "p", "--preset", "smoke", "--meshes", meshes, *options)
    params = read_params(Path("p/params.yaml"))
    assert params.data.files == {"meshes": meshes.absolute(), "captions": Path("words.csv")}
    assert (params.data.up, params.text) == ("z", load_preset(ROOT / "presets/smoke.yaml").text)
    assert render_updated_params(Path("p/params.yaml")) is None
    assert Path("p/dvc.yaml").read_bytes() == (ROOT / "dvc.yaml").read_bytes()


@pytest.mark.parametrize(
    ("user_file", "arguments", "message"),
    [
        ("notes.txt", ["p", "--meshes", "absent"], "absent: "),
        ("notes.txt", ["p", "--preset", "fast"], "Choose from: full, "),
        ("notes.txt", ["p", "--captions", "words.csv"], "--meshes"),
        ("notes.txt", ["p", "--meshes", "my: vases #1", "--captions", "words.csv"], "words.csv: cannot be read"),
        ("notes.txt", ["p", "--meshes", "."], "would be inside --meshes"),
        ("params.yaml", ["."], "params.yaml exists already"),
        ("data/source/raw.txt", ["."], "  data/source/raw.txt\n"),
        ("reports/data/notes.txt", ["."], "  reports/data/notes.txt\n"),
        ("data/cascade/voxel-all/notes.txt", ["."], "  data/cascade/voxel-all/notes.txt\n"),
    ],
)
def test_init_names_the_problem_and_writes_nothing(user_file, arguments, message):
    write_files(Path(), {Path(user_file): b"the only copy"})
    earlier_files = sorted(Path().rglob("*"))
    assert message in invoke_command("init", *arguments)
    assert (sorted(Path().rglob("*")), Path(user_file).read_text()) == (earlier_files, "the only copy")


def test_preset_keeps_data_and_init_from_and_backs_up_outside_the_cache(monkeypatch):
    invoke_command("init", "p")
    monkeypatch.chdir("p")
    path = Path("params.yaml")
    replace_text(path, "id_column: id", "id_column: modelId  # my comment")
    replace_text(path, "init_from: {}", "init_from: {text: models/first}")
    replace_text(path, "steps: 2000", "steps: 2345")
    earlier_params, earlier_content = read_params(path), path.read_bytes()
    assert "Choose from" in invoke_command("preset", "fast")
    assert "backups" in invoke_command("preset", "smoke")
    user_sections = {"data": earlier_params.data, "init_from": {"text": Path("models/first")}}
    assert read_params(path) == load_preset(Path("presets/smoke.yaml")).model_copy(update=user_sections)
    assert "# my comment" in path.read_text(encoding="utf-8")
    assert [file.read_bytes() for file in Path("backups").rglob("*.yaml")] == [earlier_content]


def test_paper_preset_replaces_the_builtin_dataset_and_names_the_missing_files(monkeypatch):
    invoke_command("init", "p")
    monkeypatch.chdir("p")
    assert "Missing: captions.tablechair.csv" in invoke_command("preset", "paper-text")
    assert read_params(Path("params.yaml")) == load_preset(Path("presets/paper-text.yaml"))


@pytest.mark.parametrize(("name", "expected_source"), [("03001627/a0/model.obj", "shapenet"), ("a0.obj", "folder")])
def test_paper_preset_selects_its_classes_only_from_shapenet(monkeypatch, name, expected_source):
    write_files(Path("source"), {Path(name): b""})
    invoke_command("init", "direct", "--preset", "paper-cascade", "--meshes", "source")
    invoke_command("init", "switched", "--meshes", "source")
    monkeypatch.chdir("switched")
    invoke_command("preset", "paper-cascade")
    data = read_params(Path("params.yaml")).data
    assert (data.source, data) == (expected_source, read_params(Path("../direct/params.yaml")).data)


def test_update_replaces_changed_files_and_preserves_edits(tmp_path, monkeypatch):
    invoke_command("init", "p")
    monkeypatch.chdir("p")
    write_files(tmp_path / "newer", read_managed_files() | {Path("stages/report.py"): b"NEWER = True\n"})
    monkeypatch.setattr(project_module, "TEMPLATE", tmp_path / "newer")
    assert "Run `shapewright update`" in invoke_command("run")
    for name in ("export", "report"):
        Path(f"stages/{name}.py").write_text(f"# my {name}\n")
    assert "You edited stages/report.py" in invoke_command("update")
    assert "Updated 1 files" in invoke_command("update", "--force")
    project_module.check_project_version()
    assert (Path("stages/export.py").read_text(), Path("stages/report.py").read_text()) == (
        "# my export\n",
        "NEWER = True\n",
    )
    assert [file.read_text() for file in Path("backups").rglob("*.py")] == ["# my report\n"]
    assert "up to date" in invoke_command("update")


def test_dvc_does_not_read_a_backup_of_the_pipeline(monkeypatch):
    invoke_command("init", "p")
    monkeypatch.chdir("p")
    project_module.back_up_files(Path("dvc.yaml"))
    with Repo() as repository:
        assert {stage.path_in_repo for stage in repository.index.stages} == {"dvc.yaml"}


@pytest.mark.slow
def test_project_of_the_first_release_runs_after_update_with_its_edits(tmp_path, prefect_api):
    archive = tmp_path / "release.zip"
    if subprocess.run(["git", "archive", "--output", archive, RELEASE_COMMIT], cwd=ROOT).returncode:
        pytest.skip(f"this clone does not have commit {RELEASE_COMMIT}")
    shutil.unpack_archive(archive, tmp_path / "release")
    release = Project(tmp_path, variables={"PYTHONPATH": str(tmp_path / "release/src")})
    release.run(sys.executable, "-c", "from shapewright.app.cli import main; main()", "init", "p", "--preset", "smoke")
    project = Project(tmp_path / "p", prefect_api)
    replace_text(project.root / "params.yaml", "shapes: 60, seed: 0, everyday: false}", "shapes: 66}  # my comment")
    assert "Run `shapewright update`" in project.run("shapewright", "run", should_fail=True)
    project.run("shapewright", "update")
    project.run("shapewright", "run", "download")
    assert len(zipfile.ZipFile(project.root / "data/source/meshes.zip").namelist()) == 66
    assert "# my comment" in (project.root / "params.yaml").read_text(encoding="utf-8")
    scripts = {file.relative_to(project.root) for file in project.root.glob("[fs]*/*.py")}
    assert scripts == {path for path in read_managed_files() if path.suffix == ".py"}
