import json
import zipfile
from itertools import islice

import numpy as np
import pytest
import trimesh

from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.datasets.ingestion import fit_to_grid
from shapewright.datasets.mesh_archive import read_archived_shape, serialize_mesh
from shapewright.datasets.orientation import neighbors
from shapewright.datasets.orientation.descriptors import describe_shape
from shapewright.datasets.orientation.estimation import estimate_orientations, extract_words
from shapewright.datasets.orientation.inference import INVERSES, PRODUCTS, Y_UP, Z_UP
from shapewright.datasets.orientation.overrides import read_orientations
from shapewright.datasets.orientation.up_prior import WEIGHTS_DIGEST, WEIGHTS_PATH
from shapewright.datasets.sources import MeshEntry
from shapewright.errors import ShapewrightError
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.orientation import ROTATIONS, build_axes
from shapewright.runtime.cache import compute_digest
from tests.datasets.factories import build_test_catalog, get_column

CHAIR_COUNT = 12
MIXED_ROTATIONS = np.array([0, 4, 14, 17, 9, *[Y_UP] * (CHAIR_COUNT - 5)])
ENTRIES = [MeshEntry(name, f"{name}.obj", None) for name in "ab"]


@pytest.fixture(autouse=True)
def run_jobs_inline(monkeypatch):
    monkeypatch.setattr("shapewright.datasets.ingestion.count_processes", lambda *_: 0)


@pytest.fixture(scope="module")
def chairs():
    """The up prior is trained on the seed 0."""
    meshes = (mesh for mesh in generate_furniture(1000, seed=1) if mesh.category.name == "chair")
    return [trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in islice(meshes, CHAIR_COUNT)]


def rotate_mesh(mesh, rotation):
    return trimesh.Trimesh(mesh.vertices @ ROTATIONS[rotation].T, mesh.faces, process=False)


def describe_meshes(meshes, rotations):
    meshes = map(rotate_mesh, meshes, np.broadcast_to(rotations, len(meshes)))
    return [describe_shape(serialize_mesh(*fit_to_grid(mesh, np.eye(3))[1:])) for mesh in meshes]


def estimate_rotations(descriptors, file_format="obj"):
    return estimate_orientations(descriptors, ["chair"] * len(descriptors), [file_format] * len(descriptors)).rotations


def write_meshes(directory, meshes, rotations):
    directory.mkdir()
    for index, mesh in enumerate(map(rotate_mesh, meshes, rotations)):
        mesh.export(directory / f"chair_{index:02}.ply")
    return directory


def get_sorted_column(catalog, name):
    return list(catalog.shapes.sort_values("id")[name])


def test_weights_digest_matches_the_weights():
    assert compute_digest(WEIGHTS_PATH) == WEIGHTS_DIGEST


def test_extract_words_ignores_numbers_hashes_and_generic_words():
    assert extract_words("Tools OilCan_model_01 v2 1a6f615e8b1b5ae4dbbc9440457e303e") == {"tools", "oil", "can"}


@pytest.mark.parametrize("max_reference_count", [8192, 8])
def test_estimate_orientations_restores_rotated_shapes(chairs, monkeypatch, max_reference_count):
    monkeypatch.setattr(neighbors, "MAX_REFERENCE_COUNT", max_reference_count)
    monkeypatch.setattr(neighbors, "BLOCK_SIZE", 5)
    order = np.random.default_rng(0).permutation(CHAIR_COUNT)
    rotations = estimate_rotations(describe_meshes(chairs, MIXED_ROTATIONS[order]))
    assert set(PRODUCTS[rotations, MIXED_ROTATIONS[order]]) == {Y_UP}


def test_estimate_orientations_keeps_an_aligned_set_for_which_the_up_prior_is_wrong(chairs):
    descriptors = [
        descriptor._replace(up_log_probabilities=np.log([0.01, 0.01, 0.01, 0.95, 0.01, 0.01]))
        for descriptor in describe_meshes(chairs, Y_UP)
    ]
    assert set(estimate_rotations(descriptors)) == {Y_UP}


@pytest.mark.parametrize(
    ("file_format", "file_up", "count", "expected"),
    [
        ("stl", Z_UP, 1, Z_UP),
        ("stl", Y_UP, 1, Y_UP),
        ("obj", Z_UP, 1, Y_UP),
        ("obj", Z_UP, 12, Z_UP),
        ("glb", Z_UP, 12, Y_UP),
    ],
)
def test_estimate_orientations_weighs_the_convention_of_the_format(chairs, file_format, file_up, count, expected):
    assert set(estimate_rotations(describe_meshes(chairs[:count], INVERSES[file_up]), file_format)) == {expected}


def test_describe_shape_accepts_a_flat_mesh_and_one_without_area():
    vertices = np.array([[-0.8, 0, 0], [0.8, 0, 0], [0, 0.5, 0]])
    for faces in ([[0, 1, 2]], [[0, 1, 1]]):
        descriptor = describe_shape(serialize_mesh(vertices, np.array(faces)))
        assert np.exp(descriptor.up_log_probabilities).sum() == pytest.approx(1, abs=1e-4)
        assert np.isfinite(descriptor.density_grid).all()


