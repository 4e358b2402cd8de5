import subprocess
import sys

import numpy as np
import pytest
import trimesh
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from shapewright.errors import MeshError
from shapewright.geometry.grid import Frame, Tsdf, grid_to_index_coordinates, index_to_grid_coordinates
from shapewright.geometry.settings import GridSettings


def test_frame_fit_centers_and_scales_the_bounding_box():
    points = np.array([[10.0, 0, 5], [14, 1, 7], [10.5, 0.1, 5]])
    frame = Frame.fit(points)
    assert np.allclose(frame.to_grid(points)[:2], [[-0.8, -0.2, -0.4], [0.8, 0.2, 0.4]])
    assert np.allclose(frame.to_source(frame.to_grid(points)), points)


@pytest.mark.parametrize(
    ("points", "reason"),
    [([], "no points"), ([[1, 2, 3]] * 2, "no extent"), ([[0, 0, 0], [1, np.nan, 0]], "NaN")],
)
def test_frame_fit_rejects_degenerate_points(points, reason):
    with pytest.raises(MeshError, match=reason):
        Frame.fit(points)


def test_index_coordinates_are_cell_centers():
    assert index_to_grid_coordinates(np.arange(4), 4).tolist() == [-0.75, -0.25, 0.25, 0.75]
    assert grid_to_index_coordinates(np.array([-1, 1]), 4).tolist() == [-0.5, 3.5]


def test_tsdf_pieces_uses_6_connectivity():
    values = np.ones((8, 8, 8), dtype=np.float32)
    assert Tsdf(values, 1, 0).is_empty
    values[2, 2, 2] = values[3, 3, 2] = -1
    assert Tsdf(values, 1, 0).pieces == 2
    values[2, 3, 2] = -1
    assert Tsdf(values, 1, 0).pieces == 1


def test_tsdf_rejects_non_cubic_values():
    with pytest.raises(ValueError, match="shape"):
        Tsdf(np.ones((1, 8, 8, 8), dtype=np.float32), 1, 0)


@pytest.mark.parametrize("overrides", [{"offset": 0.5}, {"offset": 100}, {"truncation": 0.9}, {"engine": "igl"}])
def test_grid_settings_rejects_invalid_value_by_name(overrides):
    with pytest.raises(ValidationError, match=next(iter(overrides))):
        GridSettings(**overrides)


@pytest.mark.parametrize(("module", "slow_modules"), [("settings", {"numpy", "numba"}), ("grid", {"numba", "trimesh"})])
def test_module_avoids_slow_imports(module, slow_modules):
    script = f"import sys, shapewright.geometry.{module}; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not slow_modules & set(imported.split())


def test_frame_fit_with_axes_fits_rotated_box_and_is_invertible():
    axes = Rotation.random(rng=0).as_matrix()
    points = trimesh.creation.box((1, 4, 2)).vertices @ axes + (5e6, -3, 8)
    frame = Frame.fit(points, axes)
    np.testing.assert_allclose(frame.to_grid(points).max(0), (0.2, 0.8, 0.4), atol=1e-6)
    np.testing.assert_allclose(frame.to_source(frame.to_grid(points)), points, rtol=0, atol=1e-6)
