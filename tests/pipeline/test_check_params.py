"""The first stage, through real `dvc repro`."""

import pytest

from tests.projects import Project, list_executed_stages


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("text", {"stpes": 5}, "text.stpes: unknown key"),
        ("data", {"source": "folder", "files": {"meshes": "absent"}}, "absent does not exist"),
        ("data", {"source": "folder", "files": {"meshes": "data/source/mine"}}, "overlaps data/source"),
        ("data", {}, "  data/source/mine/chair.obj\n"),
    ],
)
def test_repro_stops_before_any_work_or_deletion(tmp_path, section, changes, message):
    project, user_file = Project.create(tmp_path), tmp_path / "data/source/mine/chair.obj"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("the only copy")
    with project.edit_params() as params:
        params[section].update(changes)
    output = project.run("dvc", "repro", should_fail=True)
    assert message in output
    assert list_executed_stages(output) == {"check_params"}
    assert user_file.read_text() == "the only copy"


def test_repro_rejects_a_linked_subdirectory(tmp_path):
    project = Project.create(tmp_path / "project")
    for directory in (project.root / "meshes", tmp_path / "elsewhere"):
        directory.mkdir()
    (project.root / "meshes/more").symlink_to(tmp_path / "elsewhere")
    with project.edit_params() as params:
        params["data"].update(source="folder", files={"meshes": "meshes"})
    assert "is a link to a directory" in project.run("dvc", "repro", "inputs", should_fail=True)
