import io
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.ndimage import gaussian_filter
from trimesh.creation import box, icosphere

from benchmarks.voxelize import compute_surface_distances, measure_round_trip_error, measure_round_trip_volumes
from shapewright.errors import MeshError
from shapewright.geometry.grid import Tsdf, index_to_grid_coordinates
from shapewright.geometry.voxelize import mesh_to_tsdf

X, Y, Z = index_to_grid_coordinates(np.indices((32, 32, 32)), 32) * 16  # in cells, from the center


def create_tsdf(values):
    cell_size = 2 / len(values)
    return Tsdf((np.clip(values, -2, 2) * cell_size).astype(np.float32), 2 * cell_size, cell_size)


def create_smooth_noise(seed):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=X.shape), 1.5)
    return 0.1 * noise / noise.std()


def create_chair(leg_width):
    """Return boxes that touch without overlapping, so the volume is exact."""
    legs = [[(x, 0, z), (x + leg_width, 42, z + leg_width)] for x in (0, 45 - leg_width) for z in (0, 45 - leg_width)]
    boards = [[(0, 42, 0), (45, 42 + leg_width, 45)], [(0, 42 + leg_width, 0), (45, 90, 0.7 * leg_width)]]
    return trimesh.util.concatenate([box(bounds=bounds) for bounds in legs + boards])


def test_to_mesh_returns_source_coordinates_with_or_without_offset():
    center = np.array([100, -20, 3])
    tsdf = mesh_to_tsdf(icosphere(4, 12.8).apply_translation(center), 32)  # a cell is 1 long
    assert np.allclose(np.linalg.norm(tsdf.to_mesh().vertices - center, axis=1), 12.8, atol=0.06)
    assert np.allclose(np.linalg.norm(tsdf.to_mesh(keep_offset=True).vertices - center, axis=1), 13.8, atol=0.06)


@pytest.mark.parametrize("leg_width", [2, 3.5, 5])
def test_round_trips_preserve_surface_and_volume(leg_width):
    source = create_chair(leg_width)
    assert measure_round_trip_error(source) < 0.1
    assert np.allclose(measure_round_trip_volumes(source), source.volume, rtol=0.05)


def test_compute_surface_distances_measures_to_faces():
    assert np.allclose(
        compute_surface_distances(box(), np.array([[0.1, 0.2, 0.5], [0.1, 0.8, 0], [1.5, 0, 0]])), [0, 0.3, 1]
    )


@pytest.mark.parametrize("keep_offset", [False, True])
@pytest.mark.parametrize("quantize", [np.asarray, np.round, np.sign], ids=["real", "with zeros", "binary"])
def test_to_mesh_of_noise_is_watertight_after_stl_round_trip(quantize, keep_offset):
    for seed in range(3):
        mesh = create_tsdf(quantize(np.random.default_rng(seed).normal(size=(16, 16, 16)))).to_mesh(keep_offset)
        reloaded = trimesh.load_mesh(io.BytesIO(mesh.export(file_type="stl")), "stl")
        assert reloaded.is_volume
        assert len(reloaded.vertices) == len(mesh.vertices)


def test_to_mesh_caps_full_grid_on_its_faces():
    mesh = create_tsdf(-np.ones((8, 8, 8))).to_mesh(keep_offset=True)
    assert mesh.is_volume
    assert np.allclose(mesh.bounds, [[-1] * 3, [1] * 3])


def test_to_mesh_keeps_single_cells_outward_facing_and_edge_connected():
    values = np.ones((8, 8, 8))
    values[2, 2, 2] = values[3, 3, 2] = values[4, 4, 3] = values[6, 6, 6] = -0.2
    components = create_tsdf(values).to_mesh().split()
    assert len(components) == 3
    assert all(component.volume > 0 for component in components)


@pytest.mark.parametrize("slope", [0.5, 1.5])
def test_inset_distance_is_independent_of_gradient_magnitude(slope):
    mesh = create_tsdf(slope * (np.sqrt(X**2 + Y**2 + Z**2) - 9 + create_smooth_noise(0))).to_mesh()
    radii = np.linalg.norm(mesh.vertices, axis=1) * 16
    assert radii.mean() == pytest.approx(8, abs=0.05)
    assert np.abs(radii - 8).max() < 0.5


@pytest.mark.parametrize("half_thickness", [0.75, 1.0])
def test_inset_preserves_thickness_of_noisy_sheet(half_thickness):
    tsdf = create_tsdf(
        np.maximum(np.abs(Y - 0.1 * X) - half_thickness, np.maximum(np.abs(X), np.abs(Z)) - 13)
        + 0.5 * create_smooth_noise(1)
    )
    dilated, mesh = tsdf.to_mesh(keep_offset=True).vertices * 16, tsdf.to_mesh().vertices * 16
    is_central = np.abs(dilated[:, [0, 2]]).max(axis=1) < 10
    outward = ((mesh[:, 1] - 0.1 * mesh[:, 0]) * np.sign(dilated[:, 1] - 0.1 * dilated[:, 0]))[is_central]
    assert outward.min() > 0
    assert outward.mean() == pytest.approx(0.15, abs=0.05)


def test_inset_preserves_thickness_of_noisy_rod():
    mesh = create_tsdf(np.maximum(np.hypot(X - 0.1, Z) - 1, np.abs(Y) - 13) + 0.5 * create_smooth_noise(2)).to_mesh()
    vertices = mesh.vertices[np.abs(mesh.vertices[:, 1]) < 0.6] * 16
    radii = np.hypot(vertices[:, 0] - 0.1, vertices[:, 2])
    assert mesh.is_volume
    assert 0.15 < radii.min() < radii.max() < 0.6


def test_to_mesh_rejects_empty_or_non_finite_grid():
    empty = create_tsdf(np.zeros((8, 8, 8)))
    with pytest.raises(MeshError, match="empty"):
        empty.to_mesh()
    with pytest.raises(MeshError, match="NaN"):
        replace(empty, values=empty.values + np.nan).to_mesh()
