from pathlib import Path

import numpy as np
import pytest

from shapewright.geometry.cloud_files import read_cloud
from shapewright.geometry.outliers import remove_outliers

INPUTS = Path(__file__).parents[1] / "inputs"


@pytest.fixture(scope="module")
def chair():
    return read_cloud(INPUTS / "transposed-cloud/chair.npy")


def test_remove_outliers_restores_the_extents_of_a_scan_with_a_clump():
    points = remove_outliers(read_cloud(INPUTS / "scan-clump/chair.ply"))
    assert np.ptp(points, axis=0) == pytest.approx([0.46, 0.9, 0.5], abs=0.02)


@pytest.mark.parametrize(("count", "distance"), [(3, 1), (20, 1), (100, 1.5), (300, 4), (40, 1000)])
def test_remove_outliers_removes_two_distant_clumps_of_any_small_size(chair, count, distance):
    clump = np.random.default_rng(0).normal(chair.mean(axis=0), 0.02, (count, 3))
    clumps = clump + np.array([[[distance, 0, 0]], [[0, 0, -distance]]])
    np.testing.assert_array_equal(remove_outliers(np.vstack([chair, *clumps])), chair)


def test_remove_outliers_keeps_legs_that_an_occlusion_separates_from_the_seat(chair):
    heights = chair[:, 1] - chair[:, 1].min()
    occluded = chair[(heights < 0.12) | (heights > 0.38)]
    assert np.ptp(remove_outliers(occluded)[:, 1]) == pytest.approx(0.9, abs=0.02)
