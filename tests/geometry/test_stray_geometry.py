from pathlib import Path

import numpy as np
import pytest
from trimesh import Trimesh
from trimesh.creation import box, icosphere
from trimesh.util import concatenate

from shapewright import mesh_to_tsdf
from shapewright.errors import MeshError
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.stray_geometry import remove_outlier_components

INPUTS = Path(__file__).parents[1] / "inputs" / "ground-plane"
LEGS = [box(bounds=[(x, 0, z), (x + 0.04, 0.4, z + 0.04)]) for x in (0, 0.4) for z in (0, 0.4)]
CHAIR = concatenate(
    [*LEGS, box(bounds=[(0, 0.39, 0), (0.45, 0.45, 0.45)]), box(bounds=[(0, 0.44, 0), (0.45, 0.9, 0.04)])]
)


def create_floor(width, height=0.0):
    corners = [(x * width / 2, height, z * width / 2) for x, z in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return Trimesh(corners, [(0, 1, 2), (0, 2, 3)])


def create_triangle(position, side_length=0.01):
    return Trimesh(side_length * np.eye(3) + position, [(0, 1, 2)])


def create_terrain():
    terrain = create_floor(10).subdivide().subdivide().subdivide()
    terrain.vertices[:, 1] -= np.random.default_rng(0).uniform(0, 0.1, len(terrain.vertices))
    return terrain


@pytest.mark.parametrize(("name", "message"), [("chair-on-floor", "ground plane"), ("chair-and-stray", "stray")])
def test_mesh_to_tsdf_removes_outliers_and_warns_with_the_file_name(name, message):
    with pytest.warns(UserWarning, match=rf"{name}\.obj: removed .*{message}"):
        tsdf = mesh_to_tsdf(INPUTS / f"{name}.obj")
    assert 0.9 * tsdf.frame.scale / tsdf.cell_size == pytest.approx(51.2)
    assert tsdf.to_mesh().extents == pytest.approx((0.46, 0.9, 0.5), abs=0.027)


def test_mesh_to_tsdf_finds_the_ground_along_the_up_axis_of_the_format(tmp_path):
    scene = concatenate([create_floor(10), CHAIR])
    Trimesh(scene.vertices @ build_axes("z", None), scene.faces).export(tmp_path / "chair.stl")
    with pytest.warns(UserWarning, match="removed a ground plane"):
        assert mesh_to_tsdf(tmp_path / "chair.stl").to_mesh().extents[2] == pytest.approx(0.9, rel=0.03)


OUTLIERS = {
    "floor": [create_floor(10)],
    "small floor": [create_floor(2)],
    "floor that the legs pierce": [create_floor(10, 0.02)],
    "slab": [box(bounds=[(-5, -0.1, -5), (5, 0, 5)])],
    "terrain": [create_terrain()],
    "tiles": [create_floor(0.99).apply_translation((x, 0, z)) for x in range(-4, 5) for z in range(-4, 5)],
    "triangle": [create_triangle((12, 0, 0))],
    "large triangle": [create_triangle((0, 30, 0), 2)],
    "triangles on all sides": [create_triangle(position) for position in ((5, 0, 0), (-9, 3, 0), (0, 0, 400))],
    "small cube": [box([0.02] * 3).apply_translation((0, -6, 0))],
    "floor and triangle": [create_floor(10), create_triangle((3, 4, 0))],
}


@pytest.mark.parametrize("up", ["y", "z"])
@pytest.mark.parametrize("name", OUTLIERS)
def test_remove_outlier_components_leaves_exactly_the_object(name, up):
    axes, scene = build_axes(up, None), concatenate([*OUTLIERS[name], CHAIR])
    source = Trimesh(1000 * scene.vertices @ axes + 5000, scene.faces, process=False, metadata={"units": "mm"})
    cleaned, message = remove_outlier_components(source, axes)
    np.testing.assert_array_equal(cleaned.triangles, source.triangles[-len(CHAIR.faces) :])
    assert message.startswith("removed")
    assert cleaned.units == "mm"


@pytest.mark.parametrize(
    "parts",
    [
        [CHAIR],
        [CHAIR, create_floor(1.2)],
        [CHAIR, CHAIR.copy().apply_translation((2, 0, 0))],
        [CHAIR, create_triangle((1, 0, 0))],
        [create_floor(1.2, 0.4), *LEGS],
        [box((1, 0.02, 1)), box((0.05, 0.03, 0.05)).apply_translation((0, 0.025, 0))],
        [box((0.9, 2, 0.04)), icosphere(2, 0.03).apply_translation((0.35, 0, 0.05))],
        [icosphere(2, 0.1), box((0.004, 2, 0.004)).apply_translation((0, 1, 0))],
        [create_floor(10)],
    ],
    ids=["chair", "rug", "pair", "nearby triangle", "sheet table", "hatch", "door", "pendant lamp", "floor alone"],
)
def test_remove_outlier_components_ignores_ordinary_objects(parts):
    mesh = concatenate(parts)
    cleaned, message = remove_outlier_components(mesh)
    assert cleaned is mesh
    assert message is None


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (create_floor(10, 0.9), "large plane"),
        (box(bounds=[(-5, -5, -0.1), (5, 5, 0)]), "large plane"),
        (CHAIR.copy().apply_translation((20, 0, 0)), "far apart"),
        (Trimesh([*CHAIR.vertices[:2], (12, 5, 3)], [(0, 1, 2)]), "distant vertices"),
    ],
    ids=["ceiling", "wall", "second chair", "spike"],
)
def test_remove_outlier_components_reports_but_keeps_ambiguous_geometry(other, expected):
    mesh = concatenate([CHAIR, other])
    cleaned, message = remove_outlier_components(mesh)
    assert cleaned is mesh
    assert expected in message


def test_remove_outlier_components_rejects_faces_that_are_single_points():
    mesh = Trimesh([[0, 0, 0], [1, 1, 1]], [[0, 0, 0], [1, 1, 1]], process=False)
    with pytest.raises(MeshError, match="single point"):
        remove_outlier_components(mesh)
