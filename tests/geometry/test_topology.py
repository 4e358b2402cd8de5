import numpy as np
import pytest
from trimesh.creation import box, icosphere

from shapewright.geometry.topology import (
    compute_component_areas,
    compute_component_bounds,
    find_boundary_edges,
    label_components,
    weld_faces,
)


def create_soup(triangles):
    vertices = np.array(triangles).reshape(-1, 3)
    return vertices, weld_faces(vertices, np.arange(len(vertices)).reshape(-1, 3))


def test_find_boundary_edges_counts_duplicate_faces_once():
    triangles = icosphere(2).triangles
    assert len(find_boundary_edges(*create_soup(triangles))) == 0
    vertices, faces = create_soup([*triangles[1:], *triangles[1:, ::-1]])
    edges = find_boundary_edges(vertices, faces)
    assert len(edges) == 3
    np.testing.assert_array_equal(np.unique(vertices[edges.ravel()], axis=0), np.unique(triangles[0], axis=0))


def test_find_boundary_edges_finds_the_rim_of_a_square_whose_sides_have_different_diagonals():
    vertices = np.array([(0.0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    edges = find_boundary_edges(vertices, np.array([(0, 1, 2), (0, 2, 3), (1, 0, 3), (1, 3, 2)]))
    assert sorted(edges.tolist()) == [[0, 1], [0, 3], [1, 2], [2, 3]]


def test_components_of_a_soup_have_their_own_bounds_and_areas():
    boxes = box(bounds=[(-1, -1, -1), (0, 0, 0)]), box(bounds=[(0.5, 0.5, 0.5), (1, 1, 1)])
    vertices, faces = create_soup([mesh.triangles for mesh in boxes])
    labels = label_components(faces, len(vertices))
    assert labels.tolist() == [0] * 12 + [1] * 12
    np.testing.assert_allclose(compute_component_bounds(vertices, faces, labels), [mesh.bounds for mesh in boxes])
    assert compute_component_areas(vertices, faces, labels) == pytest.approx([6, 1.5])
