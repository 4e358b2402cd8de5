from pathlib import Path

import numpy as np
import pytest
import trimesh
from typer.testing import CliRunner

from shapewright.cli.main import app
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs

INPUTS = Path(__file__).parents[1] / "inputs"


def invoke_voxelize(*arguments):
    return CliRunner().invoke(app, ["voxelize", *map(str, arguments)])


@pytest.fixture
def open_box_path(tmp_path):
    box = trimesh.creation.box((300, 200, 100)).apply_translation((1000, 0, 0))
    (tmp_path / "in").mkdir()
    trimesh.Trimesh(box.vertices, box.faces[2:]).export(tmp_path / "in/box.ply")
    return tmp_path / "in/box.ply"


def test_voxelize_writes_watertight_meshes_in_source_coordinates(open_box_path, tmp_path):
    (tmp_path / "in/broken.stl").write_text("not a mesh")
    result = invoke_voxelize(
        open_box_path.parent, "-o", tmp_path / "out.zarr", "--resolution", 48, "--meshes", tmp_path / "closed"
    )
    assert "Skipped broken.stl: " in result.stdout
    assert ShapeStore.open(tmp_path / "out.zarr").get_array(48).shape == (1, 48, 48, 48)
    mesh = trimesh.load_mesh(tmp_path / "closed/box.ply")
    assert mesh.is_volume
    np.testing.assert_allclose(mesh.bounds, [[850, -100, -50], [1150, 100, 50]], atol=4)


def test_voxelize_writes_both_meshes_for_equal_file_names(open_box_path, tmp_path):
    (tmp_path / "box.ply").write_bytes(open_box_path.read_bytes())
    invoke_voxelize(open_box_path, tmp_path / "box.ply", "-o", tmp_path / "out.zarr", "--meshes", tmp_path / "closed")
    assert len(list((tmp_path / "closed").rglob("*.ply"))) == 2


def test_voxelize_overwrites_no_file(open_box_path, tmp_path):
    original_content = open_box_path.read_bytes()
    for arguments in (["-o", open_box_path.parent], ["-o", tmp_path / "out.zarr", "--meshes", open_box_path.parent]):
        assert "already exists" in str(invoke_voxelize(open_box_path, *arguments).exception)
    assert [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()] == [original_content]


def test_voxelize_leaves_no_store_if_no_mesh_is_usable(tmp_path):
    (tmp_path / "empty.obj").touch()
    assert "No mesh is usable" in str(invoke_voxelize(tmp_path / "empty.obj", "-o", tmp_path / "out.zarr").exception)
    assert [file.name for file in tmp_path.iterdir()] == ["empty.obj"]


def test_voxelize_skips_only_the_faceless_file_among_irregular_meshes(test_data, tmp_path):
    result = invoke_voxelize(test_data / "awkward-meshes", "-o", tmp_path / "out.zarr", "--meshes", tmp_path / "closed")
    subjects = [line.split(":")[0] for line in result.stdout.splitlines()[:-1] if not line.startswith("Rotated")]
    assert subjects == ["Skipped assimp_point_cloud.obj"]
    assert [trimesh.load_mesh(file).is_volume for file in (tmp_path / "closed").iterdir()] == [True] * 30


def test_voxelize_reads_the_nested_zips_of_shapenet_v1(tmp_path):
    result = invoke_voxelize(INPUTS / "nested-shapenet-zip/ShapeNetCore.v1.zip", "-o", tmp_path / "out.zarr")
    assert result.stdout.startswith("3 of 3 meshes")
    assert list(ShapeStore.open(tmp_path / "out.zarr").table["category"]) == ["chair", "chair", "table"]


def test_voxelize_lists_a_usdz_file_as_skipped(tmp_path):
    result = invoke_voxelize(INPUTS / "usdz-in-folder", "-o", tmp_path / "out.zarr")
    assert "Skipped chair.usdz: .usdz files are not read: convert it to GLB" in result.stdout
    assert "1 of 2 meshes" in result.stdout


@pytest.mark.parametrize("name", ["chair-on-floor.obj", "chair-and-stray.obj"])
def test_voxelize_removes_and_reports_ground_planes_and_stray_triangles(tmp_path, name):
    result = invoke_voxelize(INPUTS / "ground-plane" / name, "-o", tmp_path / "out.zarr")
    assert f"Warning: {name}: removed " in result.stdout
    assert ShapeStore.open(tmp_path / "out.zarr").table["scale"][0] == pytest.approx(1.6 / 0.9, rel=1e-3)


def test_voxelize_preserves_survey_coordinates(tmp_path):
    path = INPUTS / "survey-coordinates/chair.obj"
    invoke_voxelize(path, "--up", "z", "-o", tmp_path / "out.zarr", "--meshes", tmp_path / "closed")
    mesh = trimesh.load_mesh(tmp_path / "closed/chair.ply", process=False)
    np.testing.assert_allclose(mesh.bounds, trimesh.load_mesh(path).bounds, rtol=0, atol=0.03 * 0.9)
    assert mesh.apply_translation(-mesh.bounds[0]).volume == pytest.approx(0.0318, rel=0.1)


@pytest.mark.parametrize(("options", "expected_up"), [([], "z"), (["--up", "+y"], None)])
def test_voxelize_records_the_unit_and_up_axis_of_the_source(tmp_path, options, expected_up):
    trimesh.creation.box().export(tmp_path / "box.stl")
    invoke_voxelize(tmp_path / "box.stl", "-o", tmp_path / "out.zarr", "--resolution", 16, *options)
    store = ShapeStore.open(tmp_path / "out.zarr")
    [tsdf] = read_tsdfs(store, 16, store.table, in_source_units=True)
    assert tsdf.source == ("stl", "millimeters", expected_up)


def test_voxelize_reads_a_dae_file_next_to_an_obj_file(tmp_path):
    result = invoke_voxelize(INPUTS / "dae-in-folder", "-o", tmp_path / "out.zarr", "--meshes", tmp_path / "closed")
    mesh = trimesh.load_mesh(tmp_path / "closed/chair.ply")
    assert result.stdout.startswith("2 of 2 meshes")
    np.testing.assert_allclose(mesh.extents, [0.46, 0.9, 0.5], atol=0.03 * 0.9)
    assert mesh.volume == pytest.approx(0.0318, rel=0.1)


@pytest.mark.parametrize(("options", "expected_up"), [([], [0, 0, 1]), (["--up", "y"], [0, 1, 0])])
def test_voxelize_uses_the_declared_up_axis_of_a_dae_file_unless_up_is_set(tmp_path, options, expected_up):
    (tmp_path / "chair.dae").write_text((INPUTS / "dae-in-folder/chair.dae").read_text().replace("Y_UP", "Z_UP"))
    invoke_voxelize(tmp_path / "chair.dae", "-o", tmp_path / "out.zarr", "--resolution", 16, *options)
    assert ShapeStore.open(tmp_path / "out.zarr").table["axes"][0][1] == expected_up


def test_voxelize_rotates_and_reports_a_chair_with_z_up(tmp_path):
    result = invoke_voxelize(INPUTS / "stl-to-glb/chair.stl", "-o", tmp_path / "out.zarr", "--resolution", 16)
    assert "Rotated chair: its up axis is +z, and its front -y." in result.stdout
    assert ShapeStore.open(tmp_path / "out.zarr").table["axes"][0][1] == [0, 0, 1]
