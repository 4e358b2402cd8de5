import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from shapewright.errors import ShapewrightError
from shapewright.geometry.clouds import sample_surface
from shapewright.metrics.sets import (
    CloudSet,
    DistanceMatrices,
    estimate_coverage,
    estimate_mmd,
    estimate_nearest_neighbor_accuracy,
    score_sets,
)
from shapewright.metrics.settings import SetSettings

CHAMFER_SETTINGS = SetSettings(distances=["cd"], points=64)
EXTENTS = {"rod": (1, 0.1, 0.1), "slab": (1, 1, 0.1)}


def compute_matrices(references, samples, failed_count=0):
    """Return the Euclidean distance matrices of shapes that are represented by scalars or vectors."""
    references, samples = (np.reshape(shapes, (len(shapes), -1)) for shapes in (references, samples))
    return DistanceMatrices(
        cdist(references, references), cdist(references, samples), cdist(samples, samples), failed_count
    )


def compute_metric_values(matrices):
    return [metric(matrices).value for metric in (estimate_mmd, estimate_coverage, estimate_nearest_neighbor_accuracy)]


def create_cloud_set(seed, **category_counts):
    rng = np.random.default_rng(seed)
    categories = [category for category, count in category_counts.items() for _ in range(count)]
    clouds = [rng.random((64, 3)) * EXTENTS[category] * rng.uniform(0.8, 1.2, 3) for category in categories]
    return CloudSet(clouds, categories)


@pytest.fixture(scope="module")
def real_clouds(load_real_meshes):
    return {
        category: [sample_surface(mesh, 512, seed) for seed, mesh in enumerate(load_real_meshes(category, count))]
        for category, count in (("chair", 160), ("table", 80))
    }


def test_metrics_distinguish_samples_from_references_for_unequal_set_sizes():
    large, small = [0, 10, 21, 33], [1, 2.5]
    assert compute_metric_values(compute_matrices(large, small)) == pytest.approx([(1 + 7.5 + 18.5 + 30.5) / 4, 25, 50])
    assert compute_metric_values(compute_matrices(small, large)) == pytest.approx([(1 + 2.5) / 2, 100, 50])


def test_nearest_neighbor_accuracy_is_leave_one_out_accuracy_for_equal_set_sizes():
    shapes = np.random.default_rng(0).normal(size=(120, 4)) + np.repeat([0, 0.7], 60)[:, None]
    neighbors = (cdist(shapes, shapes) + np.diag([np.inf] * 120)).argmin(axis=0)
    expected = 100 * np.mean((neighbors < 60) == (np.arange(120) < 60))
    estimate = estimate_nearest_neighbor_accuracy(compute_matrices(shapes[:60], shapes[60:]))
    assert estimate.value == pytest.approx(expected)


def test_identical_sets_have_zero_mmd_full_coverage_and_zero_accuracy():
    assert compute_metric_values(compute_matrices([0, 1, 5], [0, 1, 5])) == [0, 100, 0]


def test_nearest_neighbor_accuracy_counts_failed_samples_as_correctly_classified():
    matrices = compute_matrices([0, 1, 5], [0, 1, 5], failed_count=3)
    assert estimate_nearest_neighbor_accuracy(matrices).value == pytest.approx((0 + 50) / 2)


@pytest.mark.parametrize(("m", "n"), [(80, 80), (150, 30), (30, 150)])
def test_nearest_neighbor_accuracy_interval_has_95_percent_coverage(m, n):
    rng = np.random.default_rng(0)
    estimates = [
        estimate_nearest_neighbor_accuracy(compute_matrices(rng.normal(size=(m, 5)), rng.normal(size=(n, 5))))
        for _ in range(400)
    ]
    assert np.mean([estimate.value for estimate in estimates]) == pytest.approx(50, abs=1)
    assert 0.92 <= np.mean([estimate.low <= 50 <= estimate.high for estimate in estimates]) <= 0.98


def test_score_sets_does_not_separate_two_halves_of_one_real_set(real_clouds):
    chairs = real_clouds["chair"]
    report = score_sets(CloudSet(chairs[::2]), CloudSet(chairs[1::2]), SetSettings(points=512, emd_points=96))
    for row in report.rows:
        assert row.nna.low < 50 < row.nna.high < row.nna.low + 22
        assert 40 < row.cov.value < 70


def test_score_sets_separates_chairs_from_tables(real_clouds):
    chairs, tables = CloudSet(real_clouds["chair"][:80]), CloudSet(real_clouds["table"])
    report = score_sets(chairs, tables, SetSettings(points=512, emd_points=96))
    assert report.row("cd").nna.value > 90 and report.row("emd").nna.value > 90


def test_score_sets_computes_mmd_and_coverage_over_references_with_published_scale():
    small, large = create_cloud_set(0, rod=3), create_cloud_set(1, rod=5, slab=4)
    squares = [[cdist(reference, sample, "sqeuclidean") for sample in small.clouds] for reference in large.clouds]
    chamfer = np.array([[d.min(axis=0).mean() + d.min(axis=1).mean() for d in row] for row in squares])
    settings = SetSettings(distances=["cd"], points=64, normalise="none")
    row, swapped_row = score_sets(small, large, settings).row("cd"), score_sets(large, small, settings).row("cd")
    assert (row.samples, row.references) == (3, 9)
    assert row.mmd.value == pytest.approx(1000 * chamfer.min(axis=1).mean(), rel=1e-5)
    assert row.cov.value == pytest.approx(100 * len(set(chamfer.argmin(axis=0))) / 9)
    assert row.mmd.value > 10 * swapped_row.mmd.value


