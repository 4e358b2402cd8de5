import json
import shlex
from contextlib import chdir

import pytest

from shapewright.config.model import STARTER_DIRECTORY
from shapewright.reporting.summary import MAIN_METRICS, describe_change
from tests.projects import Project, invoke_command

METRICS = {metric.key: metric for metric in MAIN_METRICS}


def create_score(value, half_width=1):
    return {"value": value, "low": value - half_width, "high": value + half_width}


def write_evaluation(project, split="val", **scores):
    (project.root / "reports").mkdir(exist_ok=True)
    (project.root / "reports/evaluation.json").write_text(json.dumps({"text": scores, "protocol": {"split": split}}))


def run_report(*arguments):
    return [" ".join(line.split()) for line in invoke_command("report", *arguments).splitlines()]


@pytest.fixture
def empty_project(tmp_path):
    with chdir(tmp_path):
        yield Project.create(tmp_path)


@pytest.mark.parametrize(
    ("key", "before", "after", "expected"),
    [
        ("intact", 80, 90, "+10.0 better"),
        ("intact", 80, 78.5, "-1.5 within noise"),
        ("copies", 5, 20, "+15.0 worse"),
        ("nna_cd", 70, 60, "-10.0 better"),
        ("nna_cd", 55, 30, "-25.0 worse"),
        ("nna_cd", 40, 52, "+12.0 better"),
        ("cov_cd", 40, 40, "same"),
    ],
)
def test_describe_change_uses_the_direction_and_the_intervals(key, before, after, expected):
    assert describe_change(create_score(before), create_score(after), METRICS[key]) == expected


def test_report_prints_scores_with_references_and_a_command(empty_project):
    write_evaluation(empty_project, iou=create_score(0.3, 0.02), shuffled_iou=create_score(0.1), clip_s=None)
    (empty_project.root / "data").mkdir()
    (empty_project.root / "data/model").symlink_to(STARTER_DIRECTORY)
    _, row, suggestion = run_report()
    assert row == "text iou higher 0.300 [0.280, 0.320] shuffled 0.100"
    assert shlex.split(suggestion)[:3] == ["Try:", "shapewright", "generate"]
    assert shlex.split(suggestion)[3].startswith("a ")


def test_report_compares_with_a_commit_and_names_protocol_changes(empty_project):
    write_evaluation(empty_project, one_piece=create_score(80), copies=create_score(5))
    empty_project.commit("First run")
    write_evaluation(empty_project, "test", one_piece=create_score(90), intact=create_score(70))
    assert run_report("HEAD") == [
        "Model Metric Better HEAD Now Change",
        "text one_piece higher 80.0 [79.0, 81.0] 90.0 [89.0, 91.0] +10.0 better",
        "text intact higher - 70.0 [69.0, 71.0]",
        "text copies lower 5.0 [4.0, 6.0] -",
        "The protocol of evaluation.json differs in: split.",
    ]


def test_report_names_the_cause_of_missing_scores(empty_project):
    assert "no scores yet" in invoke_command("report")
    empty_project.commit("No run")
    write_evaluation(empty_project, intact=create_score(70))
    assert "The commit HEAD has no scores" in invoke_command("report", "HEAD")
    assert 'got "--output=x"' in invoke_command("report", "--", "--output=x")
    (empty_project.root / "reports/evaluation.json").write_text("<<<<<<< HEAD")
    assert "evaluation.json is not valid JSON" in invoke_command("report")
