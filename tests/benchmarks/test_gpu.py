import math
import os
import re
from functools import partial

import pytest
import torch

from benchmarks.gpu import checks
from benchmarks.gpu.__main__ import main
from benchmarks.gpu.runner import Comparison, run_tasks
from shapewright.pipeline.trained_models import MODEL_KINDS

pytestmark = pytest.mark.slow


def test_main_checks_and_times_every_model_on_the_cpu(monkeypatch, capsys):
    monkeypatch.setenv("SHAPEWRIGHT_DEVICE", "cpu")
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")
    assert main([]) == 0
    output = capsys.readouterr().out
    for pattern in (r"^ok .* gradients (\w+)", r"^ok .* trainer (\w+)", r"time training (\w+)"):
        assert set(re.findall(pattern, output, re.MULTILINE)) == set(MODEL_KINDS)
    assert set(re.findall(r"time sampling (\w+)", output)) == {"text", "voxel", "prior", "superres", "completion"}
    for name in ("text, ddim", "text, ddpm", "text, dpm++", "inpainting", "graph replay", "distance cd", "renderer"):
        assert name in output


def test_run_tasks_continues_after_a_failure(capsys):
    tasks = {
        "crash": partial(os._exit, 1),
        "exception": partial(int, "not a number"),
        "mismatch": partial(Comparison, 0.2, 0.1),
        "nan": partial(Comparison, math.nan, 0.1),
        "match": partial(Comparison, 0.05, 0.1),
    }
    assert run_tasks(tasks) == ["crash", "exception", "mismatch", "nan"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["FAIL"] * 4 + ["ok"]


def test_check_renderer_fails_for_mirrored_images(monkeypatch):
    render_views = checks.render_views
    monkeypatch.setattr(
        checks, "render_views", lambda *arguments: [image[:, ::-1] for image in render_views(*arguments)]
    )
    assert not checks.check_renderer(torch.device("cpu")).passed
