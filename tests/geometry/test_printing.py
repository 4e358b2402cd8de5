from dataclasses import replace

import numpy as np
import pytest
import trimesh
from trimesh.creation import box

from benchmarks.print_checker import find_highest_foot, list_slicer_problems
from shapewright import ShapewrightError, load_model, mesh_to_tsdf
from shapewright.geometry.bed_contact import measure_contact
from shapewright.geometry.grid import Frame
from shapewright.geometry.intersections import find_intersecting_faces
from shapewright.geometry.printing import ConstrainedTsdf
from shapewright.geometry.thickness import WallIndex
from shapewright.geometry.writing import write_shape


def create_table():
    """Return a table, 60 wide, with a thin top, a solid block on it, and thin legs of which one is short."""
    legs = [[(x, 2.2 * (x + z == 4), z), (x + 0.4, 30, z + 0.4)] for x in (2, 57) for z in (2, 37)]
    boards = [[(0, 30, 0), (60, 30.1, 40)], [(20, 30, 10), (40, 45, 30)]]
    return trimesh.util.concatenate([box(bounds=bounds) for bounds in legs + boards])


USER_TABLE = mesh_to_tsdf(create_table())
TABLE = replace(USER_TABLE, frame=Frame(), generated=True)


def write_stl(tmp_path, shape, *arguments, **options):
    report = write_shape(path := tmp_path / "shape.stl", shape, *arguments, **options)
    return trimesh.load_mesh(path), report


def test_measure_thinnest_wall_finds_a_minimum_between_face_centers():
    wedge = box(bounds=[(0, 0, 0), (10, 3, 10)])
    assert WallIndex(wedge.vertices, wedge.faces).measure_thinnest_wall() == pytest.approx(3)
    wedge.vertices[(wedge.vertices[:, 0] == 0) & (wedge.vertices[:, 1] == 3), 1] = 0.5
    wedge.apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7))
    assert WallIndex(wedge.vertices, wedge.faces).measure_thinnest_wall() == pytest.approx(0.5)


def test_measure_thinnest_wall_ignores_a_narrow_gap():
    mesh = box(bounds=[(0, 0, 0), (9, 2, 9)]) + box(bounds=[(1, 2.1, 1), (8, 6, 8)])
    assert WallIndex(mesh.vertices, mesh.faces).measure_thinnest_wall() == pytest.approx(2)


@pytest.mark.parametrize(("top_length", "expected_stands"), [(4, True), (12, False)])
def test_measure_contact_compares_the_center_of_mass_with_the_first_layer(top_length, expected_stands):
    mesh = box(bounds=[(0, 0, 0), (2, 5, 3)]) + box(bounds=[(0, 5, 0), (top_length, 7, 3)])
    assert measure_contact(mesh.vertices, mesh.faces, 0.1) == (pytest.approx(6), expected_stands)


def test_write_shape_without_preparation_reports_the_defects(tmp_path):
    mesh, report = write_stl(tmp_path, TABLE, 60, prepare=False)
    assert find_highest_foot(mesh) > 1
    assert report.thinnest_wall_mm < 0.5
    assert not report.prepared


@pytest.mark.parametrize(
    ("size_mm", "min_wall_mm", "max_faces"), [(60, None, None), (20, None, None), (60, 5, None), (60, None, 1000)]
)
def test_write_shape_flattens_feet_and_thickens_walls_at_the_exact_size(tmp_path, size_mm, min_wall_mm, max_faces):
    mesh, report = write_stl(tmp_path, TABLE, size_mm, max_faces, min_wall_mm=min_wall_mm)
    expected_wall = min_wall_mm or 0.8
    assert (mesh.is_volume, mesh.body_count, find_highest_foot(mesh)) == (True, 1, 0)
    assert not find_intersecting_faces(mesh.vertices, mesh.faces).any()
    assert mesh.extents.max() == pytest.approx(size_mm, abs=1e-4)
    assert report.size_mm == pytest.approx(mesh.extents, abs=1e-3)
    assert expected_wall <= report.thinnest_wall_mm < 1.3 * expected_wall
    leg_sections = mesh.section((0, 0, 1), (0, 0, size_mm / 4)).discrete
    assert [np.ptp(section[:, :2], axis=0).min() >= expected_wall for section in leg_sections] == [True] * 4
    assert report.stands and report.contact_area_mm2 > expected_wall**2


def write_source_vertices(tmp_path, shape, **options):
    """Return the vertices of an STL file of `shape` in source coordinates, in which the table is 60 mm wide."""
    return write_stl(tmp_path, replace(shape, frame=USER_TABLE.frame), in_source_coordinates=True, **options)[
        0
    ].vertices


def test_write_shape_alters_neither_kept_nor_thick_geometry(tmp_path):
    kept_mask = np.zeros(TABLE.values.shape, bool)
    kept_mask[:32] = True
    shape = ConstrainedTsdf.from_shape(TABLE, kept_mask)
    original, prepared = (write_source_vertices(tmp_path, shape, prepare=prepare) for prepare in (False, True))
    prepared_set = set(map(tuple, prepared.tolist()))
    is_removed = np.array([tuple(vertex) not in prepared_set for vertex in original.tolist()])
    is_kept, is_on_block = original[:, 0] < 29, original[:, 1] > 33
    assert not is_removed[is_kept | is_on_block].any()
    assert is_removed[~is_kept & ~is_on_block].mean() > 0.5


def test_write_shape_does_not_prepare_the_mesh_of_a_user(tmp_path):
    for shape in (USER_TABLE, replace(USER_TABLE, generated=True)):
        report = write_stl(tmp_path, shape, 60)[1]
        assert (report.prepared, report.thinnest_wall_mm < 0.5) == (False, True)


def test_write_shape_does_not_prepare_a_shape_of_implausible_size(tmp_path):
    assert not write_stl(tmp_path, TABLE, in_source_coordinates=True)[1].prepared


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("stl", {"min_wall_mm": -1}, "at least 0, got -1"),
        ("stl", {"min_wall_mm": 5, "size_mm": 20}, "at least 30 mm, got 20"),
        ("stl", {"min_wall_mm": 1, "prepare": False}, "preparation is off"),
        ("glb", {"min_wall_mm": 1}, "the format is glb"),
    ],
)
def test_write_shape_rejects_an_unusable_min_wall(tmp_path, suffix, options, message):
    with pytest.raises(ShapewrightError, match=message):
        write_shape(tmp_path / f"shape.{suffix}", TABLE, **options)


@pytest.mark.slow
def test_prusa_slicer_needs_no_repair_for_a_generated_stl(tmp_path, clip):
    model = load_model("starter")
    model.text.clip = clip
    write_shape(path := tmp_path / "chair.stl", model.generate("a kitchen chair with spindles")[0], 30)
    assert list_slicer_problems(path) == []
    (box((5, 5, 2)) + box((5, 5, 2)).apply_translation((0, 0, 4))).export(path)
    assert "Empty layer" in list_slicer_problems(path)[0]
