import numpy as np
import pytest
import trimesh

from shapewright import ShapewrightError
from shapewright.geometry.grid import Frame
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.regions import cap_boundary_loops, clip_mesh, parse_keep_region
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances


def test_parse_keep_region_uses_upright_halves_and_source_boxes():
    frame = Frame.fit([[100, 0, 0], [110, 20, 40]], build_axes("z", None))
    points = frame.to_grid([[101, 1, 5], [101, 1, 35], [109, 19, 35]])

    def compute_keep_mask(keep):
        return (parse_keep_region(keep, frame).compute_depth(points) > 0).tolist()

    assert compute_keep_mask("Bottom") == [True, False, False]
    assert compute_keep_mask("front") == compute_keep_mask("left") == [True, True, False]
    assert (
        compute_keep_mask("110, 20, 40, 105 10 30")
        == compute_keep_mask([105, 10, 30, np.inf, 20, 40])
        == [False, False, True]
    )
    assert compute_keep_mask(["bottom", (105, 10, 30, 110, 20, 40)]) == [True, False, True]
    with pytest.raises(ShapewrightError, match=r'top, bottom.* not "middle"'):
        compute_keep_mask("middle")


def test_cap_boundary_loops_makes_clipped_solid_solid():
    bottom = parse_keep_region("bottom", Frame())
    clipped = clip_mesh(trimesh.creation.box((1, 1.6, 1)), bottom.polytopes[0])
    center_values = [
        compute_signed_distances(mesh.vertices, mesh.faces, 32, GridSettings())[16, 9, 16]
        for mesh in (clipped, cap_boundary_loops(clipped, bottom))
    ]
    assert center_values[0] > 0 > center_values[1]
