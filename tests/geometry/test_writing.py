import json

import numpy as np
import pytest
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.reading import read_mesh
from shapewright.geometry.writing import write_mesh, write_shape

BOX = mesh_to_tsdf(trimesh.creation.box((4, 16, 8)).apply_translation((50, 0, 0)))


@pytest.mark.parametrize(
    ("suffix", "size_mm", "extents", "up"),
    [
        ("glb", None, (0.4, 1.6, 0.8), 1),
        ("glb", 80, (0.02, 0.08, 0.04), 1),
        ("obj", 80, (20, 80, 40), 1),
        ("ply", 80, (20, 80, 40), 1),
        ("stl", None, (25, 50, 100), 2),
        ("3mf", 80, (20, 40, 80), 2),
    ],
)
def test_write_shape_is_upright_in_the_units_of_each_format(tmp_path, suffix, size_mm, extents, up):
    write_shape(tmp_path / f"shape.{suffix}", BOX, size_mm)
    mesh = trimesh.load_mesh(tmp_path / f"shape.{suffix}")
    np.testing.assert_allclose(mesh.extents, extents, rtol=0.02)
    assert size_mm is None or mesh.extents.max() == pytest.approx(max(extents))
    assert mesh.bounds[0, up] == 0
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume
    assert [file.name for file in tmp_path.iterdir()] == [f"shape.{suffix}"]


@pytest.mark.parametrize(("suffix", "marker"), [("glb", b'"NORMAL"'), ("obj", b"\nvn "), ("ply", b"float nx")])
def test_write_shape_in_source_coordinates_has_smooth_outward_normals(tmp_path, suffix, marker):
    sphere = trimesh.creation.icosphere(4, radius=0.002).apply_translation((0.01, 0, 0))
    write_shape(file := tmp_path / f"ball.{suffix}", mesh_to_tsdf(sphere), max_faces=2000, in_source_coordinates=True)
    mesh = trimesh.load_mesh(file, process=False)
    assert marker in file.read_bytes()
    assert len(mesh.faces) == 2000
    assert ((mesh.vertices - (0.01, 0, 0)) / 0.002 * mesh.vertex_normals).sum(1) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("suffix", ["glb", "obj"])
def test_write_mesh_splits_normals_only_at_sharp_edges(tmp_path, suffix):
    write_mesh(path := tmp_path / f"cylinder.{suffix}", trimesh.creation.cylinder(1, 2, sections=32))
    mesh = trimesh.load_mesh(path, process=False)
    is_cap = np.abs(mesh.face_normals[:, 2]) > 0.5
    expected_normals = np.where(is_cap[:, None, None], mesh.face_normals[:, None], mesh.triangles * (1, 1, 0))
    np.testing.assert_allclose(mesh.vertex_normals[mesh.faces], expected_normals, atol=0.04)
    assert len(mesh.vertices) == 4 * 32 + 2
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume


@pytest.mark.parametrize(("suffix", "marker", "count"), [("obj", b"v ", 8), ("ply", b"element vertex 8\n", 1)])
def test_write_mesh_stores_each_vertex_once(tmp_path, suffix, marker, count):
    write_mesh(path := tmp_path / f"box.{suffix}", trimesh.creation.box())
    assert path.read_bytes().count(marker) == count


def test_write_shape_sets_non_metallic_gltf_material(tmp_path):
    write_shape(tmp_path / "box.glb", BOX)
    content = (tmp_path / "box.glb").read_bytes()
    [material] = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])["materials"]
    assert material["pbrMetallicRoughness"]["metallicFactor"] == 0


def load_mesh_and_units(path):
    scene = trimesh.load_scene(path, process=False)
    return scene.to_mesh(), scene.units


def export_box(path, extents, center=(0, 0, 0)):
    trimesh.creation.box(extents).apply_translation(center).export(path)
    return path


@pytest.mark.parametrize(
    ("source_suffix", "suffix", "source_units", "expected_extents", "expected_center"),
    [
        ("stl", "stl", None, (20, 30, 60), (100, 200, 300)),
        ("glb", "glb", None, (20, 30, 60), (100, 200, 300)),
        ("stl", "3mf", None, (20, 30, 60), (100, 200, 300)),
        ("stl", "glb", None, (0.02, 0.06, 0.03), (0.1, 0.3, -0.2)),
        ("3mf", "glb", None, (0.02, 0.06, 0.03), (0.1, 0.3, -0.2)),
        ("stl", "obj", None, (20, 60, 30), (100, 300, -200)),
        ("glb", "stl", None, (20e3, 60e3, 30e3), (100e3, -300e3, 200e3)),
        ("glb", "ply", None, (20e3, 30e3, 60e3), (100e3, 200e3, 300e3)),
        ("obj", "ply", None, (20, 30, 60), (100, 200, 300)),
        ("obj", "glb", None, (20, 30, 60), (100, 200, 300)),
        ("obj", "stl", None, (20, 60, 30), (100, -300, 200)),
        ("obj", "glb", "cm", (0.2, 0.3, 0.6), (1, 2, 3)),
        ("stl", "glb", "inch", (0.508, 1.524, 0.762), (2.54, 7.62, -5.08)),
        ("obj", "obj", "cm", (20, 30, 60), (100, 200, 300)),
    ],
)
def test_write_shape_converts_unit_and_up_axis_between_formats(
    tmp_path, source_suffix, suffix, source_units, expected_extents, expected_center
):
    shape = mesh_to_tsdf(export_box(tmp_path / f"source.{source_suffix}", (20, 30, 60), (100, 200, 300)), 32)
    write_shape(path := tmp_path / f"result.{suffix}", shape, in_source_coordinates=True, source_units=source_units)
    mesh = trimesh.load_mesh(path)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume
    np.testing.assert_allclose(mesh.extents, expected_extents, rtol=0.02)
    np.testing.assert_allclose(mesh.bounds.mean(axis=0), expected_center, rtol=0.002)