def test_build_catalog_rotates_meshes_and_then_removes_their_ground_planes(chairs, tmp_path):
    ground = trimesh.Trimesh([[-9, 0, -9], [9, 0, -9], [9, 0, 9], [-9, 0, 9]], [[0, 2, 1], [0, 3, 2]])
    meshes = [chairs[0] + ground.apply_translation((0, chairs[0].bounds[0, 1], 0)), *chairs[1:]]
    catalog = build_test_catalog(write_meshes(tmp_path / "meshes", meshes, MIXED_ROTATIONS), tmp_path)
    np.testing.assert_array_equal(get_sorted_column(catalog, "axes"), ROTATIONS[INVERSES[MIXED_ROTATIONS]])
    assert get_sorted_column(catalog, "orientation") == ["changed"] * 5 + ["kept"] * 7
    assert catalog.warnings == [("chair_00.ply", "removed a ground plane (2 faces)")]
    assert "5 of 12 shapes rotated" in catalog.format_summary()
    for chair, mesh_key in zip(chairs, get_sorted_column(catalog, "mesh"), strict=True):
        vertices, _ = read_archived_shape(tmp_path / "archive.zip", mesh_key)
        np.testing.assert_allclose(vertices, fit_to_grid(chair, np.eye(3))[1], atol=1e-5)
    with zipfile.ZipFile(tmp_path / "archive.zip") as archive:
        assert sorted(archive.namelist()) == sorted(catalog.shapes["mesh"])


def test_build_catalog_rotates_point_clouds(chairs, tmp_path):
    (tmp_path / "clouds").mkdir()
    for index, mesh in enumerate(map(rotate_mesh, chairs, MIXED_ROTATIONS)):
        np.save(tmp_path / f"clouds/chair_{index:02}.npy", sample_surface(mesh, 4000, index))
    catalog = build_test_catalog(tmp_path / "clouds", tmp_path)
    np.testing.assert_array_equal(get_sorted_column(catalog, "axes"), ROTATIONS[INVERSES[MIXED_ROTATIONS]])


def test_build_catalog_overrides_only_the_listed_meshes_and_moves_no_split(chairs, tmp_path):
    source, tables = write_meshes(tmp_path / "meshes", chairs, MIXED_ROTATIONS), {}
    first = build_test_catalog(source, tmp_path, split={"val": 0.4})
    tables["orientations"] = "id,up,front\nchair_00,y,\nchair_11,-x,y\nsofa,z,\n"
    second = build_test_catalog(source, tmp_path, tables, first.split_lock, split={"val": 0.4})
    expected_axes = [np.eye(3), *get_sorted_column(first, "axes")[1:-1], build_axes("-x", "y")]
    np.testing.assert_array_equal(get_sorted_column(second, "axes"), expected_axes)
    assert get_sorted_column(second, "orientation")[::11] == ["table", "table"]
    assert list(second.skipped["reason"]) == ['no mesh matches "sofa"']
    assert get_column(second, "split") == get_column(first, "split")


@pytest.mark.parametrize("settings", [{"up": "y"}, {"front": "z"}])
def test_build_catalog_estimates_nothing_if_an_axis_is_set(chairs, tmp_path, settings):
    catalog = build_test_catalog(write_meshes(tmp_path / "meshes", chairs, MIXED_ROTATIONS), tmp_path, **settings)
    np.testing.assert_array_equal(get_sorted_column(catalog, "axes"), [np.eye(3)] * CHAIR_COUNT)
    assert set(catalog.shapes["orientation"]) == {"given"}


@pytest.mark.parametrize(
    ("name", "text", "expected_front"),
    [
        ("table.csv", "id,up\na,z\n", "-y"),
        ("table.csv", "Front;ID;Up;status\n'-x;A.obj;+Z;rotated\n", "-x"),
        ("table.json", json.dumps({"a": "z"}), "-y"),
        ("table.json", json.dumps({"a": {"up": "z", "front": "x"}}), "+x"),
        ("table.json", json.dumps([{"id": "a", "up": "z", "front": "x"}]), "+x"),
        ("table.json", json.dumps([{"id": "a", "up": "z"}]), "-y"),
    ],
)
def test_read_orientations_reads_up_and_an_optional_front(tmp_path, name, text, expected_front):
    (tmp_path / name).write_text(text)
    assert read_orientations(tmp_path / name, ENTRIES) == ({"a": ("+z", expected_front)}, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,up\na,z\nb,top\n", 'line 3: up takes an axis.*"top"'),
        ("id,up,front\na,z,z\n", "line 2: up .* are parallel"),
        ("id,up\na,z\na.obj,y\n", 'line 3: an earlier row gives "a" other axes'),
        ("id,axis\na,z\n", "An orientations table has the columns"),
    ],
)
def test_read_orientations_rejects_an_invalid_table(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(ShapewrightError, match=message):
        read_orientations(tmp_path / "table.csv", ENTRIES)
