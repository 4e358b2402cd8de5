"""The part of an evaluation that text samples and cascade samples have in common."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from shapewright.evaluation.results import serialize_scores
from shapewright.evaluation.set_similarity import SetEvaluator, SetSimilarity
from shapewright.evaluation.stored_samples import StoredSamples, score_stored_validity
from shapewright.evaluation.surfaces import describe_meshing
from shapewright.metrics.intervals import Scores


@dataclass(frozen=True)
class SampleEvaluation:
    sample_scores: Scores
    real_scores: Scores
    set_similarity: SetSimilarity
    protocol: dict[str, Any]

    def as_dict(self, sample_key: str) -> dict[str, Any]:
        """Return the full record, with the scores of the samples under `sample_key`."""
        return {
            sample_key: serialize_scores(self.sample_scores),
            "real": serialize_scores(self.real_scores),
            **self.set_similarity.set_records,
            "protocol": self.protocol,
        }


def evaluate_samples(
    samples: StoredSamples, training_shapes: pd.DataFrame, evaluator: SetEvaluator
) -> SampleEvaluation:
    """Return the scores that need no prompt. Set metrics are averaged over the seeds, and percentages pool them."""
    resolution, progress = evaluator.surface_reader.resolution, evaluator.surface_reader.progress
    set_similarity = evaluator.measure_similarity(samples, training_shapes)
    sample_scores, real_scores = (
        score_stored_validity(store, resolution, shapes, f"Components of {label}", progress)
        for store, shapes, label in (
            (samples.sample_store, samples.pooled_samples, "samples"),
            (samples.real_store, samples.references, "held-out shapes"),
        )
    )
    protocol = {
        "categories": sorted(set(samples.pooled_samples["category"])),
        "samples": len(samples.pooled_samples),
        "meshes": describe_meshing(samples.real_store, resolution),
        **set_similarity.protocol,
    }
    return SampleEvaluation(sample_scores | set_similarity.scores, real_scores, set_similarity, protocol)
