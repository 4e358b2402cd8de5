import numpy as np
import pytest

from shapewright import ShapewrightError
from shapewright.geometry.orientation import ROTATIONS, build_axes, list_cell_permutations


@pytest.mark.parametrize(
    ("up", "front", "expected"),
    [
        ("y", None, np.eye(3)),
        (" +Z", None, [[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
        ("0, 2, 0", "−x", [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]),
        ((0, 1, 0), (0, 0.4, 1), np.eye(3)),
    ],
)
def test_build_axes_returns_right_handed_axes(up, front, expected):
    np.testing.assert_allclose(build_axes(up, front), expected, atol=1e-12)


@pytest.mark.parametrize(("up", "front"), [("w", None), ("0,0,0", None), ("1,2", None), ("nan,0,1", None), ("z", "-z")])
def test_build_axes_rejects_invalid_directions(up, front):
    with pytest.raises(ShapewrightError, match="--up"):
        build_axes(up, front)


def test_list_cell_permutations_rotates_a_grid_like_its_points():
    points = np.random.default_rng(0).uniform(-1, 1, (50, 3))
    grids = np.array([np.histogramdd(points @ axes.T, 4, [(-1, 1)] * 3)[0].ravel() for axes in ROTATIONS])
    original = np.histogramdd(points, 4, [(-1, 1)] * 3)[0].ravel()
    np.testing.assert_array_equal(original[list_cell_permutations(4)], grids)
    assert len(np.unique(grids, axis=0)) == 24
    np.testing.assert_allclose(np.linalg.det(ROTATIONS), 1)
