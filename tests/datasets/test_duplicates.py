import numpy as np
import trimesh
from scipy.sparse.csgraph import connected_components

from shapewright.datasets import duplicates
from shapewright.datasets.duplicates import TOLERANCE, NearDuplicateGraph, compute_signature, match_candidates
from shapewright.geometry.grid import Frame
from shapewright.geometry.orientation import AXES, build_axes
from tests.datasets.factories import create_bracket


def compute_mesh_signature(mesh):
    return compute_signature(Frame.fit(mesh.vertices).to_grid(mesh.vertices), mesh.faces)


def create_graph(signatures):
    return NearDuplicateGraph([str(row) for row in range(len(signatures))], np.stack(signatures).astype(np.uint8))


def list_group_rows(graph):
    return sorted(sorted(map(int, group)) for group in graph.list_groups(graph.ids))


def test_list_groups_joins_remeshed_and_mirrored_copies_but_not_an_added_part():
    original = create_bracket(3)
    jittered = original.subdivide()
    jittered.vertices += np.random.default_rng(0).normal(0, 0.01, jittered.vertices.shape)
    extended = original + trimesh.creation.box((0.5, 0.5, 0.5)).apply_translation((2, 6, 0.5))
    meshes = original, jittered, original.copy().apply_scale([-1, 1, 1]), extended
    assert list_group_rows(create_graph([*map(compute_mesh_signature, meshes)])) == [[0, 1, 2], [3]]


def test_find_adjacent_matches_every_axis_convention():
    mesh = create_bracket(3) + trimesh.creation.box(bounds=[(0, 9, 1), (1, 10, 3)])  # has no symmetry
    all_axes = [build_axes(up, front) for up in AXES for front in AXES if up[1] != front[1]]
    meshes = [trimesh.Trimesh(sign * mesh.vertices @ axes, mesh.faces) for axes in all_axes for sign in (1, -1)]
    graph = create_graph([*map(compute_mesh_signature, meshes)])
    assert graph.find_adjacent(["0"], graph.ids[1:]) == {str(row): "0" for row in range(1, 48)}


def test_near_duplicate_graph_matches_brute_force():
    rng = np.random.default_rng(0)
    bases = rng.integers(30, 100, (5, 16, 16, 16))[rng.integers(5, size=80)]
    signatures = bases + rng.integers(0, 150, (80, 1, 1, 1)) + rng.integers(0, 3, (80, 16, 16, 16))
    is_near = np.stack([np.abs(signatures - signature).max((1, 2, 3)) <= TOLERANCE for signature in signatures])
    component_count, labels = connected_components(is_near)
    graph = create_graph(signatures)
    assert 5 < component_count < 80
    assert list_group_rows(graph) == sorted(np.flatnonzero(labels == label).tolist() for label in set(labels))
    adjacent = graph.find_adjacent(graph.ids[:10], graph.ids[10:])
    assert sorted(map(int, adjacent)) == [row for row in range(10, 80) if is_near[row, :10].any()]
    assert all(is_near[int(first), int(second)] for first, second in (adjacent | graph.neighbors).items())


def test_near_duplicate_graph_does_linear_work_for_one_large_group(monkeypatch):
    candidate_counts = []

    def count_candidates(*arguments):
        candidate_counts.append(len(arguments[-1]))
        return match_candidates(*arguments)

    monkeypatch.setattr(duplicates, "match_candidates", count_candidates)
    noise = np.random.default_rng(0).integers(-2, 3, (1000, 16, 16, 16))
    graph = create_graph((compute_mesh_signature(create_bracket(3)) + noise).clip(0, 255))
    assert len(graph.neighbors) == 1000
    assert sum(candidate_counts) == 999
