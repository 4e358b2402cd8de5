from pathlib import Path

import numpy as np
import pytest
from trimesh import Trimesh
from trimesh.creation import box, icosphere, revolve
from trimesh.transformations import euler_matrix
from trimesh.util import concatenate

from shapewright import mesh_to_tsdf
from shapewright.geometry.grid import compute_iou
from shapewright.geometry.reading import read_mesh

INPUTS = Path(__file__).parents[1] / "inputs" / "leaky-shell"
DOWN, UP, FRONT, BACK = (0, -1, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1)
QUARTER_CIRCLE = [(np.sin(angle), np.cos(angle)) for angle in np.linspace(0, np.pi / 2, 8)]


def remove_faces(mesh, *directions):
    """Return `mesh` without the faces whose normal is one of `directions`."""
    return Trimesh(mesh.vertices, mesh.faces[(mesh.face_normals @ np.transpose(directions) < 0.99).all(axis=1)])


def create_sheet(profile, sections=32):
    """Return the surface of revolution of (radius, height) pairs about +Y."""
    return revolve(np.array(profile, float), sections=sections).apply_transform(euler_matrix(-np.pi / 2, 0, 0))


def create_panel(lower, upper):
    """Return the rectangle with these corners, which share one coordinate."""
    panel = box(bounds=[lower, upper])
    panel.update_faces(panel.area_faces > 0)
    return panel


def create_shelves(opening):
    boards = [create_panel((-0.4, height, -0.2), (0.4, height, 0.2)) for height in (-0.25, 0, 0.25)]
    return concatenate([remove_faces(box((0.8, 1, 0.4)), opening), *boards])


def measure_volume(mesh, resolution=64):
    return mesh_to_tsdf(mesh, resolution).to_mesh().volume


@pytest.mark.parametrize("resolution", [32, 64, 128])
@pytest.mark.parametrize(("name", "expected"), [("ball", 0.519), ("cabinet", 0.4)])
def test_open_shell_becomes_solid_at_every_resolution(name, expected, resolution):
    assert measure_volume(INPUTS / f"{name}.obj", resolution) == pytest.approx(expected, rel=0.03)


def test_closed_cup_stays_hollow():
    assert measure_volume(INPUTS / "cup.obj") == pytest.approx(134_100, rel=0.03)


@pytest.mark.parametrize("direction", [UP, DOWN, (0.6, 0.48, 0.64)])
@pytest.mark.parametrize(
    ("area_fraction", "is_solid"), [(0.0004, True), (0.001, True), (0.005, True), (0.025, True), (0.2, False)]
)
def test_sphere_is_solid_only_with_a_small_hole(direction, area_fraction, is_solid):
    sphere = icosphere(5)
    punctured = Trimesh(sphere.vertices, sphere.faces[sphere.triangles_center @ direction < 1 - 2 * area_fraction])
    assert not punctured.is_watertight
    assert mesh_to_tsdf(punctured, 128).occupancy[64, 64, 64] == is_solid


@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("extents", [(1, 1, 1), (2, 0.6, 0.5), (1.6, 0.4, 2), (0.4, 2, 0.4), (2, 0.2, 2)])
def test_box_without_bottom_becomes_solid(extents, degrees):
    mesh = remove_faces(box(extents), DOWN).apply_transform(euler_matrix(0, np.radians(degrees), 0))
    assert measure_volume(mesh) == pytest.approx(np.prod(extents), rel=0.05)


def test_box_without_back_becomes_solid():
    assert measure_volume(remove_faces(box((0.8, 1, 0.5)), BACK)) == pytest.approx(0.4, rel=0.05)


def test_caps_ignore_winding_duplicate_faces_and_unmerged_vertices():
    cabinet = read_mesh(INPUTS / "cabinet.obj")
    faces = np.random.default_rng(0).permuted(np.vstack([cabinet.faces, cabinet.faces]), axis=1)
    soup = Trimesh(cabinet.vertices[faces.ravel()], np.arange(faces.size).reshape(-1, 3), process=False)
    assert measure_volume(soup) == pytest.approx(0.4, rel=0.03)