@pytest.mark.parametrize("load", [trimesh.load_scene, read_mesh])
@pytest.mark.parametrize(
    ("source_suffix", "suffix", "expected_extents"),
    [("stl", "glb", (0.02, 0.06, 0.03)), ("glb", "stl", (2e4, 6e4, 3e4))],
)
def test_write_shape_converts_a_mesh_loaded_in_python(tmp_path, load, source_suffix, suffix, expected_extents):
    shape = mesh_to_tsdf(load(export_box(tmp_path / f"source.{source_suffix}", (20, 30, 60))), 32)
    write_shape(path := tmp_path / f"result.{suffix}", shape, in_source_coordinates=True)
    np.testing.assert_allclose(trimesh.load_mesh(path).extents, expected_extents, rtol=0.02)


@pytest.mark.parametrize(("suffix", "expected_extents"), [("stl", (10, 15, 30)), ("glb", (0.01, 0.03, 0.015))])
def test_write_shape_with_a_size_keeps_a_z_up_source_upright(tmp_path, suffix, expected_extents):
    shape = mesh_to_tsdf(export_box(tmp_path / "source.stl", (20, 30, 60)), 32)
    write_shape(path := tmp_path / f"result.{suffix}", shape, size_mm=30)
    np.testing.assert_allclose(trimesh.load_mesh(path).extents, expected_extents, rtol=0.02)


@pytest.mark.parametrize(
    ("unit", "millimeters"),
    [("micron", 0.001), ("millimeter", 1), ("centimeter", 10), ("inch", 25.4), ("foot", 304.8), ("meter", 1000)],
)
def test_write_shape_keeps_the_unit_of_a_3mf_file(tmp_path, unit, millimeters):
    write_mesh(tmp_path / "source.3mf", trimesh.creation.box((2, 3, 4)), unit)
    shape = mesh_to_tsdf(tmp_path / "source.3mf", 32)
    for suffix in ("3mf", "stl"):
        write_shape(tmp_path / f"result.{suffix}", shape, in_source_coordinates=True)
    mesh, units = load_mesh_and_units(tmp_path / "result.3mf")
    assert units == unit
    np.testing.assert_allclose(mesh.extents, (2, 3, 4), rtol=0.02)
    np.testing.assert_allclose(trimesh.load_mesh(tmp_path / "result.stl").extents / millimeters, (2, 3, 4), rtol=0.02)


@pytest.mark.parametrize("suffix", ["glb", "3mf", "ply", "obj"])
@pytest.mark.parametrize(("scale", "offset"), [(1, (451200.3, 5411800.5, 312.0)), (1, (0, 0, -3e4)), (1e-7, (0, 0, 0))])
def test_write_mesh_keeps_precision_at_any_position_and_size(tmp_path, suffix, scale, offset):
    mesh = trimesh.creation.icosphere(3).apply_scale(scale).apply_translation(offset)
    write_mesh(path := tmp_path / f"result.{suffix}", mesh)
    triangles = load_mesh_and_units(path)[0].triangles
    np.testing.assert_allclose(triangles, mesh.triangles, rtol=0, atol=1e-6 * scale)


@pytest.mark.parametrize("distance", [1e2, 1e3])
def test_write_mesh_writes_a_watertight_stl_at_a_moderate_distance(tmp_path, distance):
    write_mesh(path := tmp_path / "result.stl", BOX.to_mesh().apply_translation([distance] * 3))
    assert trimesh.load_mesh(path).is_volume


@pytest.mark.parametrize("distance", [1e5, 5e6])
def test_write_mesh_rejects_an_stl_far_from_the_origin(tmp_path, distance):
    with pytest.raises(MeshError, match=r"too far from the origin.*glb, 3mf, ply or obj"):
        write_mesh(tmp_path / "result.stl", BOX.to_mesh().apply_translation([distance] * 3))
    assert not list(tmp_path.iterdir())


def test_write_mesh_rejects_an_stl_in_which_rounding_merges_vertices(tmp_path):
    mesh = trimesh.creation.box((1, 1, 1e-6)).apply_translation((0, 0, 100))
    with pytest.raises(MeshError, match="float32"):
        write_mesh(tmp_path / "result.stl", mesh)


def test_write_shape_leaves_no_partial_file_if_the_write_fails(tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "result.obj").write_text("previous content")
    write_shape(tmp_path / "complete.obj", BOX)  # compiles the kernels, whose cache files exceed the limit
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(ShapewrightError, match=r"result\.obj could not be written"):
            write_shape(path, BOX)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["complete.obj", "result.obj"]
    assert path.read_text() == "previous content"


def test_write_shape_rejects_an_unsupported_suffix(tmp_path):
    with pytest.raises(ShapewrightError, match=r'one of glb, stl.*got "\.fbx"'):
        write_shape(tmp_path / "result.fbx", BOX)