def test_score_sets_category_row_is_independent_of_other_categories():
    generated, reference = create_cloud_set(0, rod=6, slab=5), create_cloud_set(1, rod=4, slab=7)
    generated.clouds[2] = generated.clouds[8] = None
    row = score_sets(generated, reference, CHAMFER_SETTINGS).row("cd", "slab")
    expected = score_sets(CloudSet(generated.clouds[6:]), CloudSet(reference.clouds[4:]), CHAMFER_SETTINGS).row("cd")
    assert vars(row) == vars(expected) | {"category": "slab"}


@pytest.mark.parametrize("invalid_cloud", [None, np.empty((0, 3)), np.zeros((64, 3)), np.full((64, 3), np.nan)])
def test_score_sets_penalizes_failed_samples(invalid_cloud):
    clouds, reference = create_cloud_set(0, rod=10).clouds, create_cloud_set(1, rod=20)
    baseline = score_sets(CloudSet(clouds), reference, CHAMFER_SETTINGS).row("cd")
    row = score_sets(CloudSet([invalid_cloud] * 10 + clouds), reference, CHAMFER_SETTINGS).row("cd")
    assert (row.samples, row.failed) == (20, 10)
    assert row.nna.value > baseline.nna.value and (row.mmd, row.cov) == (baseline.mmd, baseline.cov)


def test_score_sets_gives_worst_scores_in_strict_json_if_all_samples_failed():
    report = score_sets(CloudSet([None] * 4), create_cloud_set(0, rod=5), SetSettings(points=64))
    rows = json.loads(json.dumps(report.as_dict(), allow_nan=False))["scores"]
    assert [(row["mmd"]["value"], row["cov"]["value"], row["nna"]["value"]) for row in rows] == [(None, 0, 100)] * 2


def test_score_sets_averages_training_subsets_with_the_generated_category_counts():
    generated, reference = create_cloud_set(0, rod=6, slab=3), create_cloud_set(1, rod=5, slab=5)
    training = create_cloud_set(2, rod=30, slab=30)
    single, averaged = (
        score_sets(generated, reference, CHAMFER_SETTINGS.model_copy(update={"draws": count}), training=training)
        for count in (1, 3)
    )
    assert [averaged.row("cd", category, "training").samples for category in (None, "rod", "slab")] == [9, 6, 3]
    assert single.row("cd", source="training").mmd != averaged.row("cd", source="training").mmd
    assert single.row("cd") == averaged.row("cd")


def test_score_sets_training_row_equals_generated_row_for_identical_sets():
    shapes = create_cloud_set(0, rod=6)
    report = score_sets(CloudSet(shapes.clouds), create_cloud_set(1, rod=5), CHAMFER_SETTINGS, training=shapes)
    assert report.row("cd", source="training").mmd.value == pytest.approx(report.row("cd").mmd.value)


def test_score_sets_samples_all_training_categories_if_too_few_shapes_match():
    training = create_cloud_set(2, rod=1, slab=9)
    report = score_sets(create_cloud_set(0, rod=4), create_cloud_set(1, rod=4), CHAMFER_SETTINGS, training=training)
    assert report.row("cd", source="training").samples == 4


def test_score_sets_reuses_cached_matrices_of_real_shapes(tmp_path):
    reference, labels = create_cloud_set(1, rod=5), set()
    options = {"training": create_cloud_set(2, rod=20), "cache": tmp_path}
    first = score_sets(create_cloud_set(0, rod=4), reference, CHAMFER_SETTINGS, **options)
    second = score_sets(
        create_cloud_set(3, rod=4), reference, CHAMFER_SETTINGS, progress=lambda label, *_: labels.add(label), **options
    )
    assert labels == {"cd: references to generated", "cd: among generated"}
    assert first.row("cd", source="training") == second.row("cd", source="training")


def test_score_sets_normalizes_position_and_scale_and_records_the_protocol():
    generated, reference = create_cloud_set(0, rod=4), create_cloud_set(1, rod=4)
    transformed = CloudSet([cloud * 50 + 1e6 for cloud in generated.clouds])
    grid_mmd = score_sets(generated, reference, CHAMFER_SETTINGS).row("cd").mmd.value
    report = score_sets(transformed, reference, SetSettings(points=64, emd_points=16, normalise="cube", seed=3))
    assert report.row("cd").mmd.value == pytest.approx(grid_mmd * (2 / 1.6) ** 2, rel=1e-4)
    assert (report.protocol["normalise"], report.protocol["seed"]) == ("cube", 3)
    assert {name: entry["points"] for name, entry in report.protocol["distances"].items()} == {"cd": 64, "emd": 16}


def test_score_sets_rejects_invalid_or_too_few_references():
    generated = create_cloud_set(0, rod=3)
    with pytest.raises(ShapewrightError, match="Cloud 3 of the reference"):
        score_sets(generated, CloudSet([*create_cloud_set(1, rod=3).clouds, None]), CHAMFER_SETTINGS)
    with pytest.raises(ShapewrightError, match="at least 2 reference"):
        score_sets(generated, create_cloud_set(1, rod=1), CHAMFER_SETTINGS)
