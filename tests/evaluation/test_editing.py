"""Editing metrics for stub models with known outputs, against values computed by hand."""

from types import SimpleNamespace

import pandas as pd
import pytest
import trimesh

from shapewright.evaluation.completion_cases import Case
from shapewright.evaluation.editing import score_edits, score_leg_completions
from tests.evaluation.synthetic_shapes import create_box_mesh, create_shape, extract_score_values

LEG_RANGES = (-14, -11), (11, 14)
CHAIR = [
    *((x_range, (-25, -3), z_range) for x_range in LEG_RANGES for z_range in LEG_RANGES),
    ((-14, 14), (-3, 0), (-14, 14)),  # seat
    ((-14, 14), (0, 25), (-14, -11)),  # back
]
ARMS = [(x_range, (0, 10), (-11, 14)) for x_range in LEG_RANGES]
CHAIR_CASE = Case(0, "chair", "a chair", trimesh.util.concatenate([create_box_mesh(box) for box in CHAIR]))
MENTIONS = pd.DataFrame(
    {"caption": ["with arms", "without arms"], "category": "chair", "attribute": "arms", "value": ["yes", "no"]}
)


def create_column(height):
    return create_shape(((-8, 8), (-20, -20 + height), (-8, 8)))


def create_stub_model(edit_function, source_shape=None, independent_sample=None):
    """`edit_function(prompt, strength)` returns the edited shape. The default strength is 0.4."""

    def plan_editing(mesh, prompt, strength=None, place=None):
        return SimpleNamespace(
            known_geometry=SimpleNamespace(get_bounds=lambda _: SimpleNamespace(input_distances=source_shape.values)),
            sample_shapes=lambda seeds: iter([edit_function(prompt, strength)]),
            refine_shape=lambda shape, seed: shape,
        )

    generator = SimpleNamespace(
        embed_prompts=list,
        sample_shapes=lambda *_: iter([independent_sample]),
        metadata=SimpleNamespace(sampler=None),
    )
    return SimpleNamespace(text=generator, editing_settings=SimpleNamespace(strength=0.4), plan_editing=plan_editing)


def follow_prompt(prompt, strength):
    return create_shape(*CHAIR, *(ARMS if "with arms" in prompt else []))


def ignore_prompt(prompt, strength):
    return create_shape(*CHAIR)


@pytest.mark.parametrize(
    ("get_height", "distances", "nearer"),
    [
        pytest.param(lambda strength: round(40 * (1 - strength)), (0.2, 0.4, 0.5), 100, id="proportional-to-strength"),
        pytest.param(lambda strength: 40, (0, 0, 0), 100, id="returns-the-source"),
        pytest.param(lambda strength: 10, (0.75, 0.75, 0.75), 0, id="ignores-the-source"),
    ],
)
def test_score_edits_measures_the_distance_from_the_source_at_each_strength(get_height, distances, nearer):
    model = create_stub_model(
        lambda prompt, strength: create_column(get_height(strength)), create_column(40), create_column(10)
    )
    evaluation = score_edits(model, [CHAIR_CASE], ["a short column"], None)
    expected = dict(zip(("distance_weaker", "distance", "distance_stronger"), distances, strict=True))
    expected |= {"distance_fresh": 0.75, "nearer": nearer, "attribute_acc": None}
    assert extract_score_values(evaluation.scores, expected) == pytest.approx(expected)
    assert [example.label for example in evaluation.examples] == ["a short column"]


@pytest.mark.parametrize(("edit_function", "expected_accuracy"), [(follow_prompt, 100), (ignore_prompt, 0)])
def test_score_edits_requests_an_attribute_value_that_the_source_lacks(edit_function, expected_accuracy):
    model = create_stub_model(edit_function, create_shape(*CHAIR), create_column(10))
    evaluation = score_edits(model, [CHAIR_CASE._replace(row=row) for row in range(3)], ["unused"] * 3, MENTIONS)
    assert [example.label for example in evaluation.examples] == ["with arms"] * 3
    assert evaluation.scores["attribute_acc"].value == expected_accuracy


@pytest.mark.parametrize(
    ("edit_function", "expected_accuracy", "expected_validity"),
    [(follow_prompt, 100, 100), (ignore_prompt, 50, 100), (lambda prompt, strength: create_shape(), 0, 0)],
)
def test_score_leg_completions_checks_the_arms_for_both_prompts(edit_function, expected_accuracy, expected_validity):
    evaluation = score_leg_completions(create_stub_model(edit_function), [CHAIR_CASE])
    expected = {"attribute_acc": expected_accuracy, "one_piece": expected_validity, "intact": expected_validity}
    assert extract_score_values(evaluation.scores, expected) == expected
    assert evaluation.examples[0].source.bounds[1, 1] == pytest.approx(-0.3)
