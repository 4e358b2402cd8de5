import shutil

import numpy as np
import pytest
import trimesh

from shapewright.datasets.ingestion import ingest_meshes
from shapewright.datasets.mesh_archive import read_archived_shape
from shapewright.datasets.sources import SWEETHOME_INDEX_NAME, list_meshes, list_sweethome_meshes
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.grid import Frame
from shapewright.runtime.progress import ignore_progress
from tests.datasets.factories import build_test_catalog, create_zip, write_seat

CORNER_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\nf 1 3 4\n"
SWEETHOME_INDEX = r"""# a comment
name=The library
id#1=Maker#chair
name#1=Caf\u00e9 chair
model#1=/maker/chair.obj
width#1=40
height#1=90
depth#1=50
modelRotation#1=1 0 0 0 0 1 0 -1 0
a malformed line
name#2=Étagère
model#2=/maker/missing.obj
"""


def detect_rear_backrests(shapes, tmp_path):
    """Return, for each archived shape, whether its highest part is toward -Z."""
    meshes = (trimesh.Trimesh(*read_archived_shape(tmp_path / "archive.zip", key)) for key in shapes["mesh"])
    clouds = (trimesh.sample.sample_surface(mesh, 2000, seed=0)[0] for mesh in meshes)
    return [points[points[:, 1] > 0.7 * points[:, 1].max(), 2].mean() < -0.1 for points in clouds]


@pytest.mark.parametrize(
    ("name", "up", "front", "expected_ids"),
    [
        ("ShapeNetCore.v2/03001627/f{}/models/model_normalized.obj", "y", "-z", {"f0", "f1"}),
        ("03001627/f{}/model.obj", "y", "x", {"f0", "f1"}),
        ("chair/train/chair_000{}.off", "z", "-y", {"chair_0000", "chair_0001"}),
    ],
)
def test_list_meshes_reads_ids_categories_and_axes_of_public_layouts(tmp_path, name, up, front, expected_ids):
    for index in range(2):
        write_seat(tmp_path / "meshes" / name.format(index), index, up, front)
    (tmp_path / "zips").mkdir()
    shutil.make_archive(tmp_path / "zips/03001627", "zip", tmp_path / "meshes")
    for source in ("meshes", "zips", f"meshes/{name.partition('/')[0]}"):
        shapes = build_test_catalog(tmp_path / source, tmp_path).shapes
        assert (set(shapes["id"]), set(shapes["category"])) == (expected_ids, {"chair"})
        assert detect_rear_backrests(shapes, tmp_path) == [True, True]
    shape = shapes.sort_values("id").iloc[0]
    vertices, _ = read_archived_shape(tmp_path / "archive.zip", shape["mesh"])
    restored = Frame(shape["centre"], shape["scale"], shape["axes"]).to_source(vertices)
    expected_bounds = trimesh.load_mesh(tmp_path / "meshes" / name.format(0)).bounds
    np.testing.assert_allclose([restored.min(0), restored.max(0)], expected_bounds, atol=1e-5)


@pytest.mark.parametrize("dataset", ["ShapeNetCore.v2", "ModelNet10"])
def test_list_meshes_orients_real_chairs_of_public_datasets_forward(test_data, tmp_path, dataset):
    entries = [entry for entry in list_meshes(test_data / "layouts" / dataset) if entry.category == "chair"]
    shapes, _ = ingest_meshes(entries, tmp_path / "archive.zip", ignore_progress)
    assert set(detect_rear_backrests(shapes, tmp_path)) == {True}


def test_list_meshes_rejects_a_directory_without_meshes(tmp_path):
    with pytest.raises(ShapewrightError, match="contains no meshes"):
        list_meshes(tmp_path)


def test_override_orientation_applies_and_validates_data_up(tmp_path):
    for index in range(2):
        write_seat(tmp_path / f"meshes/{index}.stl", index, "z")
    shapes = build_test_catalog(tmp_path / "meshes", tmp_path, up="Z").shapes
    assert detect_rear_backrests(shapes, tmp_path) == [True, True]
    with pytest.raises(ShapewrightError, match=r'data\.up .*"upwards"'):
        build_test_catalog(tmp_path / "meshes", tmp_path, up="upwards")


@pytest.mark.parametrize("source", [".", "libraries/Maker.sh3f"])
def test_list_sweethome_meshes_applies_names_rotations_and_sizes(tmp_path, source):
    (tmp_path / "libraries").mkdir()
    members = {SWEETHOME_INDEX_NAME: SWEETHOME_INDEX.encode("iso-8859-1"), "maker/chair.obj": CORNER_OBJ}
    (tmp_path / "libraries/Maker.sh3f").write_bytes(create_zip(members))
    chair, missing = list_sweethome_meshes(tmp_path / source)
    assert (chair.id, *chair.captions) == ("Maker#chair", "a café chair")
    assert (missing.id, *missing.captions) == ("Maker#2", "an étagère")
    np.testing.assert_allclose(chair.load().vertices, [[0, 0, 0], [40, 0, 0], [0, 0, -50], [0, 90, 0]])
    with pytest.raises(MeshError, match=r"missing\.obj"):
        missing.load()
