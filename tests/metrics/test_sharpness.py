import numpy as np
import pytest
import trimesh

from shapewright.geometry.surface_index import SurfaceIndex
from shapewright.metrics.sharpness import SharpnessReference

EXTENTS = 0.8, 0.3, 0.3


def create_box(degrees=0, extents=EXTENTS):
    return trimesh.creation.box(extents, trimesh.transformations.rotation_matrix(np.radians(degrees), (1, 0, 0)))


@pytest.fixture(scope="module")
def reference():
    """The hidden box has edges that no generator is expected to reproduce."""
    return SharpnessReference(create_box() + create_box(30, (0.6, 0.1, 0.1)))


def test_find_closest_returns_the_exact_point_and_its_normal():
    points, normals = SurfaceIndex(create_box(), 2000).find_closest(np.array([[0.1, 0.2, 0.02], [0.39, 0, 0]]))
    np.testing.assert_allclose(points, [[0.1, 0.15, 0.02], [0.4, 0, 0]], atol=1e-9)
    np.testing.assert_allclose(np.abs(normals), [[0, 1, 0], [1, 0, 0]], atol=1e-9)


def test_score_mesh_is_perfect_for_the_outer_surface_with_either_winding(reference):
    inverted_box = create_box()
    inverted_box.invert()
    normal_accuracy, edge_fscore = reference.score_mesh(inverted_box)
    assert normal_accuracy > 99.5
    assert edge_fscore > 0.93  # random samples leave gaps along an edge


@pytest.mark.parametrize(("degrees", "expected"), [(4, 95), (6, 100 * 0.18 / 1.14)])
def test_normal_accuracy_counts_the_area_within_five_degrees(reference, degrees, expected):
    assert reference.score_mesh(create_box(degrees)).normal_acc == pytest.approx(expected, abs=3)


def test_edge_fscore_is_zero_for_smooth_or_displaced_edges_and_undefined_for_a_smooth_source(reference):
    sphere = trimesh.creation.icosphere(radius=0.2)
    assert reference.score_mesh(sphere).edge_fscore == 0
    assert reference.score_mesh(create_box(extents=(0.9, 0.4, 0.4))).edge_fscore == 0
    assert SharpnessReference(sphere).score_mesh(sphere) == (100, None)
