import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from shapewright.errors import ShapewrightError
from shapewright.metrics import distance_matrix, distances
from shapewright.metrics.distances import create_torch_backend

APPROXIMATE_VARIANTS = ["emd", "emd-pointflow"]


def sample_boxes(count, point_count, seed):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(count, point_count, 3))
    unit_boxes = directions / np.abs(directions).max(axis=2, keepdims=True)
    return (unit_boxes * rng.uniform(0.2, 0.8, (count, 1, 3))).astype(np.float32)


def compute_reference_emd(x, y, variant):
    """A float64 transcription of the CUDA kernels that PVD and PointFlow use."""
    d = cdist(x, y, "sqeuclidean")
    a, b, plan = np.ones(len(x)), np.ones(len(y)), np.zeros_like(d)
    for g in [16384, 4096, 1024, 256, 64, 16, 4, 1, 0.25] + ([0] if variant == "emd" else []):
        k = np.exp(-g * d)
        u = a / (k @ b + 1e-9)
        s = b * (k.T @ u)
        v = b * np.minimum(1, b / (s + 1e-9))
        w = u[:, None] * k * v
        plan += w
        a, b = np.maximum(0, a - w.sum(axis=1)), np.maximum(0, b - s)
    return (plan * (d if variant == "emd" else np.sqrt(d))).sum() / len(x)


def compute_reference_matrix(first, second, variant):
    return np.array([[compute_reference_emd(x, y, variant) for y in second] for x in first])


@pytest.mark.parametrize("variant", APPROXIMATE_VARIANTS)
@pytest.mark.parametrize(("point_count", "scale"), [(1, 1), (37, 1), (256, 1), (64, 0.01), (64, 30)])
def test_approximate_emd_matches_the_published_algorithm(variant, point_count, scale):
    first, second = scale * sample_boxes(3, point_count, seed=0), scale * sample_boxes(4, point_count, seed=1)
    expected = compute_reference_matrix(first, second, variant)
    np.testing.assert_allclose(distance_matrix(first, second, variant), expected, rtol=1e-4)


@pytest.mark.parametrize("variant", APPROXIMATE_VARIANTS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_backend_matches_the_published_algorithm(variant, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    monkeypatch.setattr(
        distances,
        "select_backend",
        lambda distance, p, q, _: create_torch_backend(distance, p, q, torch.device(device)),
    )
    first, second = sample_boxes(3, 100, seed=0), sample_boxes(2, 100, seed=1)
    expected = compute_reference_matrix(first, second, variant)
    np.testing.assert_allclose(distance_matrix(first, second, variant), expected, rtol=1e-4)


def test_approximate_emd_within_a_set_is_computed_in_both_directions():
    clouds = sample_boxes(3, 64, seed=0)
    expected = compute_reference_matrix(clouds, clouds, "emd")
    assert not np.allclose(expected, expected.T, rtol=1e-3)
    np.testing.assert_allclose(distance_matrix(clouds, None, "emd"), expected, rtol=1e-4, atol=1e-7)


def test_exact_emd_matches_scipy():
    first, second = sample_boxes(2, 200, seed=0), sample_boxes(3, 200, seed=1)
    costs = [[cdist(x, y) for y in second] for x in first]
    expected = [[cost[linear_sum_assignment(cost)].sum() / 200 for cost in row] for row in costs]
    np.testing.assert_allclose(distance_matrix(first, second, "emd-exact"), expected, rtol=1e-5)


def test_exact_emd_is_the_minimum_over_all_permutations():
    x, y = sample_boxes(2, 6, seed=0)
    expected = min(np.linalg.norm(x - y[list(order)], axis=1).mean() for order in itertools.permutations(range(6)))
    assert distance_matrix([x], [y], "emd-exact").item() == pytest.approx(expected, rel=1e-5)


def test_emd_rejects_clouds_of_different_sizes():
    with pytest.raises(ShapewrightError, match="10 and 12 points"):
        distance_matrix(sample_boxes(1, 10, seed=0), sample_boxes(1, 12, seed=0), "emd")
