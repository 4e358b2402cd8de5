import numpy as np
import pytest
import trimesh

from shapewright.metrics.solid_voxels import compute_iou_matrix, compute_tmd, voxelize_solid


def create_slabs(*ranges):
    voxels = np.zeros((len(ranges), 32, 32, 32), bool)
    for grid, (start, stop) in zip(voxels, ranges, strict=True):
        grid[start:stop] = True
    return voxels


def test_voxelize_solid_fills_a_box_and_keeps_a_plate_between_cell_centers():
    expected = np.zeros((32,) * 3, bool)
    expected[12:20, 14:18, 16:21] = expected[12:20, 14:18, 8] = True
    box, plate = (
        trimesh.creation.box(bounds=np.array([(-3.2, -1.1, low), (3.2, 1.1, high)]) / 16)
        for low, high in ((0.9, 4.1), (-7.9, -7.8))
    )
    assert np.array_equal(voxelize_solid(box + plate), expected)


def test_voxelize_solid_marks_the_cells_of_dense_points_on_an_oblique_triangle():
    triangle = trimesh.Trimesh([(-0.31, -0.2, 0.03), (0.27, -0.1, 0.22), (0.02, 0.3, -0.24)], [(0, 1, 2)])
    expected = np.zeros((32,) * 3, bool)
    expected[tuple(((trimesh.sample.sample_surface(triangle, 100_000, seed=0)[0] + 1) * 16).astype(int).T)] = True
    voxels = voxelize_solid(triangle)
    assert voxels[expected].all()
    assert voxels.sum() < 1.05 * expected.sum()  # the points miss cells that the triangle barely intersects


def test_compute_iou_matrix_compares_all_pairs():
    ious = compute_iou_matrix(create_slabs((0, 8), (0, 0)), create_slabs((4, 12), (0, 8), (0, 0)))
    np.testing.assert_allclose(ious, [[1 / 3, 1, 0], [0, 0, 0]])


def test_compute_tmd_averages_all_pairs_and_does_not_count_an_empty_grid_as_diversity():
    assert compute_tmd(create_slabs((0, 8), (0, 8), (20, 28))) == pytest.approx(1 / 3)
    assert compute_tmd(create_slabs((0, 0), (0, 8))) == 1
