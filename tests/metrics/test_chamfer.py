import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial import cKDTree

from shapewright.geometry.clouds import sample_surface
from shapewright.metrics import chamfer_matrix, distances
from shapewright.metrics.chamfer import compute_point_spacings, partition_clouds
from shapewright.metrics.distances import create_torch_backend


def compute_scipy_matrix(first, second):
    def compute_directed(x, y):
        return np.mean(cKDTree(y).query(x)[0] ** 2)

    return np.array([[compute_directed(x, y) + compute_directed(y, x) for y in second] for x in first])


def sample_boxes(count, point_count, seed):
    rng = np.random.default_rng(seed)
    meshes = (trimesh.creation.box(rng.uniform(0.1, 1.6, 3)) for _ in range(count))
    return np.stack([sample_surface(mesh, point_count, (seed, k)) for k, mesh in enumerate(meshes)])


def test_chamfer_matrix_sums_mean_squared_distances_of_both_directions():
    assert chamfer_matrix([[[0, 0, 0], [3, 0, 0]]], [[[1, 0, 0]]]).tolist() == [[(1 + 4) / 2 + 1]]


@pytest.mark.parametrize(("p", "q"), [(2048, 2048), (1, 5), (15, 17), (257, 1000), (5000, 16)])
def test_chamfer_matrix_matches_scipy_for_any_point_counts(p, q):
    first, second = sample_boxes(3, p, seed=0), sample_boxes(4, q, seed=1)
    np.testing.assert_allclose(chamfer_matrix(first, second), compute_scipy_matrix(first, second), rtol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x * (1, 0, 1),
        lambda x: x * (1, 0, 0),
        lambda x: np.round(x * 3),
        lambda x: x * 0 + x[:, :1],
        lambda x: x + 1000,
        lambda x: x * 1e-6,
        lambda x: x**9,
    ],
    ids=["planar", "collinear", "ties", "coincident", "large offset", "small scale", "clustered"],
)
def test_chamfer_matrix_matches_scipy_for_degenerate_clouds(transform):
    first, second = (transform(sample_boxes(3, 700, seed)).astype(np.float32) for seed in (0, 1))
    np.testing.assert_allclose(chamfer_matrix(first, second), compute_scipy_matrix(first, second), rtol=1e-5)


def test_chamfer_matrix_does_not_modify_its_input():
    clouds = sample_boxes(2, 100, seed=0)
    chamfer_matrix(clouds)
    assert np.array_equal(clouds, sample_boxes(2, 100, seed=0))


def test_compute_point_spacings_matches_scipy_and_ignores_duplicate_points():
    clouds = sample_boxes(3, 500, seed=0)
    expected = [np.mean(cKDTree(cloud).query(cloud, k=2)[0][:, 1] ** 2) for cloud in clouds]
    for points in (clouds, np.tile(clouds, (1, 2, 1))):
        np.testing.assert_allclose(compute_point_spacings(partition_clouds(points)), expected, rtol=1e-5)


def test_torch_backend_matches_scipy(monkeypatch):
    monkeypatch.setattr(
        distances, "select_backend", lambda distance, p, q, _: create_torch_backend(distance, p, q, torch.device("cpu"))
    )
    first, second = sample_boxes(3, 300, seed=0) + 100, sample_boxes(4, 200, seed=1) + 100
    np.testing.assert_allclose(chamfer_matrix(first, second), compute_scipy_matrix(first, second), rtol=1e-5)


def test_triton_kernel_matches_scipy_in_the_interpreter(tmp_path):
    pytest.importorskip("triton")
    first, second = sample_boxes(1, 520, seed=0), sample_boxes(2, 21, seed=1)
    np.savez(tmp_path / "clouds.npz", first=first, second=second)
    script = """
import numpy as np, torch
from shapewright.metrics import chamfer_matrix, distances, torch_distances
torch_distances.is_triton_available, torch_distances.compute_chamfer = lambda device: True, None
distances.select_backend = lambda distance, p, q, _: distances.create_torch_backend(distance, p, q, torch.device("cpu"))
np.save("matrix.npy", chamfer_matrix(**np.load("clouds.npz")))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "matrix.npy"), compute_scipy_matrix(first, second), rtol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_chamfer_matrix_matches_scipy_on_cuda():
    first, second = sample_boxes(3, 2048, seed=0), sample_boxes(4, 1001, seed=1)
    expected = compute_scipy_matrix(first, second)
    np.testing.assert_allclose(chamfer_matrix(first, second, device="cuda"), expected, rtol=1e-5)
