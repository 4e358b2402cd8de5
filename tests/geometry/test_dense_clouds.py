import numpy as np
import pytest
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.errors import MeshError
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.dense_clouds import convert_cloud_to_discs
from shapewright.geometry.discs import compute_disc_distances, fit_discs
from shapewright.geometry.grid import compute_iou
from shapewright.geometry.settings import GridSettings

SEAT = trimesh.creation.box(bounds=[(0, 0, 0), (3, 1, 3)]) + trimesh.creation.box(bounds=[(0, 1, 0), (3, 4, 1)])
POINTS = sample_surface(SEAT, 6000, 0).astype(np.float64)


def test_fit_discs_finds_the_normal_of_a_plane_and_no_disc_on_a_line():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    plane = fit_discs(np.random.default_rng(1).random((200, 2)) @ basis[:2])
    np.testing.assert_allclose(np.abs(plane.normals @ basis[2]), 1, atol=1e-6)
    np.testing.assert_allclose(plane.radii, 0.6 * plane.spacings, rtol=1e-6)
    assert not fit_discs(np.arange(20)[:, None] * basis[0]).radii.any()


def test_compute_disc_distances_matches_the_closed_form():
    center, normal = np.array([5.3, 6.1, 9.7]), np.array([2.0, -1.0, 2.0]) / 3
    offsets = np.moveaxis(np.indices((12, 13, 21)), 0, -1) - center
    heights = offsets @ normal
    gaps = np.maximum(np.linalg.norm(offsets - heights[..., None] * normal, axis=-1) - 2.5, 0)
    distances = compute_disc_distances(center[None], normal[None], np.array([2.5]), (12, 13, 21), 3.0)
    np.testing.assert_allclose(distances, np.minimum(np.hypot(heights, gaps), 3), atol=1e-4)


@pytest.mark.parametrize("resolution", [32, 96])  # at 96, the flood fill leaks without the closing
def test_mesh_to_tsdf_of_a_cloud_matches_that_of_its_mesh(resolution):
    tsdf, expected = mesh_to_tsdf(POINTS, resolution), mesh_to_tsdf(SEAT, resolution)
    assert compute_iou(tsdf.occupancy, expected.occupancy) > 0.97
    assert np.abs(tsdf.values - expected.values).mean() < 0.05 * tsdf.cell_size
    assert np.abs(tsdf.values).max() == pytest.approx(tsdf.truncation)


def test_mesh_to_tsdf_reads_a_cloud_in_each_form(tmp_path):
    points, cloud = POINTS[:1500], trimesh.PointCloud(POINTS[:1500])
    np.save(tmp_path / "a.npy", points.T)
    np.savetxt(tmp_path / "a.xyz", points + 5e6, fmt="%.6f")
    cloud.export(tmp_path / "a.ply")
    expected = mesh_to_tsdf(points, 16, GridSettings(engine="mesh2sdf"))
    for source in (cloud, np.tile(points, (10, 1)), *tmp_path.iterdir()):
        np.testing.assert_allclose(mesh_to_tsdf(source, 16).values, expected.values, atol=1e-3)


def test_mesh_to_tsdf_rejects_a_sparse_cloud():
    with pytest.raises(MeshError, match="999 distinct points"):
        mesh_to_tsdf(np.tile(POINTS[:999], (2, 1)))
    with pytest.raises(MeshError, match=r"1,200 points are too sparse for 128³; use a resolution of at most \d\d,"):
        mesh_to_tsdf(POINTS[:1200], 128)


@pytest.mark.parametrize("spread", [0.05, 20], ids=["cluster", "isolated"])
def test_mesh_to_tsdf_removes_outliers_with_a_warning(spread):
    outliers = np.random.default_rng(0).normal(12, spread, (40, 3))
    with pytest.warns(UserWarning, match="removed 4. of 6040 points"):
        tsdf = mesh_to_tsdf(np.vstack([outliers, POINTS]), 32)
    assert compute_iou(tsdf.occupancy, mesh_to_tsdf(POINTS, 32).occupancy) > 0.999


def test_convert_cloud_to_discs_keeps_a_clean_cloud_and_thins_overlapping_scans():
    discs, message = convert_cloud_to_discs(POINTS)
    assert message is None and np.array_equal(discs.centers, POINTS)
    scans = np.random.default_rng(0).normal(POINTS, 1e-5, (12, *POINTS.shape)).reshape(-1, 3)
    assert np.median(convert_cloud_to_discs(scans)[0].spacings) == pytest.approx(np.median(discs.spacings), rel=0.15)
