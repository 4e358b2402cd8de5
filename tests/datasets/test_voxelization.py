import tracemalloc

import numpy as np
from numcodecs import Zstd

from shapewright import mesh_to_tsdf
from shapewright.datasets import voxelization
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.errors import MeshError
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.runtime.fingerprint import hash_module_graph
from tests.datasets.factories import create_tetrahedron, write_test_store


def test_write_grids_stores_each_mesh_in_its_row_with_parallel_workers(tetrahedron_store):
    store = tetrahedron_store
    shuffled = store.table.sample(frac=1, random_state=0)
    for row, stored in zip(shuffled.index, read_tsdfs(store, 16, shuffled, in_source_units=True), strict=True):
        expected = mesh_to_tsdf(create_tetrahedron(row), 16)
        np.testing.assert_allclose(stored.values, expected.values, atol=expected.truncation / 127 + 1e-6)
        assert stored.frame == expected.frame
    assert store.table["id"][7] == "007"
    assert (store.get_array(32).shape[0], store.get_array(16).shards[0]) == (3, 32)


def test_write_grids_recomputes_only_new_meshes_or_new_settings(tmp_path, monkeypatch):
    resolutions = []

    def record_resolution(vertices, faces, resolution, settings):
        resolutions.append(resolution)
        return compute_signed_distances(vertices, faces, resolution, settings)

    monkeypatch.setattr(voxelization, "compute_signed_distances", record_resolution)
    first, _ = write_test_store(tmp_path, "first", 4)
    resolutions.clear()
    second, _ = write_test_store(tmp_path, "second", 5)
    assert resolutions == [16]
    assert np.array_equal(first.get_array(16)[:], second.get_array(16)[:4])
    write_test_store(tmp_path, "third", 5, GridSettings(offset=1.5))
    assert len(resolutions) == 1 + 5 + 3


def test_write_grids_skips_and_lists_a_mesh_that_fails(tmp_path, monkeypatch):
    def fail_on_second_mesh(vertices, faces, resolution, settings):
        if np.allclose(np.ptp(vertices[:, 1]), 1.6 * 1.05 / 3):
            raise MeshError("injected failure")
        return compute_signed_distances(vertices, faces, resolution, settings)

    monkeypatch.setattr(voxelization, "compute_signed_distances", fail_on_second_mesh)
    store, skipped = write_test_store(tmp_path, "grids", 4)
    assert (skipped, list(store.table.index)) == ([("001", "injected failure")], [0, 2, 3])


def test_grid_cache_key_covers_the_voxelizer_but_not_source_or_table_readers():
    modules = hash_module_graph(voxelization.__name__)
    assert "shapewright.geometry.voxelize" in modules
    assert not {f"shapewright.datasets.{name}" for name in ("tables", "sources", "source_files")} & modules.keys()


def test_write_grids_removes_partial_cache_files_of_a_killed_run(tmp_path):
    write_test_store(tmp_path, "first", 4)
    cached_paths = {path for path in (tmp_path / "cache").rglob("*") if path.is_file()}
    min(cached_paths).with_suffix(f".{'0' * 32}.partial").write_bytes(b"truncated")
    write_test_store(tmp_path, "second", 4)
    assert {path for path in (tmp_path / "cache").rglob("*") if path.is_file()} == cached_paths


def test_write_rows_holds_one_large_grid_at_a_time(tmp_path):
    resolution, row_count = 336, 6
    results = [{resolution: Zstd(1).encode(np.full(resolution**3, row + 1, np.int8))} for row in range(row_count)]
    store = ShapeStore.create(tmp_path / "store", GridSettings(), {resolution: row_count})
    tracemalloc.start()
    voxelization.write_rows(store, resolution, 0, results)
    _, peak_size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_size < 5 * resolution**3
    assert store.get_array(resolution)[:, 0, 0, 0].tolist() == [1, 2, 3, 4, 5, 6]
