import numpy as np
import pytest
from trimesh.creation import box, icosphere

from shapewright.geometry.intersections import find_intersecting_faces, resolve_intersections
from shapewright.geometry.surface import extract_surface

BASE_TRIANGLE = [(0, 0, 0), (4, 0, 0), (0, 4, 0)]


@pytest.mark.parametrize(
    ("extra_vertices", "second_face", "expected"),
    [
        pytest.param([(1, 1, -1), (1, 1, 1), (5, 5, 1)], (3, 4, 5), True, id="piercing"),
        pytest.param([(3, 3, -1), (3, 3, 1), (5, 5, 1)], (3, 4, 5), False, id="beside"),
        pytest.param([(1, 1, 0), (5, 1, 0), (1, 5, 0)], (3, 4, 5), True, id="coplanar-overlapping"),
        pytest.param([(3, 3, 0), (5, 1, 0), (1, 5, 0)], (3, 4, 5), False, id="coplanar-apart"),
        pytest.param([(1, 1, 1e-7), (5, 1, 1), (1, 5, 1)], (3, 4, 5), True, id="within-float32-rounding"),
        pytest.param([(1, 1, 1e-4), (5, 1, 1), (1, 5, 1)], (3, 4, 5), False, id="narrow-gap"),
        pytest.param([(1, 1, -1), (1, 1, 1)], (3, 0, 4), True, id="vertex-piercing"),
        pytest.param([(9, 1, 0), (1, 9, 0)], (3, 4, 0), True, id="vertex-folded"),
        pytest.param([(9, -1, 0), (1, -9, 0)], (0, 3, 4), False, id="vertex-coplanar"),
        pytest.param([(1, 1, 0)], (2, 1, 3), True, id="edge-folded"),
        pytest.param([(2, 2, 0)], (1, 3, 2), True, id="edge-degenerate"),
        pytest.param([(1, 1, 0.01)], (3, 2, 1), False, id="edge-acute"),
        pytest.param([(4, 4, 0)], (2, 1, 3), False, id="edge-coplanar"),
    ],
)
def test_find_intersecting_faces_classifies_pair(extra_vertices, second_face, expected):
    vertices, faces = np.array(BASE_TRIANGLE + extra_vertices, float), np.array([(0, 1, 2), second_face])
    assert find_intersecting_faces(vertices, faces).tolist() == [expected] * 2


def test_find_intersecting_faces_finds_every_face_that_crosses_a_plane():
    sphere, slab = icosphere(3), box(bounds=[(-2, 0.3, -2), (2, 3, 2)])
    mesh, heights = sphere + slab, sphere.triangles[..., 1]
    face_mask = find_intersecting_faces(mesh.vertices, mesh.faces)[: len(sphere.faces)]
    assert np.array_equal(face_mask, (heights.min(axis=1) < 0.3) & (heights.max(axis=1) > 0.3))


@pytest.mark.parametrize("noise_scale", [0.1, 3.0])
def test_resolve_intersections_leaves_none_after_rounding_to_float32(noise_scale):
    generator = np.random.default_rng(0)
    vertices, faces = extract_surface(generator.normal(size=(8, 8, 8)).astype(np.float32), 1.0, 0.0)
    moved_vertices = vertices + generator.normal(scale=noise_scale, size=vertices.shape)
    assert not find_intersecting_faces(vertices, faces).any()
    assert find_intersecting_faces(moved_vertices, faces).any()
    resolved_vertices = resolve_intersections(vertices, moved_vertices, faces)
    assert not find_intersecting_faces((7.3 * resolved_vertices).astype(np.float32), faces).any()


def test_resolve_intersections_changes_only_vertices_near_an_intersection():
    sphere = icosphere(3)
    moved_vertices = 0.8 * sphere.vertices
    moved_vertices[0] *= -1.05  # through the opposite side
    resolved_vertices = resolve_intersections(sphere.vertices, moved_vertices, sphere.faces)
    assert 0 < (resolved_vertices != moved_vertices).any(axis=1).sum() < 20
    assert np.abs(resolved_vertices - moved_vertices).max() < 0.2
