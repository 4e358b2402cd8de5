import numpy as np
import pytest
import trimesh
from scipy import stats

from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.voxelize import mesh_to_tsdf
from shapewright.metrics import chamfer_matrix
from shapewright.metrics.chamfer import compute_point_spacings, partition_clouds
from shapewright.metrics.copies import ShapeIndex, estimate_copy_percentage, find_copies
from shapewright.metrics.preprocessing import preprocess_real_clouds
from shapewright.metrics.settings import SetSettings

SETTINGS = SetSettings()


def sample_clouds(meshes, seed, point_count=SETTINGS.points):
    return [sample_surface(mesh, point_count, (seed, k)) for k, mesh in enumerate(meshes)]


@pytest.fixture(scope="module")
def chairs(load_real_meshes):
    """Three disjoint sets of real chairs: training, held-out and novel."""
    meshes = load_real_meshes("chair", 440)
    return meshes[:300], meshes[300:380], meshes[380:]


def test_find_copies_flags_resampled_training_shapes_but_not_novel_shapes(chairs):
    training, held_out, novel = chairs
    samples = sample_clouds(training[:60] + novel, 0)
    copies = find_copies(samples, sample_clouds(held_out, 1), sample_clouds(training, 2), SETTINGS)
    assert copies.flagged[:60].all() and copies.nearest[:60].tolist() == list(range(60))
    assert copies.flagged[60:].mean() < 0.15
    assert copies.share.value == pytest.approx(100 * copies.flagged.mean())


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize(("normalization", "offset"), [("grid", 0), ("none", 5)])
def test_find_copies_flags_mirror_images(axis, normalization, offset):
    rng = np.random.default_rng(0)
    boxes = [trimesh.creation.box(bounds=np.sort(rng.uniform(-1, 1, (2, 3)), axis=0)) for _ in range(4 * 40)]
    meshes = [trimesh.util.concatenate(boxes[start : start + 4]) for start in range(0, len(boxes), 4)]
    for mesh in meshes:
        mesh.apply_translation(-mesh.bounds.mean(axis=0))
    signs = 1 - 2 * np.eye(3)[axis]
    samples = [cloud * signs + offset for cloud in sample_clouds(meshes[:20], 0, 512)]
    training, held_out = (
        [cloud + offset for cloud in sample_clouds(part, 1, 512)] for part in (meshes[:20], meshes[20:])
    )
    copies = find_copies(samples, held_out, training, SetSettings(points=512, normalise=normalization))
    assert copies.share.value == 100 and copies.nearest.tolist() == list(range(20))


def test_find_copies_flags_noisy_reconstructions_of_training_shapes(chairs):
    training, held_out = ([mesh_to_tsdf(mesh, 64) for mesh in meshes[:40]] for meshes in chairs[:2])
    rng = np.random.default_rng(0)
    reconstructions = [tsdf.to_mesh() for tsdf in training[:12]]
    for mesh, tsdf in zip(reconstructions, training, strict=False):
        mesh.vertices += 0.3 * tsdf.cell_size / tsdf.frame.scale * np.sin(mesh.vertices @ rng.normal(0, 10, (3, 3)))
    real_clouds = [
        sample_clouds([tsdf.to_mesh() for tsdf in grids], seed) for seed, grids in enumerate((held_out, training))
    ]
    copies = find_copies(sample_clouds(reconstructions, 2), *real_clouds, SETTINGS)
    assert copies.share.value == 100 and copies.nearest.tolist() == list(range(12))


def test_find_nearest_matches_exhaustive_search(chairs):
    shapes, queries = (
        preprocess_real_clouds(sample_clouds(meshes, 0), SETTINGS, "real") for meshes in (chairs[0], chairs[1][:10])
    )
    query_spacings, shape_spacings = (compute_point_spacings(partition_clouds(clouds)) for clouds in (queries, shapes))
    chamfer = np.min([chamfer_matrix(queries * signs, shapes) for signs in [1, *(1 - 2 * np.eye(3))]], axis=0)
    excess = chamfer - query_spacings[:, None] - shape_spacings
    indices, distances = ShapeIndex(shapes, shortlist_size=32).find_nearest(queries)
    assert indices.tolist() == excess.argmin(axis=1).tolist()
    np.testing.assert_allclose(distances, excess.min(axis=1), atol=1e-7)


def test_find_copies_flags_a_large_copy_with_a_higher_chamfer_distance_than_novel_shapes():
    def create_rods(widths):
        return [trimesh.creation.box((1, width, width)) for width in widths]

    cube = trimesh.creation.box()
    training = sample_clouds([*create_rods([0.02, 0.1]), cube], 0)
    held_out = sample_clouds(create_rods([0.05, 0.06, 0.07]), 1)
    samples = [*sample_clouds([cube, *create_rods([0.2])], 2), None]
    clouds = preprocess_real_clouds([samples[0], *held_out, *training], SETTINGS, "real")
    assert chamfer_matrix(clouds[:4], clouds[4:]).min(axis=1).argmax() == 0
    copies = find_copies(samples, held_out, training, SETTINGS)
    assert copies.flagged.tolist() == [True, False, True]
    assert copies.nearest.tolist() == [2, 1, -1]
    assert (copies.protocol["samples"], copies.protocol["failed"]) == (3, 1)


def test_find_copies_uses_dense_clouds_to_separate_similar_shapes():
    def sample_slabs(heights, seed):
        boxes = [trimesh.creation.box((1.6, height, 1.6)) for height in heights]
        return sample_clouds(boxes, seed, SETTINGS.dense_point_count)

    heights = 0.4 + 0.04 * np.arange(24)
    copies = find_copies(sample_slabs(heights, 0), sample_slabs(heights + 0.02, 1), sample_slabs(heights, 2), SETTINGS)
    assert copies.protocol["points"] == 4 * SETTINGS.points
    assert copies.share.value == 100


def test_estimate_copy_percentage_interval_covers_the_uncertainty_of_the_threshold():
    expected = 100 * stats.norm(-1).cdf(stats.norm.ppf(0.05))
    rng = np.random.default_rng(0)
    estimates = [estimate_copy_percentage(rng.normal(-1, 1, 100), rng.normal(0, 1, 100), seed) for seed in range(150)]
    assert 0.9 <= np.mean([estimate.low <= expected <= estimate.high for estimate in estimates]) <= 0.99


def test_estimate_copy_percentage_has_the_wilson_interval_if_nothing_is_flagged():
    estimate = estimate_copy_percentage(np.full(20, 2.0), np.linspace(0, 1, 50), seed=0)
    expected_high = 100 * stats.binomtest(0, 20).proportion_ci(method="wilson").high
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((0, 0, expected_high))