def test_overlapping_panels_without_bottom_become_solid():
    sides = [create_panel((x, 0, -0.003), (x, 1.003, 0.503)) for x in (0, 0.8)]
    front_and_back = [create_panel((-0.002, 0, z), (0.802, 1.002, z)) for z in (0, 0.5)]
    top = create_panel((-0.001, 1, -0.001), (0.801, 1, 0.501))
    assert measure_volume(concatenate([*sides, *front_and_back, top])) == pytest.approx(0.4, rel=0.05)


def test_cap_of_concave_opening_stays_within_its_outline():
    outline = np.array([(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)])
    vertices = [(x, y, z) for y in (0, 2) for x, z in outline]
    walls = [face for k in range(8) for face in ((k, (k + 1) % 8, k + 8), ((k + 1) % 8, (k + 1) % 8 + 8, k + 8))]
    base = np.array([(0, 1, 4), (1, 2, 4), (2, 3, 4), (0, 4, 5), (0, 5, 7), (5, 6, 7)])
    bottomless, closed = Trimesh(vertices, [*walls, *base + 8]), Trimesh(vertices, [*walls, *base + 8, *base])
    assert compute_iou(mesh_to_tsdf(bottomless).occupancy, mesh_to_tsdf(closed).occupancy) == 1


def test_bottomless_legs_fill_but_the_space_under_the_table_does_not():
    parts = [box(bounds=[(x, 0, z), (x + 0.15, 0.7, z + 0.15)]) for x in (0, 1.05) for z in (0, 0.65)]
    top = box(bounds=[(0, 0.7, 0), (1.2, 0.75, 0.8)])
    actual = mesh_to_tsdf(concatenate([top, *(remove_faces(leg, DOWN) for leg in parts)]))
    assert compute_iou(actual.occupancy, mesh_to_tsdf(concatenate([top, *parts])).occupancy) == 1


def test_scan_with_several_holes_in_its_base_becomes_solid(test_data):
    tsdf = mesh_to_tsdf(test_data / "awkward-meshes" / "trimesh_bunny.ply")
    assert tsdf.values[32, 22, 36] == pytest.approx(-tsdf.truncation)


HOLLOW_SHEETS = {
    "cup": create_sheet([(0, 0), (0.4, 0), (0.4, 1)]),
    "tall glass": create_sheet([(0, 0), (0.15, 0), (0.15, 1)]),
    "inverted cup": create_sheet([(0.4, 0), (0.4, 1), (0, 1)]),
    "Z-up cup": create_sheet([(0, 0), (0.4, 0), (0.4, 1)]).apply_transform(euler_matrix(np.pi / 2, 0, 0)),
    "bowl": create_sheet([(radius, -height) for radius, height in QUARTER_CIRCLE]),
    "vase": create_sheet([(0, 0), (0.3, 0), (0.45, 0.4), (0.22, 0.85), (0.25, 1)]),
    "dome lampshade": create_sheet(QUARTER_CIRCLE),
    "conical lampshade": create_sheet([(0.5, 0), (0, 1)]),
    "tapered lampshade": create_sheet([(0.5, 0), (0.25, 0.7)]),
    "tapered lampshade with a small vent": create_sheet([(0.5, 0), (0.05, 0.7)]),
    "square lampshade": create_sheet([(0.5, 0), (0.3, 0.7)], sections=4),
    "crate": remove_faces(box((0.8, 1, 0.5)), UP),
    "cubby": remove_faces(box((0.5, 0.5, 0.8)), FRONT),
    "table of three sheets": remove_faces(box((1.2, 0.75, 0.8)), DOWN, FRONT, BACK),
    "desk of four sheets": remove_faces(box((1.2, 0.75, 0.8)), DOWN, FRONT),
    "shelves that face front": create_shelves(FRONT),
    "shelves that face back": create_shelves(BACK),
    "shelves that face right": create_shelves(FRONT).apply_transform(euler_matrix(0, np.pi / 2, 0)),
}


@pytest.mark.parametrize("name", HOLLOW_SHEETS)
def test_single_sheet_container_gets_no_cap(name, monkeypatch):
    actual = mesh_to_tsdf(HOLLOW_SHEETS[name])
    monkeypatch.setattr(
        "shapewright.geometry.voxelize.cap_openings", lambda vertices, faces, *_, **__: (vertices, faces)
    )
    assert compute_iou(actual.occupancy, mesh_to_tsdf(HOLLOW_SHEETS[name]).occupancy) > 0.995
    assert actual.to_mesh().volume < 0.3 * HOLLOW_SHEETS[name].convex_hull.volume
