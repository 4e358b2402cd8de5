import numpy as np
import pytest

from shapewright.generation.placement import find_named_categories
from tests.generation.examples import CHAIR_BOX, create_legs


def test_place_with_network_puts_legs_at_the_bottom_of_the_grid(model):
    plan = model.plan_editing(create_legs(), "an armchair")
    assert plan.placed_input.points[:, 1].min() < -0.65
    assert plan.placed_input.points[:, 1].max() < 0.1
    known_mask = plan.known_geometry.known_region.compute_depth(np.array([[0, -0.6, 0], [0, 0.4, 0]])) > 0
    assert known_mask.tolist() == [True, False]


@pytest.mark.parametrize(("place", "longest_side"), [("whole", 440), (CHAIR_BOX, 900)])
def test_explicit_place_overrides_the_network(model, place, longest_side):
    points = model.plan_editing(create_legs(), "a chair", place=place).placed_input.points
    assert np.ptp(points[:, 1]) == pytest.approx(1.6 * 340 / longest_side, abs=0.01)


def test_find_named_categories_matches_words_before_suffixes():
    categories = ("chair", "table", "bed", "floor_lamp", "")
    prompts = "Two Chairs", "an armchair", "a bedside table", "a floor lamp", "a seat"
    assert [find_named_categories(prompt, categories) for prompt in prompts] == [[0], [0], [1], [3], [0, 1, 2, 3, 4]]
