import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from typer.testing import CliRunner

from shapewright import ShapewrightError, mesh_to_tsdf
from shapewright.cli.main import app
from shapewright.generation.model import Model
from shapewright.geometry.clouds import sample_surface
from tests.generation.examples import (
    CHAIR_OFFSET,
    STORED_MODEL_DIRECTORY,
    Y_UP_TO_Z_UP,
    create_chair,
    create_offset_box,
    load_merged_mesh,
)

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, clip):
    """Run in `tmp_path`, and share one CLIP instance between the commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("shapewright.networks.clip.Clip", lambda *_: clip)


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def run_model_command(*arguments, model=STORED_MODEL_DIRECTORY):
    """The stored model's samples are often disconnected, so retries would only slow the tests down."""
    retry_options = [] if arguments[0] == "upsample" else ["--no-retry"]
    return run_command(*arguments, *retry_options, "--model", model, "-o", "out")


def read_record(stem):
    return json.loads(Path("out", f"{stem}.json").read_bytes())


def test_generate_writes_meshes_preview_and_record_without_overwriting():
    command = ["generate", "../A round table!", "-n", "2", "--format", "stl", "--size-mm", "60", "--seed", "3"]
    output = run_model_command(*command)
    assert f"Model: {STORED_MODEL_DIRECTORY}" in output
    record = read_record("a-round-table")
    assert (record["prompt"], record["seed"]) == ("../A round table!", 3)
    meshes = [trimesh.load_mesh(Path("out", name)) for name in record["files"]]
    assert [(mesh.is_volume, round(mesh.extents.max(), 3)) for mesh in meshes] == [(True, 60)] * 2
    for name in record["files"]:
        report = record["printing"][name]
        assert (max(report["size_mm"]), report["thinnest_wall_mm"] >= 0.8, report["prepared"]) == (60, True, True)
        assert f"{report['contact_area_mm2']:.1f} mm² on the bed" in output
    modification_times = {path: path.stat().st_mtime_ns for path in Path("out").iterdir()}
    assert {path.suffix for path in modification_times} == {".stl", ".png", ".json"}
    assert "not prepared" in run_model_command(*command, "--no-prepare")
    assert len(list(Path("out").iterdir())) == 8
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_generate_uses_the_cascade_for_a_category():
    assert "cascade, run all" in run_model_command("generate", "--category", "bed", "--resolution", "32", "-n", "1")
    record = read_record("bed")
    assert (record["run"], record["files"]) == ("all", ["bed_1.glb"])


@pytest.mark.parametrize(
    ("option", "message"), [("--device=abacus", "abacus"), ("--size-mm=-1", "-1"), ("--min-wall-mm=1", "STL")]
)
def test_generate_writes_nothing_for_an_invalid_option(option, message):
    with pytest.raises(ShapewrightError, match=message):
        run_model_command("generate", "a chair", option)
    assert not Path("out").exists()


def test_upsample_keeps_the_coordinates_of_meshes_and_stores():
    create_offset_box().export("My Box.stl")
    run_model_command("upsample", "My Box.stl", "--from", "32")
    run_command("voxelize", "My Box.stl", "--resolution", "32", "-o", "box.zarr")
    run_model_command("upsample", "box.zarr", "--resolution", "64", "--format", "stl")
    for name in ("my-box-128_1.stl", "my-box-64_1.stl"):
        mesh = trimesh.load_mesh(Path("out", name))
        assert mesh.is_volume
        np.testing.assert_allclose(mesh.bounds, create_offset_box().bounds, atol=2)


def test_edit_keeps_the_format_and_coordinates_of_the_input():
    create_chair().apply_transform(Y_UP_TO_Z_UP).export("My chair.STL", "stl")
    output = run_model_command("edit", "My chair.STL", "a stool", "--keep", "bottom", "--up", "z", "-n", "2")
    assert "Mode: editing" in output
    assert {"my-chair-a-stool_2.stl", "my-chair-a-stool.png"} <= {path.name for path in Path("out").iterdir()}
    assert trimesh.load_mesh("out/my-chair-a-stool_1.stl").bounds[0, 2] == pytest.approx(CHAIR_OFFSET[1], abs=10)
    record = read_record("my-chair-a-stool")
    assert (record["strength"], record["up"], record["front"], record["keep"]) == (0.75, "+z", "-y", ["bottom"])


def test_complete_writes_glb_for_a_point_cloud():
    np.savetxt("scan.xyz", sample_surface(create_chair(), 600, 0))
    assert "Mode: completion from points" in run_model_command("complete", "scan.xyz", "-n", "2")
    assert read_record("scan-completed")["files"] == ["scan-completed_1.glb", "scan-completed_2.glb"]
    assert load_merged_mesh("out/scan-completed_2.glb").is_volume


def edit_chair(input_path, *options):
    """Return the output of a weak edit by the starter model, and its result."""
    command = "edit", INPUTS / input_path, "a chair", "--strength", "0.1", "--steps", "4", "-n", "1"
    output = run_model_command(*command, *options, model="starter")
    return output, trimesh.load_scene(Path("out", read_record("chair-a-chair")["files"][0]))


@pytest.mark.parametrize(
    ("input_path", "file_format", "expected_units", "expected_height", "up_index"),
    [
        ("3mf-inch/chair.3mf", "3mf", "inch", 4, 2),
        ("3mf-inch/chair.3mf", "glb", "meters", 0.1016, 1),
        ("stl-to-glb/chair.stl", "glb", "meters", 0.06, 1),
        ("glb-to-stl/chair.glb", "stl", None, 900, 2),
    ],
)
def test_edit_keeps_the_physical_size_and_is_upright(
    input_path, file_format, expected_units, expected_height, up_index
):
    output, scene = edit_chair(input_path, "--format", file_format)
    assert (scene.units, scene.extents.argmax()) == (expected_units, up_index)
    assert scene.extents.max() == pytest.approx(expected_height, rel=0.05)
    assert ("The input's unit was taken as" in output) == (not input_path.endswith(file_format))


