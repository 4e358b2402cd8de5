import numpy as np
import pytest

from shapewright.config.choices import Distance
from shapewright.metrics import chamfer_bounds, chamfer_matrix, minima
from shapewright.metrics.chamfer import partition_clouds
from shapewright.metrics.chamfer_bounds import compute_lower_bounds
from shapewright.metrics.minima import compute_pruned_matrix
from shapewright.metrics.sets import CloudSet, score_sets
from shapewright.metrics.settings import SetSettings

TRANSFORMS = {
    "identity": lambda clouds: clouds,
    "outliers": lambda clouds: np.concatenate([clouds[:1] * 1e4, clouds[1:2] + 50, clouds[2:]]),
    "duplicates": lambda clouds: clouds[np.arange(len(clouds)) % 7],
    "quantized": lambda clouds: np.round(clouds * 2),
    "flat": lambda clouds: clouds * np.float32([1, 0, 1]),
    "far from the origin": lambda clouds: clouds + 1e6,
    "underflow": lambda clouds: clouds * 1e-21,
    "overflow": lambda clouds: clouds * 1e19,
}


def create_clouds(seed, cloud_count=60, point_count=75):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-1, 1, (cloud_count, point_count, 3))
    return (points * rng.uniform(0.05, 1, (cloud_count, 1, 3)) + rng.normal(0, 0.3, (cloud_count, 1, 3))).astype("f4")


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_compute_lower_bounds_never_exceeds_the_chamfer_distance(transform, monkeypatch):
    monkeypatch.setattr(chamfer_bounds, "_CHUNK_SIZE", 25)
    first, second = transform(create_clouds(0)), transform(create_clouds(0, 55))[:, :70]
    bounds = compute_lower_bounds(partition_clouds(first), partition_clouds(second), thread_count=2)
    assert (bounds <= chamfer_matrix(first, second, device="cpu")).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("transform", [TRANSFORMS[name] for name in list(TRANSFORMS)[:6]], ids=list(TRANSFORMS)[:6])
def test_score_sets_gives_the_scores_of_full_matrices(transform, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    clouds = rng.permutation(transform(create_clouds(seed, 90)))
    samples = [None if rng.random() < 0.1 else cloud for cloud in clouds[:40]]
    generated = CloudSet(samples, rng.choice(["a", "b", "c"], 40).tolist())
    reference = CloudSet(clouds[40:], rng.choice(["a", "b", "d"], 50).tolist())
    settings = SetSettings(distances=["cd"], points=75, normalise="none")
    reports = []
    for min_pair_count in (0, np.inf):
        monkeypatch.setattr(minima, "MIN_PAIRS_PER_CLOUD", min_pair_count)
        reports.append(score_sets(generated, reference, settings, device="cpu"))
    assert reports[0] == reports[1]


@pytest.mark.parametrize("name", ["identity", "outliers"])
def test_compute_pruned_matrix_skips_most_pairs(name):
    first, second = TRANSFORMS[name](create_clouds(0, 100, 300)), create_clouds(1, 100, 300)
    matrix = compute_pruned_matrix(first, second, Distance.CD, [(np.arange(100), np.arange(100))], device="cpu")
    assert np.isfinite(matrix).mean() < 0.1


def test_compute_pruned_matrix_cache_is_keyed_by_submatrices_and_separate_from_full_matrices(tmp_path):
    def compute_matrix(indices, **options):
        return compute_pruned_matrix(clouds, None, Distance.CD, [(indices, indices)], device="cpu", **options)

    clouds, labels = create_clouds(0), []
    for indices in (np.arange(60), np.arange(0, 60, 9)):
        expected = compute_matrix(indices)
        assert np.array_equal(compute_matrix(indices, cache=tmp_path), expected)
        cached = compute_matrix(indices, cache=tmp_path, progress=lambda label, *_: labels.append(label))
        assert np.array_equal(cached, expected) and not labels
    assert np.isfinite(minima.distance_matrix(clouds, None, "cd", device="cpu", cache=tmp_path)).all()
