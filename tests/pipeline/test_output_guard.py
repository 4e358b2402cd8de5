import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from shapewright.errors import ShapewrightError
from shapewright.pipeline.output_guard import check_outputs, record_outputs
from tests.projects import Project

OUTPUT = Path("data/output")
KILLED_STAGE = """
import os, pathlib, signal
from shapewright.pipeline.output_guard import record_outputs
with record_outputs([pathlib.Path("data/output")]):
    pathlib.Path("data/output/partial.bin").write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    Project.create(tmp_path)
    monkeypatch.chdir(tmp_path)
    OUTPUT.mkdir(parents=True)


def list_rejected_files():
    with pytest.raises(ShapewrightError, match="did not write them") as caught:
        check_outputs([OUTPUT])
    return [Path(line.strip()).name for line in str(caught.value).splitlines()[1:-1]]


def test_check_outputs_rejects_added_and_edited_files_but_not_those_of_a_failed_stage():
    with pytest.raises(ZeroDivisionError), record_outputs([OUTPUT]):
        for name in ("edited.txt", "untouched.txt"):
            (OUTPUT / name).write_text("written by the stage")
        raise ZeroDivisionError
    (OUTPUT / ".DS_Store").write_text("written by a file manager")
    check_outputs([OUTPUT])
    (OUTPUT / "added.txt").write_text("added by the user")
    (OUTPUT / "edited.txt").write_text("edited by the user")
    assert list_rejected_files() == ["added.txt", "edited.txt"]


def test_check_outputs_accepts_only_files_written_while_a_killed_stage_ran():
    assert subprocess.run([sys.executable, "-c", KILLED_STAGE]).returncode == -signal.SIGKILL
    for name, offset_seconds in (("earlier.txt", -60), ("later.txt", 60)):
        (OUTPUT / name).write_text(name)
        os.utime(OUTPUT / name, (time.time() + offset_seconds,) * 2)
    assert list_rejected_files() == ["earlier.txt", "later.txt"]


def test_record_outputs_does_not_adopt_a_user_file_that_was_already_there():
    (OUTPUT / "mine.txt").write_text("added by the user")
    with record_outputs([OUTPUT]):
        (OUTPUT / "result.txt").write_text("written by the stage")
    assert list_rejected_files() == ["mine.txt"]
