from collections import Counter

import numpy as np
import pytest

from shapewright.config.data import SplitSettings
from shapewright.datasets.duplicates import TOLERANCE, NearDuplicateGraph
from shapewright.datasets.splits import SplitLock, assign_splits, read_split_lock, write_split_lock
from shapewright.errors import ShapewrightError

SETTINGS = SplitSettings(val=0.3, test=0.3)
SIGNATURE_PATTERNS = np.random.default_rng(0).integers(0, 50, (4, 16, 16, 16), dtype=np.uint8)


def create_unrelated_graph(ids):
    return NearDuplicateGraph(ids, np.random.default_rng(0).integers(0, 256, (len(ids), 16, 16, 16), dtype=np.uint8))


def create_line_graph(positions, lines=0):
    """Shapes are near-duplicates if they are on the same line and their positions differ by at most TOLERANCE."""
    signatures = SIGNATURE_PATTERNS[lines] + np.array(positions, np.uint8)[:, None, None, None]
    return NearDuplicateGraph([str(index) for index in range(len(positions))], signatures)


def test_assign_splits_matches_the_configured_fractions():
    graph = create_unrelated_graph([f"shape{index}" for index in range(1000)])
    splits, _ = assign_splits(graph, {}, {}, SplitSettings())
    assert Counter(splits.values()) == pytest.approx({"train": 800, "val": 100, "test": 100}, abs=25)


def test_assign_splits_fills_train_and_val_from_two_shapes():
    splits, _ = assign_splits(create_unrelated_graph(["a", "b"]), {}, {}, SplitSettings())
    assert set(splits.values()) == {"train", "val"}


@pytest.mark.parametrize("seed", range(10))
def test_assign_splits_moves_no_shape_and_separates_no_near_duplicates_as_the_dataset_grows(seed):
    rng, previous_splits = np.random.default_rng(seed), {}
    positions, lines = rng.integers(0, 200, 60), rng.integers(0, 4, 60)
    for count in (5, 15, 30, 60):
        is_near = (np.abs(positions[:, None] - positions) <= TOLERANCE) & (lines[:, None] == lines)
        neighbors = {str(a): [str(b) for b in range(count) if a != b and is_near[a, b]] for a in range(count)}
        graph = create_line_graph(positions[:count], lines[:count])
        splits, excluded = assign_splits(graph, {}, previous_splits, SETTINGS)
        assert previous_splits.items() <= splits.items()
        assert all(splits.get(other, split) == split for shape, split in splits.items() for other in neighbors[shape])
        assert excluded.keys() == neighbors.keys() - splits.keys()
        assert all(len({splits[other] for other in neighbors[shape] if other in splits}) > 1 for shape in excluded)
        previous_splits = splits


def test_assign_splits_overrides_a_preferred_split_that_would_separate_near_duplicates():
    splits, _ = assign_splits(create_line_graph([0, 10, 100]), {"0": "val"}, {"1": "train", "2": "test"}, SETTINGS)
    assert splits == {"0": "val", "1": "val", "2": "test"}


def test_read_split_lock_ignores_a_lock_with_other_settings(tmp_path):
    lock = SplitLock({"0f": "val", "1e": "test"}, {"0f": "val"})
    write_split_lock(tmp_path / "splits.lock", SETTINGS, lock)
    assert read_split_lock(tmp_path / "splits.lock", SETTINGS) == lock
    assert read_split_lock(tmp_path / "splits.lock", SplitSettings()) == SplitLock()


def test_read_split_lock_rejects_a_corrupt_lock(tmp_path):
    (tmp_path / "splits.lock").write_text("<<<<<<< HEAD")
    with pytest.raises(ShapewrightError, match="Restore it from git"):
        read_split_lock(tmp_path / "splits.lock", SETTINGS)
