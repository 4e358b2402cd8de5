"""Score stored samples of held-out captions. Nothing here depends on the model that generated them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapewright.config.evaluation import SampleSettings
from shapewright.evaluation.sample_evaluation import SampleEvaluation, evaluate_samples
from shapewright.evaluation.set_similarity import SetEvaluator
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.surfaces import describe_meshing
from shapewright.evaluation.text_metrics import ShapeEvaluator, estimate_shuffled_mean, find_shuffled_pairs
from shapewright.evaluation.text_prompts import TMD_SAMPLE_COUNT
from shapewright.evaluation.views import AZIMUTHS
from shapewright.metrics.intervals import Estimate, Scores, estimate_mean
from shapewright.metrics.solid_voxels import compute_iou_matrix, compute_tmd


@dataclass(frozen=True)
class TextScorer:
    """Computes the scores that depend on the prompts. `samples` are at 64³, with a table from `create_sample_table`."""

    samples: StoredSamples
    evaluator: ShapeEvaluator

    @cached_property
    def tmd_groups(self) -> list[pd.DataFrame]:
        """The samples of each prompt that was sampled `TMD_SAMPLE_COUNT` times with one seed."""
        groups = self.samples.table.groupby(["seed", "prompt"])
        return [group for _, group in groups if len(group) == TMD_SAMPLE_COUNT]

    @cached_property
    def reference_voxels(self) -> np.ndarray:
        store, references = self.samples.real_store, self.samples.references
        return self.evaluator.surface_reader.read_voxels(store, references, "Voxels of held-out shapes")

    @cached_property
    def sample_voxels(self) -> np.ndarray:
        """The solid voxels of each row of `samples.table`."""
        store, table = self.samples.sample_store, self.samples.table
        return self.evaluator.surface_reader.read_voxels(store, table, "Voxels of samples")

    def get_voxels(self, shapes: pd.DataFrame) -> np.ndarray:
        return self.sample_voxels[self.samples.table.index.get_indexer(shapes.index)]

    def score_ious(self) -> Scores:
        """Average over the seeds first, so that the intervals resample prompts."""
        sample_sets = self.samples.sample_sets
        matrices = [compute_iou_matrix(self.get_voxels(shapes), self.reference_voxels) for shapes in sample_sets]
        ious = np.mean(matrices, axis=0)
        return {"iou": estimate_mean(ious.diagonal()), "shuffled_iou": estimate_shuffled_mean(ious, sample_sets[0])}

    def score_tmds(self) -> Scores:
        """`shuffled_tmd` pairs the samples of `tmd_groups` with those of the other prompts of their category."""
        other_samples, tmds, shuffled_tmds = self.samples.alternating_samples, [], []
        for group in self.tmd_groups:
            voxels, is_shuffled = self.get_voxels(group), find_shuffled_pairs(group[:1], other_samples)[0]
            tmds.append(compute_tmd(voxels))
            if is_shuffled.any():
                ious = compute_iou_matrix(voxels, self.get_voxels(other_samples[is_shuffled]), empty_iou=1)
                shuffled_tmds.append(ious.mean())
        return {
            "tmd": estimate_mean(tmds) if tmds else None,
            "shuffled_tmd": estimate_mean(shuffled_tmds) if shuffled_tmds else None,
        }

    def score_samples(self) -> Scores:
        store, pooled_samples = self.samples.sample_store, self.samples.pooled_samples
        alternating_samples = self.samples.alternating_samples
        return {
            **self.score_ious(),
            **self.score_tmds(),
            **self.evaluator.score_clip(store, alternating_samples, alternating_samples, "samples"),
            **self.evaluator.score_occupancies(store, pooled_samples, pooled_samples),
        }

    def estimate_matching_shapes_tmd(self, mentions: pd.DataFrame, attributes: pd.DataFrame) -> Estimate | None:
        """Return the TMD of real shapes that have every attribute value named by a prompt of `tmd_groups`."""
        store = self.samples.real_store
        candidates = store.table[store.table["split"].isin(["train", *self.samples.references["split"]])]
        tmds = []
        for group in self.tmd_groups:
            required_values = mentions[mentions["caption"] == group["caption"].iloc[0]]
            match_counts = attributes.merge(required_values, on=["attribute", "value"])["id"].value_counts()
            has_all_values = candidates["id"].map(match_counts).fillna(0) == len(required_values)
            matches = candidates[(candidates["category"] == group["category"].iloc[0]) & has_all_values]
            if len(matches) > 1:
                label = "Voxels of matching shapes"
                tmds.append(
                    compute_tmd(self.evaluator.surface_reader.read_voxels(store, matches[:TMD_SAMPLE_COUNT], label))
                )
        return estimate_mean(tmds) if tmds else None

    def score_references(self) -> Scores:
        """Score the held-out shapes as if they were the samples.

        A shape has IoU 1 with itself, so all IoUs and TMDs compare different shapes of one category. If the dataset
        has attribute annotations, `tmd` uses the shapes that match the prompt.
        """
        store, references, prompts = self.samples.real_store, self.samples.references, self.samples.alternating_samples
        iou = estimate_shuffled_mean(compute_iou_matrix(self.reference_voxels, self.reference_voxels), prompts)
        scores: Scores = dict.fromkeys(("iou", "shuffled_iou", "tmd", "shuffled_tmd"), iou)
        if self.evaluator.mentions is not None and self.evaluator.attributes is not None:
            scores["tmd"] = self.estimate_matching_shapes_tmd(self.evaluator.mentions, self.evaluator.attributes)
        scores |= self.evaluator.score_clip(store, references, prompts, "held-out shapes")
        return scores | self.evaluator.score_occupancies(store, references, prompts)

    def describe_protocol(self, settings: SampleSettings) -> dict[str, Any]:
        """Return the settings and counts that `score_samples` depends on, except those of the generator."""
        clip_shape_count = len(self.evaluator.select_clip_indices(self.samples.alternating_samples))
        return {
            "split": settings.split,
            "categories": settings.categories or "all",
            "prompts": len(self.samples.references),
            "seed": settings.seed,
            "seed_count": len(self.samples.sample_sets),
            "meshes": describe_meshing(self.samples.real_store, self.evaluator.surface_reader.resolution),
            "iou": "at 32³, where a cell is occupied if the mesh intersects it or such cells enclose it",
            "tmd": {"prompts": len(self.tmd_groups), "samples": TMD_SAMPLE_COUNT},
            "clip_s": self.evaluator.view_encoder.describe_protocol(clip_shape_count, AZIMUTHS),
        }


def evaluate_text_samples(
    samples: StoredSamples,
    training_shapes: pd.DataFrame,
    evaluator: ShapeEvaluator,
    settings: SampleSettings,
    archive_path: Path,
) -> SampleEvaluation:
    """`training_shapes` is the generator's training set, and `archive_path` holds the real shapes' source geometry."""
    scorer = TextScorer(samples, evaluator)
    sample_scores, real_scores = scorer.score_samples(), scorer.score_references()  # first, so grids are meshed once
    set_evaluator = SetEvaluator(evaluator.surface_reader, evaluator.view_encoder, evaluator.settings, archive_path)
    evaluation = evaluate_samples(samples, training_shapes, set_evaluator)
    prompt_list = dict(zip(samples.references["id"], samples.sample_sets[0]["caption"], strict=True))
    return replace(
        evaluation,
        sample_scores=sample_scores | evaluation.sample_scores,
        real_scores=real_scores | evaluation.real_scores,
        protocol=evaluation.protocol | scorer.describe_protocol(settings) | {"prompt_list": prompt_list},
    )
