from itertools import permutations

import numpy as np
import pytest

from shapewright.metrics.kernel_distance import estimate_kernel_distance


def create_features(rng, count, shift=0):
    features = rng.normal(shift, 1, (count, 2, 8))
    return features / np.linalg.norm(features, axis=2, keepdims=True)


def test_estimate_kernel_distance_equals_the_u_statistic():
    rng = np.random.default_rng(0)
    x, y = create_features(rng, 4), create_features(rng, 4, 1)

    def compute_kernel(first, second):
        return np.mean(((first * second).sum(axis=1) + 1) ** 3)

    terms = [
        compute_kernel(x[i], x[j]) + compute_kernel(y[i], y[j]) - 2 * compute_kernel(x[i], y[j])
        for i, j in permutations(range(4), 2)
    ]
    assert estimate_kernel_distance(x, y).value == pytest.approx(np.mean(terms))


def test_estimate_kernel_distance_is_not_lowered_by_samples_that_equal_their_references():
    features = create_features(np.random.default_rng(0), 10)
    assert estimate_kernel_distance(features, features).value == pytest.approx(0)


@pytest.mark.parametrize("shift", [0, 0.4])
def test_estimate_kernel_distance_interval_covers_the_expectation(shift):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_kernel_distance(create_features(rng, 40), create_features(rng, 40, shift)) for _ in range(200)
    ]
    expectation = np.mean([estimate.value for estimate in estimates]) if shift else 0
    assert np.mean([estimate.low < expectation < estimate.high for estimate in estimates]) > 0.9
    assert np.mean([estimate.low > 0 for estimate in estimates]) == pytest.approx(1 if shift else 0, abs=0.1)


@pytest.mark.parametrize("counts", [(2, 2), (3, 4)])
def test_estimate_kernel_distance_rejects_small_or_unequal_sets(counts):
    with pytest.raises(ValueError, match="equal shapes and at least 3 rows"):
        estimate_kernel_distance(*(create_features(np.random.default_rng(0), count) for count in counts))
