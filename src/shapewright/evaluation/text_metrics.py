"""Metrics that compare a shape with its prompt: Acc, CLIP-S and attribute accuracy. An empty sample scores worst."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from shapewright.config.evaluation import EvaluateSettings
from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_annotations
from shapewright.evaluation.surfaces import SurfaceReader
from shapewright.evaluation.views import AZIMUTHS, ViewEncoder
from shapewright.metrics.attributes import attribute_hits
from shapewright.metrics.intervals import Estimate, Scores, estimate_mean, estimate_statistic, estimate_success_rate
from shapewright.networks.classifier import Classifier
from shapewright.networks.clip import Clip
from shapewright.networks.weights import load_network
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress


def find_shuffled_pairs(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    """Return bool (first, second): the pairs of samples with the same `category` and a different `reference`."""
    same_category, same_reference = (
        np.equal.outer(first[column].to_numpy(), second[column].to_numpy()) for column in ("category", "reference")
    )
    return same_category & ~same_reference


def estimate_shuffled_mean(scores: np.ndarray, prompts: pd.DataFrame) -> Estimate | None:
    """Return the mean score over all shuffles of `prompts` within their categories that change every prompt.

    `scores[i, j]` compares shape i with prompt j. A prompt that is alone in its category is omitted.
    """
    is_shuffled = find_shuffled_pairs(prompts, prompts)
    means = [row[mask].mean() for row, mask in zip(scores, is_shuffled, strict=True) if mask.any()]
    return estimate_mean(means) if means else None


def compute_attribute_accuracy(hits: pd.DataFrame) -> Estimate | None:
    """Return the macro average over attributes of the `attribute_hits` table, in percent.

    The bootstrap resamples samples, not rows, because the attributes of one sample are correlated.
    """
    if hits.empty:
        return None
    table = hits.astype({"hit": float}).pivot_table("hit", "sample", "attribute")
    is_matched, is_mentioned = table.fillna(0).to_numpy(), table.notna().to_numpy(float)

    def compute_macro_accuracy(indices: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # an attribute that no resampled prompt mentions is NaN, and is skipped
            return np.nanmean(is_matched[indices].sum(-2) / is_mentioned[indices].sum(-2), axis=-1)

    return estimate_statistic(compute_macro_accuracy, np.arange(len(table))).scale_by(100)


@dataclass(frozen=True)
class ShapeEvaluator:
    """In its methods, `shapes` are rows of `store.table`, and `prompts` has the sample table's row for each of them."""

    surface_reader: SurfaceReader
    view_encoder: ViewEncoder
    settings: EvaluateSettings
    classifier: Classifier | None = None
    mentions: pd.DataFrame | None = None  # the built-in mentions.csv: the attribute values that each caption names
    attributes: pd.DataFrame | None = None  # its attributes.csv: the attribute values of each shape

    def select_clip_indices(self, prompts: pd.DataFrame) -> np.ndarray:
        return np.flatnonzero(prompts["caption"] != "")[: self.settings.clip_shapes]

    def score_clip(self, store: ShapeStore, shapes: pd.DataFrame, prompts: pd.DataFrame, label: str) -> Scores:
        """Return 100 times the maximum cosine similarity between a prompt and five views, for a prefix of `shapes`."""
        indices = self.select_clip_indices(prompts)
        if not len(indices):
            return {"clip_s": None, "shuffled_clip_s": None}
        prompts = prompts.iloc[indices]
        view_features = self.view_encoder.read_features(store, shapes.iloc[indices], AZIMUTHS, f"Views of {label}")
        text_features = self.view_encoder.clip.compute_text_features(list(prompts["caption"]))
        scores = 100 * (view_features @ text_features.T).max(axis=1)
        return {"clip_s": estimate_mean(scores.diagonal()), "shuffled_clip_s": estimate_shuffled_mean(scores, prompts)}

    def score_categories(self, occupancies: Iterable[np.ndarray], categories: Sequence[str]) -> Estimate | None:
        """Return the classifier's accuracy in percent. Shapes outside its categories are omitted."""
        if self.classifier is None:
            return None
        class_names, device = self.classifier.spec.categories, next(self.classifier.parameters()).device
        outcomes = [
            bool(occupancy.any())
            and class_names[self.classifier(torch.from_numpy(occupancy)[None].to(device)).argmax()] == category
            for occupancy, category in zip(occupancies, categories, strict=True)
            if category in class_names
        ]
        return estimate_success_rate(outcomes)

    def score_attributes(self, occupancies: Iterable[np.ndarray], captions: Sequence[str]) -> Estimate | None:
        if self.mentions is None:
            return None
        return compute_attribute_accuracy(attribute_hits(list(occupancies), captions, self.mentions))

    def score_occupancies(self, store: ShapeStore, shapes: pd.DataFrame, prompts: pd.DataFrame) -> Scores:
        """Return `acc` and the attribute accuracies."""

        def read_occupancies() -> Iterator[np.ndarray]:
            return (grid < 0 for grid in store.iterate_grids(AUTOENCODER_RESOLUTION, shapes.index))

        shuffled_captions = prompts.groupby("category")["caption"].transform(np.random.default_rng(0).permutation)
        return {
            "acc": self.score_categories(read_occupancies(), list(prompts["category"])),
            "attribute_acc": self.score_attributes(read_occupancies(), list(prompts["caption"])),
            "attribute_acc_shuffled": self.score_attributes(read_occupancies(), list(shuffled_captions)),
        }


def load_shape_evaluator(
    settings: EvaluateSettings,
    classifier_path: Path,
    mentions_path: Path,
    attributes_path: Path,
    cache_directory: Path,
    progress: Progress,
) -> ShapeEvaluator:
    """The classifier and the two annotation tables are optional; metrics that need a missing one are None."""
    device = select_device()
    has_classifier = classifier_path.with_suffix(".json").exists()
    return ShapeEvaluator(
        SurfaceReader(AUTOENCODER_RESOLUTION, settings.sets, cache_directory, progress),
        ViewEncoder(Clip(settings.clip, device), AUTOENCODER_RESOLUTION, cache_directory, progress),
        settings,
        load_network(Classifier, classifier_path, device) if has_classifier else None,
        read_annotations(mentions_path),
        read_annotations(attributes_path),
    )
