import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from shapewright import mesh_to_tsdf
from shapewright.config.data import DataSettings
from shapewright.datasets.catalog import build_catalog, list_data_meshes
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.source_points import read_source_points
from shapewright.datasets.sources import UNUSED_CLOUD_REASON, list_meshes, partition_entries
from shapewright.datasets.splits import SplitLock
from shapewright.datasets.voxelization import write_grids
from shapewright.errors import ShapewrightError
from shapewright.evaluation.completion_cases import CaseLoader
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import Frame
from shapewright.geometry.settings import GridSettings
from shapewright.runtime.progress import ignore_progress
from tests.datasets.factories import build_test_catalog, create_seat, get_column, write_seat, write_test_store

CLOUDS = [sample_surface(create_seat(index), 2000, 0) for index in (0, 20)]
PC15K_AXES = np.array([-1, 1, -1], np.float32)


@pytest.fixture(autouse=True)
def run_jobs_inline(monkeypatch):
    for module in ("ingestion", "voxelization"):
        monkeypatch.setattr(f"shapewright.datasets.{module}.count_processes", lambda *_: 0)


def write_clouds(directory, clouds):
    for name, points in clouds.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(directory / name, points)
    return directory


def test_pc15k_keeps_its_splits_gets_text2shape_captions_and_is_voxelized_facing_forward(tmp_path):
    clouds = {"train/a0": CLOUDS[0], "val/a1": CLOUDS[1], "test/a2": CLOUDS[0][1:]}
    write_clouds(tmp_path / "pc15k/03001627", {name: points * PC15K_AXES for name, points in clouds.items()})
    tables = {"captions": "id,modelId,description,category\n7,a1,a wide seat,Chair\n8,ff,a table,Table\n"}
    catalog, archive_path = build_test_catalog(tmp_path / "pc15k", tmp_path, tables), tmp_path / "archive.zip"
    assert get_column(catalog, "split") == {"a0": "train", "a1": "val", "a2": "test"}
    assert set(catalog.shapes["category"]) == {"chair"}
    assert set(catalog.near_duplicates["id"]) == {"a0", "a2"}
    assert catalog.captions.query("given")[["id", "caption"]].to_numpy().tolist() == [["a1", "a wide seat"]]

    assert not write_grids(tmp_path / "g", archive_path, catalog.shapes, {64: 3}, GridSettings(), None, ignore_progress)
    store = ShapeStore.open(tmp_path / "g")
    shapes, expected = store.select_shapes("val"), mesh_to_tsdf(CLOUDS[1], 64)
    distances = store.dequantize_grids(store.read_grids(64, shapes.index)[0])
    assert np.abs(distances - expected.values * 32).mean() < 0.002
    (points,), source_points = read_source_points(archive_path, shapes, 500, 0), Frame.fit(CLOUDS[1]).to_grid(CLOUDS[1])
    assert len(np.unique(points, axis=0)) == 500 and KDTree(source_points).query(points)[0].max() < 1e-6
    (case,) = CaseLoader(store, archive_path, catalog.shapes, catalog.captions).load_cases(shapes)
    np.testing.assert_allclose(case.mesh.bounds, [source_points.min(0), source_points.max(0)], atol=0.06)


def test_read_source_points_samples_the_faces_of_a_mesh(tmp_path):
    store, _ = write_test_store(tmp_path, "grids", 1)
    (points,) = read_source_points(tmp_path / "grids.zip", store.table, 300, 0)
    shape = store.table.iloc[0]
    x, y, z = Frame(shape["centre"], shape["scale"]).to_source(points).T
    assert points.dtype == np.float32 and np.abs([x, y, z, x / 3 + y + z / 2 - 1]).min(axis=0).max() < 1e-5


def test_build_catalog_drops_a_reordered_cloud_and_lists_arrays_that_are_not_clouds(tmp_path):
    source = write_clouds(tmp_path / "clouds", {"a": CLOUDS[0], "b": CLOUDS[0][::-1] * 2, "labels": np.arange(5)})
    trimesh.PointCloud(CLOUDS[1]).export(source / "c.ply")
    np.savez(source / "statistics.npz", mean=np.zeros(3))
    catalog = build_test_catalog(source, tmp_path)
    reasons = dict(catalog.skipped.to_numpy())
    assert set(catalog.shapes["id"]) == {"a", "c"}
    assert reasons["b.npy"] == 'a duplicate of "a"' and "shape (n, 3)" in reasons["labels.npy"]


@pytest.mark.parametrize("name", ["a.obj", "a.ply", "a.npz"])
def test_list_meshes_skips_clouds_next_to_meshes_or_grids(tmp_path, name):
    write_clouds(tmp_path, {"a": CLOUDS[0]})
    if name == "a.npz":
        np.savez(tmp_path / name, np.ones((2, 2, 2)))
    else:
        write_seat(tmp_path / name, 0)
    entries, skipped = partition_entries(list_meshes(tmp_path))
    assert ([(entry.id, entry.name) for entry in entries], skipped) == ([("a", name)], [("a.npy", UNUSED_CLOUD_REASON)])


@pytest.mark.parametrize(
    ("categories", "expected"),
    [([], {"a0": "telephone", "a1": "chair"}), (["02992529"], {"a0": "02992529", "a2": "02992529"})],
)
def test_local_shapenet_defaults_to_the_papers_classes_which_keep_shared_models(tmp_path, categories, expected):
    clouds = {"02992529/train/a0": 0, "04401088/train/a0": 0, "03001627/val/a1": 1, "02992529/val/a2": 1}
    source = write_clouds(tmp_path / "pc15k", {name: CLOUDS[index] for name, index in clouds.items()})
    data = DataSettings(source="shapenet", files={"meshes": source}, categories=categories)
    catalog = build_catalog(list_data_meshes(data), data, tmp_path / "archive.zip", SplitLock(), ignore_progress)
    assert get_column(catalog, "category") == expected


def test_local_shapenet_rejects_another_layout(tmp_path):
    with pytest.raises(ShapewrightError, match=r'set data\.source to "folder"'):
        list_data_meshes(DataSettings(source="shapenet", files={"meshes": write_clouds(tmp_path, {"a": CLOUDS[0]})}))
