import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from shapewright.errors import MeshError
from shapewright.geometry.clouds import (
    estimate_aligned_axes,
    resample_points,
    sample_surface,
)

POINTS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)


def test_sample_surface_is_proportional_to_face_area():
    points = sample_surface(trimesh.creation.box((1, 2, 4)), 28_000, seed=0)
    is_on_face = np.isclose(np.abs(points), (0.5, 1, 2), rtol=1e-7, atol=0)
    assert points.dtype == np.float32
    assert is_on_face.any(axis=1).all() and (np.abs(points) <= (0.5, 1, 2)).all()
    assert is_on_face.sum(axis=0) == pytest.approx([16_000, 8_000, 4_000], rel=0.04)


def test_sample_surface_is_uniform_within_a_triangle():
    points = sample_surface(trimesh.Trimesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]]), 20_000, seed=0)
    corners = [points[:, 0] > 0.5, points[:, 1] > 0.5, points.sum(axis=1) < 0.5]
    assert np.mean(corners, axis=1) == pytest.approx(0.25, abs=0.01)


def test_sample_surface_is_determined_by_the_seed():
    first, repeated, other = (sample_surface(trimesh.creation.box(), 50, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


@pytest.mark.parametrize("mesh", [trimesh.Trimesh(), trimesh.Trimesh([[0, 0, 0], [1, 0, 0], [2, 0, 0]], [[0, 1, 2]])])
def test_sample_surface_rejects_zero_area(mesh):
    with pytest.raises(MeshError, match="no surface"):
        sample_surface(mesh, 10, seed=0)


def test_resample_points_minimizes_repetition():
    assert len(np.unique(resample_points(POINTS, 30, seed=0), axis=0)) == 30
    assert set(np.unique(resample_points(POINTS, 100, seed=0), axis=0, return_counts=True)[1]) == {2, 3}


def test_estimate_aligned_axes_corrects_only_tilted_planar_scans():
    aligned = sample_surface(trimesh.creation.box((1, 2, 1.5)), 4000, 0)
    tilt = Rotation.from_euler("yx", (25, 30), degrees=True).as_matrix()
    np.testing.assert_allclose(estimate_aligned_axes(aligned @ tilt, np.eye(3)), tilt, atol=0.03)
    for points in (aligned, sample_surface(trimesh.creation.icosphere(), 4000, 0)):
        assert np.array_equal(estimate_aligned_axes(points, np.eye(3)), np.eye(3))
