"""Completion metrics for stub models whose output is a known box, against values computed by hand."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import trimesh

from shapewright.evaluation.completion import CompletionEvaluator, compute_on_surface_percentage, extract_task_values
from shapewright.evaluation.completion_cases import Case, CaseLoader, RetrievalBaseline
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import Frame
from tests.evaluation.synthetic_shapes import (
    GRID_SETTINGS,
    create_box_mesh,
    create_shape,
    create_store,
    extract_score_values,
)


def create_column(bottom, top, half_width=16):
    return (-half_width, half_width), (bottom, top), (-half_width, half_width)


TARGET = create_column(-24, 24)  # the first case's known half is y < 0
TRAINING_BOXES = [
    create_column(-20, 24),  # the best match of the complete target, which the baseline must not see
    create_column(-24, 12),  # the best match of the known half
]
CASE = Case(0, "box", "a tall box", create_box_mesh(TARGET))
DEFAULT_FRAME = Frame((0, 0.16, 0))  # off by 10% of the longest side, which is 1.6


class StubModel:
    """Returns `shape` for every input, and records the arguments of `plan_editing`."""

    grid = GRID_SETTINGS
    upsampler = SimpleNamespace(list_missing_resolutions=lambda *_: [])

    def __init__(self, shape):
        self.shape, self.calls = shape, []

    def plan_editing(self, source, prompt, resolution, **options):
        self.calls.append(SimpleNamespace(source=source, prompt=prompt, **options))
        frame = Frame() if "place" in options else DEFAULT_FRAME
        points = getattr(source, "vertices", source)
        return SimpleNamespace(
            prompt=prompt,
            placed_input=SimpleNamespace(placement=SimpleNamespace(frame=frame), points=points),
            sample_shapes=lambda seeds: iter([self.shape]),
            refine_shape=lambda shape, seed: shape,
        )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    table = pd.DataFrame({"id": list("abc"), "category": "box", "split": ["val", "train", "train"]})
    shapes = [create_shape(box) for box in (TARGET, *TRAINING_BOXES)]
    return create_store(tmp_path_factory.mktemp("store") / "grids.zarr", shapes, table)


def evaluate_stub(store, model, mode, cases=(CASE,)):
    baseline = RetrievalBaseline(store, store.select_shapes("train"))
    return CompletionEvaluator(model, CaseLoader(store, None, None, None), baseline, mode).score_cases(cases)


# `known_iou` voxelizes both meshes with the watertighting offset, which adds one cell to each side of a box.
@pytest.mark.parametrize(
    ("boxes", "iou", "missing_iou", "known_iou"),
    [
        pytest.param([TARGET], 1, 1, 1, id="perfect"),
        pytest.param([create_column(-24, 0)], 24 / 48, 0, 1, id="returns-the-input"),
        pytest.param([create_column(-24, 24, 8)], 1 / 4, 1 / 4, (18 / 34) ** 2, id="ignores-the-input"),
        pytest.param([create_column(-12, 24)], 36 / 48, 1, 13 / 25, id="damages-the-known-region"),
        pytest.param([], 0, 0, 0, id="empty"),
    ],
)
def test_score_cases_separates_errors_in_the_known_and_missing_halves(store, boxes, iou, missing_iou, known_iou):
    scores = evaluate_stub(store, StubModel(create_shape(*boxes)), "voxels").scores
    expected = {
        "iou": iou,
        "missing_iou": missing_iou,
        "baseline_iou": 36 / 48,
        "baseline_missing_iou": 12 / 24,
        "gain": iou - 36 / 48,
        "placement_error": 10,
        "one_piece": 100 * len(boxes),
        "intact": 100 * len(boxes),
    }
    assert extract_score_values(scores, expected) == pytest.approx(expected)
    assert scores["known_iou"].value == pytest.approx(known_iou, abs=0.01)  # marching cubes bevels the edges


@pytest.mark.parametrize(("mode", "expected_prompt"), [("text", CASE.caption), ("voxels", "")])
def test_score_cases_passes_only_the_known_half_to_the_model(store, mode, expected_prompt):
    model = StubModel(create_shape(TARGET))
    evaluate_stub(store, model, mode)
    call = model.calls[0]
    assert (call.prompt, call.keep, call.mode) == (expected_prompt, "bottom", mode)
    np.testing.assert_allclose(call.source.bounds, [[-0.5, -0.75, -0.5], [0.5, 0, 0.5]], atol=1e-9)
    np.testing.assert_allclose(call.place, CASE.mesh.bounds.ravel())


@pytest.mark.parametrize(
    ("boxes", "iou", "on_input"),
    [
        pytest.param([TARGET], 1, 100, id="perfect"),
        pytest.param([create_column(-12, 12, 8)], 1 / 8, 0, id="ignores-the-input"),
        pytest.param([], 0, 0, id="empty"),
    ],
)
def test_score_cases_measures_whether_the_input_points_are_on_the_result(store, boxes, iou, on_input):
    scores = evaluate_stub(store, StubModel(create_shape(*boxes)), "points").scores
    expected = {"iou": iou, "on_input": on_input, "known_iou": None, "placement_error": 10}
    assert extract_score_values(scores, expected) == pytest.approx(expected)


def test_score_cases_skips_a_mesh_without_a_usable_half(store):
    corner_case = CASE._replace(mesh=create_box_mesh(((4, 8),) * 3))
    evaluation = evaluate_stub(store, StubModel(create_shape(TARGET)), "voxels", [corner_case])
    assert evaluation.shape_count == 0
    assert extract_task_values({"voxels": evaluation}) == {
        "text": None,
        "voxels": {"iou": None, "known_iou": None, "baseline_iou": None},
        "points": None,
    }


def test_compute_on_surface_percentage_counts_points_within_3_percent_of_the_longest_side():
    points = np.array([[0.5 + distance, 0, 0] for distance in (0, 0.04, -0.04, 0.05)])
    assert compute_on_surface_percentage(points, trimesh.creation.box()) == 75


def test_clip_to_half_cycles_through_the_halves():
    assert [CASE.clip_to_half(index)[0] for index in range(5)] == ["bottom", "top", "left", "back", "bottom"]


@pytest.mark.parametrize("row", [1, 2])
def test_match_cloud_returns_the_training_shape_that_the_points_lie_on(store, row):
    points = sample_surface(create_box_mesh(TRAINING_BOXES[row - 1]), 500, 0)
    assert RetrievalBaseline(store, store.select_shapes("train")).match_cloud(points) == row
