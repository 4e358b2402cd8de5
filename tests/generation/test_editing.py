from dataclasses import replace

import numpy as np
import pytest

from shapewright import ShapewrightError
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import compute_iou
from shapewright.geometry.regions import parse_keep_region
from shapewright.geometry.voxelize import compute_signed_distances
from tests.generation.examples import CHAIR_BOX, Y_UP_TO_Z_UP, create_chair, create_legs


def compute_occupancy(model, mesh, frame):
    return compute_signed_distances(frame.to_grid(mesh.vertices).clip(-1, 1), mesh.faces, 64, model.grid) < 0


@pytest.mark.parametrize(
    ("method", "prompt", "resolution"), [("complete", "", 64), ("complete", "a lamp", 128), ("edit", "a lamp", 64)]
)
def test_keep_preserves_one_half_in_source_coordinates_and_resamples_the_other(model, method, prompt, resolution):
    options = {"keep": "left", "place": "whole", "steps": 3, "retry": False}
    shapes = getattr(model, method)(create_chair(), prompt, 2, 0, resolution, **options)
    frame = shapes[0].frame
    known_mask = parse_keep_region("left", frame).compute_cell_depths(64) > 3
    source = compute_occupancy(model, create_chair(), frame)
    for shape in shapes:
        result = compute_occupancy(model, shape.to_mesh(), frame)
        assert shape.to_mesh().is_volume
        assert shape.kept_mask[: resolution // 2].all() and not shape.kept_mask[resolution // 2 + 2 :].any()
        assert compute_iou(result[known_mask], source[known_mask]) > 0.9
        assert compute_iou(result[~known_mask], source[~known_mask]) < 0.9
    assert not np.array_equal(shapes[0].values, shapes[1].values)


def test_complete_is_equivariant_to_the_up_axis(model):
    [y_up] = model.complete(create_chair(), keep="top")
    [z_up] = model.complete(create_chair().apply_transform(Y_UP_TO_Z_UP), keep="top", up="z")
    assert compute_iou(y_up.occupancy, z_up.occupancy) > 0.98
    np.testing.assert_allclose(y_up.to_mesh().apply_transform(Y_UP_TO_Z_UP).bounds, z_up.to_mesh().bounds, atol=5)


def test_edit_changes_more_with_higher_strength(model):
    weak_edit, strong_edit = (model.edit(create_chair(), "a sofa", strength=strength)[0] for strength in (0.05, 1))
    source = compute_occupancy(model, create_chair(), weak_edit.frame)
    assert compute_iou(weak_edit.occupancy, source) > compute_iou(strong_edit.occupancy, source)


def test_plan_editing_selects_the_mode_from_the_input_and_the_trained_networks(model):
    assert model.plan_editing(sample_surface(create_chair(), 200, 0)).mode == "points"
    assert model.plan_editing(create_legs(), place=CHAIR_BOX).mode == "voxels"
    assert model.plan_editing(create_legs(), "a chair").mode == "text"
    assert model.plan_editing(create_chair(), place="whole").mode == "points"
    assert replace(model, completion_generators={}).plan_editing(create_legs(), place=CHAIR_BOX).mode == "text"


def test_plan_editing_names_the_param_that_trains_a_missing_mode(model):
    text_only_model = replace(model, completion_generators={})
    with pytest.raises(ShapewrightError, match=r"add points to completion\.modes"):
        text_only_model.complete(sample_surface(create_chair(), 200, 0))
    with pytest.raises(ShapewrightError, match=r"text\.enabled"):
        replace(model, text=None).edit(create_chair(), "a stool")
    with pytest.raises(ShapewrightError, match=r"completion\.modes"):
        replace(text_only_model, text=None, placer=None).complete(create_legs())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "0,0,0,1,1,1"}, "selects none"),
        ({"keep": [-1e5] * 3 + [1e5] * 3}, "selects all"),
        ({"keep": ["top", "bottom"], "place": "whole"}, "selects all"),
        ({"keep": "1,2,3"}, "--keep .*1,2,3"),
        ({"place": "0,0,0,1,1,1"}, "must contain the input"),
        ({"place": "middle"}, "--place .*auto"),
        ({"strength": 1.5}, "--strength"),
        ({"strength": float("nan")}, "--strength"),
        ({"strength": 0.5, "prompt": " "}, "prompt is empty"),
        ({"resolution": 32}, "64 or 128 for the text generator"),
        ({"shape": sample_surface(create_chair(), 300, 0)}, "meshes only"),
    ],
)
def test_plan_editing_rejects_invalid_requests_in_one_line(model, options, message):
    with pytest.raises(ShapewrightError, match=message) as error:
        model.plan_editing(**{"shape": create_chair(), "prompt": "a chair"} | options)
    assert "\n" not in str(error.value)
