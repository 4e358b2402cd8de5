import numpy as np
import pytest
import torch
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.networks.point_networks import splat_points
from shapewright.training.partial_shapes import (
    PoseJitter,
    sample_crop_mask,
    sample_grid_surface,
    sample_masked_points,
    sample_visibility_mask,
)
from tests.training.cases import CPU


@pytest.fixture(scope="module")
def sphere_samples():
    """Six copies of the points and the normals of a sphere of radius 0.8."""
    tsdf = mesh_to_tsdf(trimesh.creation.icosphere(4))
    surface_samples = sample_grid_surface(tsdf.values / tsdf.cell_size, 1.0, np.random.default_rng(0))
    return torch.from_numpy(surface_samples).float().expand(6, -1, -1).chunk(2, dim=-1)


def test_sample_grid_surface_removes_the_offset(sphere_samples):
    points, normals = sphere_samples
    assert (points.norm(dim=-1) - 0.8).abs().max() < 0.006
    assert (points * normals).sum(-1).min() > 0.78


def test_sample_visibility_mask_selects_one_hemisphere(sphere_samples):
    torch.manual_seed(0)
    points, normals = sphere_samples
    scans = sample_masked_points(points, sample_visibility_mask(points, normals), 500)
    view_directions = torch.nn.functional.normalize(scans.mean(1, keepdim=True), dim=-1)
    assert (scans * view_directions).sum(-1).min() > -0.06


def test_sample_crop_mask_selects_a_quarter_to_three_quarters(sphere_samples):
    torch.manual_seed(0)
    fractions = sample_crop_mask(sphere_samples[0]).float().mean(1)
    assert 0.18 < fractions.min() < fractions.max() < 0.82


def test_pose_jitter_transforms_tsdfs_and_points_consistently():
    torch.manual_seed(0)
    points = (0.1 * torch.randn(1, 50, 3) + torch.tensor([0.4, -0.3, 0.2])).expand(16, -1, -1)
    jitter = PoseJitter.sample_transforms(16, 0.6, True, CPU)
    coordinates = (torch.arange(32) + 0.5) / 16 - 1
    cell_centers = torch.cartesian_prod(coordinates, coordinates, coordinates)

    def compute_centroids(grids):
        return grids.flatten(1) @ cell_centers / grids.flatten(1).sum(1, keepdim=True)

    grids = splat_points(points, 32)
    actual = compute_centroids(jitter.transform_tsdfs(grids))
    expected, _ = jitter.transform_surface_samples(compute_centroids(grids)[:, None].repeat(1, 1, 2))
    torch.testing.assert_close(actual, expected[:, 0], atol=0.005, rtol=0)
    assert actual[:, 0].min() < 0 < actual[:, 0].max()
