import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.orientation import build_axes
from shapewright.metrics.alignment import compute_descriptors, estimate_rotation
from tests.metrics.shapes import create_chairs

IDENTITY = np.eye(3)
Z_UP = build_axes("z", None)


def describe_meshes(meshes, axes=IDENTITY):
    return compute_descriptors([sample_surface(mesh, 512, seed) @ axes for seed, mesh in enumerate(meshes)])


def test_estimate_rotation_recovers_every_axis_aligned_rotation():
    chairs, references = create_chairs(12, seed=0), describe_meshes(create_chairs(12, seed=1))
    for expected in Rotation.create_group("O").as_matrix().round():
        estimate = estimate_rotation(describe_meshes(chairs, expected), references, [IDENTITY])
        np.testing.assert_array_equal(estimate.rotation, expected)


@pytest.mark.parametrize("category", ["chair", "table", "cabinet"])
def test_estimate_rotation_aligns_real_shapes_and_leaves_aligned_ones(load_real_meshes, category):
    meshes = load_real_meshes(category, 80)
    references = describe_meshes(meshes[::2])
    for expected in (IDENTITY, Z_UP):
        estimate = estimate_rotation(describe_meshes(meshes[1::2], expected), references, [IDENTITY])
        np.testing.assert_array_equal(estimate.rotation, expected)
        assert estimate.suggestion is None


def test_estimate_rotation_does_not_rotate_chairs_to_resemble_tables(load_real_meshes):
    chairs, tables = (describe_meshes(load_real_meshes(category, 80)) for category in ("chair", "table"))
    np.testing.assert_array_equal(estimate_rotation(chairs, tables, [IDENTITY]).rotation, IDENTITY)
