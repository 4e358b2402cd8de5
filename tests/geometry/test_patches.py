from itertools import permutations

import numpy as np
import pytest
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.geometry.patches import compute_face_planes, extract_patches
from shapewright.geometry.plane_fitting import FacePlanes, fit_vertices
from shapewright.geometry.surface import InsetSurface, extract_inset_surface


def extract_shape_surface(mesh, resolution):
    shape = mesh_to_tsdf(mesh, resolution)
    return shape.values, extract_inset_surface(shape.values, shape.cell_size, 1)


@pytest.mark.parametrize("resolution", [64, 128])
def test_extract_patches_gives_the_same_features_for_a_rotated_and_mirrored_grid(resolution):
    rotation = trimesh.transformations.euler_matrix(0.3, 0.5, 0.2)
    values, surface = extract_shape_surface(trimesh.creation.box((1, 0.5, 0.2), rotation), resolution)
    axes = list(permutations(range(3)))[3]

    def transform_vertices(vertices):
        return np.ascontiguousarray(vertices[:, axes] * (-1, 1, 1) + (resolution - 1, 0, 0))

    transformed_surface = InsetSurface(*map(transform_vertices, surface[:2]), surface.faces[:, ::-1].copy())
    expected = extract_patches(values, surface)
    actual = extract_patches(values.transpose(axes)[::-1].copy(), transformed_surface)
    errors = np.abs(actual.features[actual.patch_indices] - expected.features[expected.patch_indices]).max(1)
    errors += np.abs(actual.face_features - expected.face_features).max(1)
    assert np.mean(errors < 1e-4) > 0.98  # a face on the boundary between two cells may change its patch
    vectors = np.random.default_rng(0).normal(size=(len(errors), 3))
    np.testing.assert_allclose(actual.to_grid_frame(actual.to_patch_frame(vectors)), vectors)


def test_fit_vertices_restores_the_corners_of_a_rounded_cube():
    _, surface = extract_shape_surface(trimesh.creation.box(), 20)
    vertices = surface.offset_vertices - 9.5  # 9 cells from the center, with edges of radius 1
    centers, _ = compute_face_planes(vertices, surface.faces)
    normals = np.eye(3)[np.abs(centers).argmax(1)] * np.sign(centers)
    planes = FacePlanes(normals, 9 - np.abs(centers).max(1), np.ones(len(centers)))
    fitted = fit_vertices(vertices, surface.faces, planes, 30)
    np.testing.assert_allclose(np.abs(fitted).max(1), 9, atol=0.1)
    assert np.abs(vertices).min(1).max() < 8.6 < 8.9 < np.abs(fitted).min(1).max()
