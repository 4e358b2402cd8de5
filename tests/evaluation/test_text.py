import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from shapewright.config.evaluation import EvaluateSettings, SampleSettings
from shapewright.errors import ShapewrightError
from shapewright.evaluation import set_similarity
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.surfaces import SurfaceReader
from shapewright.evaluation.text import evaluate_text_samples
from shapewright.evaluation.text_metrics import ShapeEvaluator
from shapewright.evaluation.text_prompts import create_sample_table
from shapewright.evaluation.views import ViewEncoder
from shapewright.geometry.grid import Tsdf
from shapewright.metrics.settings import SetSettings
from shapewright.reporting.result_tables import create_autoencoder_table, create_text_tables
from shapewright.runtime.progress import ignore_progress
from tests.evaluation.synthetic_shapes import create_shape, create_store, extract_score_values

HELD_OUT = pd.DataFrame({"caption": list("abc"), "reference": range(3), "id": list("ABC"), "category": "box"})
SAMPLE_SETTINGS = SampleSettings(repeated_prompts=2, seed=5, seed_count=2)
SETTINGS = EvaluateSettings(clip_shapes=2, sets=SetSettings(distances=["cd"], points=32, draws=1))
BOXES = [create_shape([(start, start + 6), (-3, 3), (-3, 3)]) for start in (-21, -3, 15)]  # disjoint at 32³


class StubClip:
    settings, device, feature_width = SETTINGS.clip, torch.device("cpu"), 1
    image_count = 0

    def compute_text_features(self, texts):
        return np.ones((len(texts), 1), np.float32)

    def compute_image_features(self, images):
        self.image_count += len(images)
        return self.compute_text_features(images)


def test_create_sample_table_cycles_repeated_prompts_through_the_seeds():
    table = create_sample_table(HELD_OUT, ["gallery"], SAMPLE_SETTINGS)
    sample_counts = table.groupby(["seed", "caption"])["draw"].nunique().to_dict()
    expected = {(5, "a"): 10, (5, "b"): 1, (5, "c"): 1, (5, "gallery"): 4, (6, "a"): 1, (6, "b"): 10, (6, "c"): 1}
    assert sample_counts == expected
    assert len(table) == sum(expected.values())


def test_alternating_samples_has_each_reference_once_with_or_without_seeds():
    table = create_sample_table(HELD_OUT, ["gallery"], SAMPLE_SETTINGS)
    samples = StoredSamples(SimpleNamespace(table=table), SimpleNamespace(table=HELD_OUT)).alternating_samples
    assert samples[["reference", "seed"]].to_numpy().tolist() == [[0, 5], [1, 6], [2, 5]]
    store = SimpleNamespace(table=HELD_OUT)
    assert list(StoredSamples(store, store).alternating_samples.index) == [0, 1, 2]


def test_sample_sets_rejects_seeds_with_different_references(tmp_path):
    store = create_store(tmp_path / "samples.zarr", BOXES, HELD_OUT.assign(seed=[0, 0, 1]))
    with pytest.raises(ShapewrightError, match=r"samples\.zarr: every seed must have samples of the same references"):
        _ = StoredSamples(store, store).sample_sets


def test_evaluate_text_samples_averages_over_seeds_and_caches_meshing_and_views(tmp_path, monkeypatch):
    real_table = pd.concat([HELD_OUT.assign(split=split) for split in ("val", "train")], ignore_index=True)
    real_store = create_store(tmp_path / "real.zarr", BOXES * 2, real_table)
    table = create_sample_table(HELD_OUT, [], SAMPLE_SETTINGS)
    # The first seed reproduces the references. The second ignores the prompt, and fails for the last one.
    shapes = [
        BOXES[row.reference] if row.seed == 5 else create_shape() if row.reference == 2 else BOXES[0]
        for row in table.itertuples()
    ]
    samples, clip = StoredSamples(create_store(tmp_path / "samples.zarr", shapes, table), real_store), StubClip()
    surface_reader = SurfaceReader(64, SETTINGS.sets, tmp_path, ignore_progress)
    evaluator = ShapeEvaluator(surface_reader, ViewEncoder(clip, 64, tmp_path, ignore_progress), SETTINGS)
    line_clouds = [np.linspace(0, (1, 0, index), 32) for index in range(3)]
    monkeypatch.setattr(set_similarity, "read_source_points", lambda *_: line_clouds)

    def evaluate_samples():
        return evaluate_text_samples(samples, real_store.select_shapes("train"), evaluator, SAMPLE_SETTINGS, None)

    evaluation = evaluate_samples()
    expected = {"iou": 4 / 6, "shuffled_iou": 1 / 12, "tmd": 1, "shuffled_tmd": 1 / 2, "intact": 500 / 6}
    assert extract_score_values(evaluation.sample_scores, expected) == pytest.approx(expected)
    expected = {"shuffled_iou": 0, "clip_s": 100, "intact": 100}
    assert extract_score_values(evaluation.real_scores, expected) == expected
    assert evaluation.sample_scores["source_training_nna_cd"].value == 100
    assert evaluation.sample_scores["training_nna_cd"].value == 0
    assert clip.image_count == 2 * 5 + 2  # two boxes for CLIP-S, and the third only for the kernel distance

    record = json.loads(json.dumps(evaluation.as_dict("text")))
    tables = {table.name for table in (*create_text_tables(record), *create_autoencoder_table(record))}
    assert tables == {"text", "soundness", "kid", "sets", "sets-by-category", "sets-source"}

    monkeypatch.delattr(Tsdf, "to_mesh")
    assert evaluate_samples().sample_scores == evaluation.sample_scores
