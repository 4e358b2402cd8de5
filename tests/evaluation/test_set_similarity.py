from dataclasses import replace

import numpy as np
import pandas as pd

from shapewright.config.evaluation import EvaluateSettings
from shapewright.evaluation.set_similarity import SetEvaluator, select_matching_shapes
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.views import ViewEncoder
from shapewright.runtime.progress import ignore_progress
from tests.evaluation.synthetic_shapes import create_chair, create_occupancy, create_store


def test_select_matching_shapes_uses_another_category_only_if_none_is_left():
    training_shapes = pd.DataFrame({"category": ["chair"] * 5 + ["bed"]}, index=range(10, 16))
    selected = select_matching_shapes(training_shapes, pd.Series(["bed", "chair", "bed", "lamp"]), 0)
    assert list(selected["category"]) == ["bed", "chair", "chair", "chair"]
    assert selected.index.is_unique


def test_score_views_separates_chairs_with_broken_legs_from_training_chairs(clip, tmp_path):
    chairs = [create_chair(half_width, height) for half_width in (11, 12, 13, 14) for height in (22, 24)]
    table = pd.DataFrame({"split": ["train", "val", "val", "train"] * 2, "category": "chair"})
    real_store = create_store(tmp_path / "real.zarr", chairs, table)
    gap_mask = create_occupancy(((-32, 32), (-18, -6), (-32, 32)))
    broken_chairs = [replace(chair, values=np.where(gap_mask, chair.truncation, chair.values)) for chair in chairs[::2]]
    sample_table = real_store.select_shapes("val").reset_index(names="reference")
    samples = StoredSamples(create_store(tmp_path / "samples.zarr", broken_chairs, sample_table), real_store)
    evaluator = SetEvaluator(None, ViewEncoder(clip, 64, tmp_path, ignore_progress), EvaluateSettings(), None)
    scores, protocol = evaluator.score_views(samples, real_store.select_shapes("train"))
    assert scores["kid"].low > 2 * abs(scores["training_kid"].high)
    assert protocol["shapes"] == 4
