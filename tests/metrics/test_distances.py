import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest

from shapewright.errors import ShapewrightError
from shapewright.metrics import chamfer_matrix, distance_matrix, distances

CLOUDS = np.random.default_rng(0).normal(size=(11, 40, 3)).astype(np.float32)


def compute_with_pair_count(*args, **options):
    """Return the result of `distance_matrix` and the number of pairs that it computed."""
    updates = [(0, 0)]
    matrix = distance_matrix(*args, progress=lambda label, done, total: updates.append((done, total)), **options)
    completed_count, total_count = updates[-1]
    assert completed_count == total_count
    return matrix, completed_count


@pytest.mark.parametrize("distance", ["cd", "emd", "emd-exact"])
def test_distance_matrix_is_independent_of_tile_size_and_thread_count(distance, monkeypatch):
    expected = distance_matrix(CLOUDS[:7], CLOUDS, distance)
    monkeypatch.setattr(distances, "TILE_SIZE", 3)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    assert np.array_equal(distance_matrix(CLOUDS[:7], CLOUDS, distance), expected)


def test_distance_matrix_computes_each_symmetric_pair_once(monkeypatch):
    monkeypatch.setattr(distances, "TILE_SIZE", 5)
    matrix, pair_count = compute_with_pair_count(CLOUDS, None, "cd")
    assert pair_count == 11 * 10 // 2
    assert np.array_equal(matrix, chamfer_matrix(CLOUDS, CLOUDS.copy()))


def test_chamfer_matrix_working_memory_is_independent_of_set_size():
    def measure_working_memory(cloud_count):
        clouds = np.random.default_rng(0).random((cloud_count, 16, 3), np.float32)
        tracemalloc.start()
        matrix = chamfer_matrix(clouds, clouds[1:], device="cpu")
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes - matrix.nbytes

    chamfer_matrix(CLOUDS, device="cpu")  # compile outside the measurement
    assert measure_working_memory(1100) < 1.2 * measure_working_memory(550)


def test_distance_matrix_cache_is_keyed_by_content_and_distance(tmp_path):
    expected, _ = compute_with_pair_count(CLOUDS, None, "cd", cache=tmp_path)
    cached, pair_count = compute_with_pair_count(CLOUDS.copy(), None, "cd", cache=tmp_path)
    assert pair_count == 0 and np.array_equal(cached, expected)
    modified = CLOUDS.copy()
    modified[5, 7, 1] += 1e-3
    assert compute_with_pair_count(modified, None, "cd", cache=tmp_path)[1] == 55
    assert compute_with_pair_count(CLOUDS, None, "emd-exact", cache=tmp_path)[1] == 55


def test_distance_matrix_tolerates_a_corrupt_or_unwritable_cache(tmp_path):
    expected = distance_matrix(CLOUDS, None, "cd", cache=tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert np.array_equal(distance_matrix(CLOUDS, None, "cd", cache=tmp_path), expected)
    assert compute_with_pair_count(CLOUDS, None, "cd", cache=tmp_path)[1] == 0
    assert np.array_equal(distance_matrix(CLOUDS, None, "cd", cache=entry / "below a file"), expected)


def test_chamfer_matrix_is_empty_for_an_empty_set():
    assert chamfer_matrix(CLOUDS, CLOUDS[:0]).shape == (11, 0)


@pytest.mark.parametrize(
    ("clouds", "message"),
    [
        (CLOUDS[0], r"shape \(40, 3\)"),
        (CLOUDS[:, :0], r"shape \(11, 0, 3\)"),
        ([CLOUDS[0], CLOUDS[1, :9]], "same number of points"),
        ([CLOUDS[0], CLOUDS[1] * np.nan], "Cloud 1 of the second set"),
    ],
)
def test_chamfer_matrix_rejects_invalid_clouds(clouds, message):
    with pytest.raises(ShapewrightError, match=message):
        chamfer_matrix(CLOUDS, clouds)


def test_settings_intervals_and_command_import_neither_numba_nor_torch():
    script = (
        "import sys, shapewright.metrics.settings, shapewright.metrics.intervals, shapewright.cli.evaluate;"
        "assert not {'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
