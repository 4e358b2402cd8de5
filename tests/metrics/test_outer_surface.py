import numpy as np
import pytest
import trimesh

from shapewright.metrics.outer_surface import sample_outer_surface

POINT_COUNT = 20_000


def create_boxes(*bounds):
    return trimesh.util.concatenate([trimesh.creation.box(bounds=corners) for corners in bounds])


def sample_points(mesh):
    points = sample_outer_surface(mesh, POINT_COUNT, (0,))
    assert points.shape == (POINT_COUNT, 3)
    return points


@pytest.mark.parametrize(
    "bounds",
    [
        [[(-1, -1, -1), (1, 1, 1)], [(-0.96, -0.96, -0.96), (0.96, 0.96, 0.96)]],
        [[(-1, -1, -1), (1, 1, 1)], [(-1, 0, -1), (1, 0.05, 1)]],
        [[(-1, -1, -1), (1, 0, 1)], [(-1, 0, -1), (1, 1, 1)]],
        [[(-1, -1, -1), (1, 0.1, 1)], [(-1, -0.1, -1), (1, 1, 1)]],
    ],
    ids=["inner wall", "shelf", "touching parts", "overlapping parts"],
)
def test_sample_outer_surface_excludes_the_inside_of_a_cube(bounds):
    depths = 1 - np.abs(sample_points(create_boxes(*bounds))).max(axis=1)
    assert depths.max() < 0.02 and np.mean(depths < 1e-6) > 0.98


def test_sample_outer_surface_includes_concave_corners_and_the_inside_of_an_open_container():
    container = trimesh.creation.revolve([(0, 0), (0.4, 0), (0.4, 1), (0.35, 1), (0.35, 0.1), (0, 0.1)], sections=64)
    points = sample_points(container)
    is_inside = (np.hypot(points[:, 0], points[:, 1]) < 0.351) & (points[:, 2] > 0.05)
    expected = (2 * np.pi * 0.35 * 0.9 + np.pi * 0.35**2) / container.area
    assert is_inside.mean() == pytest.approx(expected, abs=0.01)


def test_sample_outer_surface_counts_a_duplicated_face_once():
    sheet = trimesh.Trimesh([(0, 0, 0), (1, 0, 0), (0, 1, 0)], [(0, 1, 2)])
    reversed_sheet = trimesh.Trimesh(sheet.vertices, [(2, 1, 0)])
    points = sample_points(trimesh.util.concatenate([sheet, reversed_sheet, sheet.copy().apply_translation((2, 0, 0))]))
    assert np.mean(points[:, 0] < 1.5) == pytest.approx(0.5, abs=0.01)


def test_sample_outer_surface_returns_source_coordinates_and_keeps_the_mesh():
    mesh = create_boxes([(5e6, 0, 0), (5e6 + 1, 2, 3)])
    points = sample_points(mesh)
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], mesh.bounds, atol=1e-5, rtol=0)
    assert mesh.bounds.tolist() == [[5e6, 0, 0], [5e6 + 1, 2, 3]]
