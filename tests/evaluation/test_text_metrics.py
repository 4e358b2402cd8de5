import numpy as np
import pandas as pd
import torch
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.config.evaluation import EvaluateSettings
from shapewright.config.networks import ClassifierSettings, ClassifierSpec
from shapewright.evaluation.text_metrics import ShapeEvaluator, compute_attribute_accuracy, estimate_shuffled_mean
from shapewright.evaluation.views import ViewEncoder
from shapewright.networks.classifier import Classifier
from shapewright.runtime.progress import ignore_progress
from tests.evaluation.synthetic_shapes import create_chair, create_shape, create_store, extract_score_values


def test_estimate_shuffled_mean_pairs_different_references_of_one_category():
    prompts = pd.DataFrame({"category": ["chair", "chair", "bed"], "reference": [0, 1, 2]})
    scores = np.array([[9, 1, 9], [3, 9, 9], [9, 9, 9]])
    assert estimate_shuffled_mean(scores, prompts).value == 2
    assert estimate_shuffled_mean(scores[1:, 1:], prompts[1:]) is None


def test_compute_attribute_accuracy_weights_attributes_equally():
    hits = pd.DataFrame({"sample": [*range(10), 0, 1], "attribute": ["arms"] * 10 + ["back"] * 2})
    accuracy = compute_attribute_accuracy(hits.assign(hit=[True] * 10 + [True, False]))
    # "arms" scores 100 in every resample. "back" scores 0 or 100 in the 24% each that omit just one of its samples.
    assert (accuracy.low, accuracy.value, accuracy.high) == (50, 75, 100)


def test_score_clip_is_higher_for_matching_prompts_and_zero_for_an_empty_sample(clip, tmp_path):
    shapes = [mesh_to_tsdf(trimesh.creation.icosphere()), mesh_to_tsdf(trimesh.creation.torus(1, 0.4)), create_shape()]
    table = pd.DataFrame({"caption": ["a ball", "a doughnut", "a ball"], "category": "toy", "reference": range(3)})
    store = create_store(tmp_path / "samples.zarr", shapes, table)
    evaluator = ShapeEvaluator(None, ViewEncoder(clip, 64, tmp_path, ignore_progress), EvaluateSettings(clip_shapes=2))
    scores = evaluator.score_clip(store, table, table, "")
    assert scores["clip_s"].value > scores["shuffled_clip_s"].value + 2
    assert evaluator.score_clip(store, table[2:], table[2:], "")["clip_s"].value == 0


def test_score_occupancies_counts_an_empty_sample_as_incorrect(tmp_path):
    spec = ClassifierSpec(network=ClassifierSettings(widths=(8,)), categories=("chair", "bed"))
    constant_classifier = Classifier(spec).eval()
    constant_classifier.layers[-1].bias.data = torch.tensor([1e3, 0])
    mentions = pd.DataFrame({"caption": ["a chair"], "category": "chair", "attribute": "arms", "value": "no"})
    table = pd.DataFrame({"caption": ["a chair"] * 2, "category": "chair"})
    store = create_store(tmp_path / "samples.zarr", [create_chair(12, 24), create_shape()], table)
    scores = ShapeEvaluator(None, None, None, constant_classifier, mentions).score_occupancies(store, table, table)
    assert extract_score_values(scores, ["acc", "attribute_acc"]) == {"acc": 50, "attribute_acc": 50}