@pytest.mark.parametrize(
    ("options", "expected_height", "message"), [((), 0.9, "declares no unit"), (("--units", "m"), 900, "taken as m.")]
)
def test_edit_takes_the_unit_of_an_obj_file_from_the_units_option(options, expected_height, message):
    output, scene = edit_chair("survey-coordinates/chair.obj", "--up", "z", "--format", "3mf", *options)
    assert scene.extents[2] == pytest.approx(expected_height, rel=0.05)
    assert message in output


def test_edit_rejects_an_unknown_unit():
    with pytest.raises(ShapewrightError, match=r'units must be .*got "cubits"'):
        edit_chair("glb-to-stl/chair.glb", "--units", "cubits")


@pytest.mark.parametrize(("file_format", "rotation"), [("ply", np.eye(3)), ("glb", Y_UP_TO_Z_UP[:3, :3])])
def test_complete_keeps_survey_coordinates(file_format, rotation):
    scan_path = INPUTS / "survey-coordinates/chair-scan.xyz"
    run_model_command("complete", scan_path, "--up", "z", "--format", file_format, "-n", "1", model="starter")
    mesh, points = load_merged_mesh(f"out/chair-scan-completed_1.{file_format}"), np.loadtxt(scan_path) @ rotation
    assert mesh.is_volume
    assert mesh.area_faces.min() > 0
    np.testing.assert_allclose(mesh.bounds, [points.min(axis=0), points.max(axis=0)], rtol=0, atol=0.15 * 0.9)


def test_upsample_rejects_survey_coordinates_as_stl():
    with pytest.raises(ShapewrightError, match="No shape was written"):
        run_model_command("upsample", INPUTS / "survey-coordinates/chair.obj", "--resolution", "64", "--format", "stl")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "expected_extents"), [((), (0.04, 0.06, 0.09)), (("--up", "y"), (0.04, 0.09, 0.06))]
)
@pytest.mark.parametrize("input_name", ["box.stl", "box.zarr"])
def test_upsample_converts_a_mesh_or_a_store_to_glb(input_name, options, expected_extents):
    create_offset_box().export("box.stl")
    run_command("voxelize", "box.stl", "--resolution", "32", "-o", "box.zarr")
    run_model_command("upsample", input_name, "--resolution", "64", "--format", "glb", *options)
    np.testing.assert_allclose(trimesh.load_mesh("out/box-64_1.glb").extents, expected_extents, atol=0.004)


def create_lattice():
    """Return a mesh with 25 through-holes, which needs more than 100 faces."""
    bars = [trimesh.creation.box((5.3, 0.3, 0.3)).apply_translation((0, offset - 2.5, 0)) for offset in range(6)]
    rows = trimesh.util.concatenate(bars)
    return rows + rows.copy().apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, (0, 0, 1)))


def test_generate_skips_a_shape_that_misses_the_face_budget(monkeypatch):
    box, lattice = (mesh_to_tsdf(mesh, 32) for mesh in (create_offset_box(), create_lattice()))
    monkeypatch.setattr(Model, "generate", lambda *_, **__: [box, lattice, box])
    assert "Skipped a-shelf_2.glb" in run_model_command("generate", "a shelf", "-n", "3", "--max-faces", "100")
    record = read_record("a-shelf")
    assert record["files"] == ["a-shelf_1.glb", "a-shelf_3.glb"]
    assert [(entry["name"], "cannot stay closed" in entry["reason"]) for entry in record["skipped"]] == [
        ("a-shelf_2.glb", True)
    ]
    assert {path.name for path in Path("out").iterdir()} == {*record["files"], "a-shelf.json", "a-shelf.png"}


def test_upsample_continues_a_store_after_a_shape_that_misses_the_face_budget():
    create_lattice().export("a.stl")
    create_offset_box().export("b.stl")
    run_command("voxelize", "a.stl", "b.stl", "--resolution", "64", "-o", "shapes.zarr")
    assert "Skipped a-128_1.glb" in run_model_command("upsample", "shapes.zarr", "--max-faces", "100", model="starter")
    assert [path.name for path in Path("out").glob("*.glb")] == ["b-128_1.glb"]


@pytest.mark.parametrize("input_path", ["scan-clump/chair.ply", "nan-cloud/chair.xyz", "transposed-cloud/chair.npy"])
def test_complete_ignores_outliers_nan_rows_and_array_layout(input_path):
    run_model_command("complete", INPUTS / input_path, "-n", "1", "--format", "ply", model="starter")
    extents = trimesh.load_mesh("out/chair-completed_1.ply").extents
    assert extents.argmax() == 1
    assert extents.max() == pytest.approx(0.9, rel=0.15)


@pytest.mark.parametrize("name", ["chair-on-floor", "chair-and-stray"])
def test_edit_removes_a_ground_plane_or_stray_geometry_with_a_warning(name):
    input_path = INPUTS / f"ground-plane/{name}.obj"
    output = run_model_command(
        "edit", input_path, "a chair", "--strength", "0.1", "--steps", "4", "-n", "1", model="starter"
    )
    assert f"Warning: {input_path}: " in output
    np.testing.assert_allclose(trimesh.load_mesh(f"out/{name}-a-chair_1.obj").extents, (0.46, 0.9, 0.5), rtol=0.15)
