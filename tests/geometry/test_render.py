import numpy as np
import pytest
import torch
import trimesh
from trimesh.creation import box, icosphere

from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.render import render
from shapewright.geometry.render_tensors import render_views
from shapewright.geometry.voxelize import mesh_to_tsdf


def compute_foreground_mask(image):
    return (image < 255).any(axis=-1)


def test_render_frames_mesh_on_white_at_any_position_and_scale():
    image = render(icosphere(3), 100)
    assert image.shape == (100, 100, 3)
    assert image.dtype == np.uint8
    assert not compute_foreground_mask(image)[[0, -1]].any()
    assert 0.7 < compute_foreground_mask(image).mean() < 0.8
    transformed = render(icosphere(3, 300).apply_translation([5000, 0, -20]), 100)
    assert np.abs(transformed.astype(int) - image).mean() < 0.1


@pytest.mark.parametrize(
    ("azimuth", "elevation", "up", "right"),
    [(0, 0, True, True), (180, 0, True, False), (90, 0, True, False), (-90, 0, True, True), (0, 90, False, True)],
)
def test_render_has_y_up_and_z_front(azimuth, elevation, up, right):
    """The large box is toward +X, +Y and +Z."""
    mesh = box().apply_translation([2, 2, 2]) + box([0.05] * 3)
    row, column = np.argwhere(compute_foreground_mask(render(mesh, 64, azimuth, elevation))).mean(axis=0)
    assert (row < 32, column > 32) == (up, right)


def test_render_ignores_face_order_and_winding():
    mesh = box() + icosphere(2, 0.6)
    shuffled = trimesh.Trimesh(mesh.vertices, mesh.faces[::-1, ::-1], process=False)
    assert np.abs(render(shuffled).astype(int) - render(mesh)).mean() < 0.05


def test_render_uses_the_same_scale_for_every_view():
    cross = box([0.05, 1, 0.05]) + box([2, 0.01, 0.01])
    heights = [compute_foreground_mask(render(cross, 128, azimuth, 0)).any(axis=1).sum() for azimuth in (0, 45, 90)]
    assert max(heights) - min(heights) <= 2


def test_render_smooths_shading_except_at_creases():
    def measure_max_gradient(mesh):
        return np.abs(np.diff(render(mesh)[150, 80:176, 0].astype(int))).max()

    assert measure_max_gradient(icosphere(2)) <= 3
    assert measure_max_gradient(box()) >= 15


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("voxelized", [False, True])
def test_render_views_matches_render(device, voxelized):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    mesh = box([1, 0.1, 1]) + box([0.1, 1, 0.1]).apply_translation([0.3, 0, 0.2]) + icosphere(2, 0.3)
    mesh, azimuths = mesh_to_tsdf(mesh, 32).to_mesh() if voxelized else mesh, (20, 92, 236)
    images = render_views(mesh, 96, azimuths, 20, torch.device(device))
    differences = np.abs(np.array(images, int) - [render(mesh, 96, azimuth, 20) for azimuth in azimuths])
    assert (differences > 1).mean() < 0.001


def test_render_rejects_empty_mesh_and_zero_size():
    with pytest.raises(MeshError, match="no faces"):
        render(trimesh.Trimesh())
    with pytest.raises(ShapewrightError, match="size"):
        render(box(), 0)
