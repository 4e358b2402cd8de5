"""Scores of stored samples as a set: MMD, COV, 1-NNA, the kernel distance of views, and memorization."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shapewright.config.choices import Normalization
from shapewright.config.evaluation import EvaluateSettings
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.source_points import read_source_points
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.surfaces import SurfaceReader
from shapewright.evaluation.views import AZIMUTHS, ViewEncoder
from shapewright.metrics.copies import Copies, find_copies
from shapewright.metrics.intervals import Scores
from shapewright.metrics.kernel_distance import MIN_PAIR_COUNT, estimate_kernel_distance
from shapewright.metrics.sets import MIN_SHAPE_COUNT, CloudSet, SetReport, average_reports, score_sets
from shapewright.metrics.settings import SetSettings

KID_AZIMUTHS = (AZIMUTHS[0], AZIMUTHS[2])  # front and back; views of CLIP-S, so that their features are shared
KID_SCALE = 100


def disable_normalization(settings: SetSettings) -> SetSettings:
    """Return the settings for `find_copies` on grids. They share a frame, so normalizing again only adds noise."""
    return settings.model_copy(update={"normalise": Normalization.NONE})


def select_matching_shapes(training_shapes: pd.DataFrame, categories: pd.Series, seed: int) -> pd.DataFrame:
    """Return a distinct random training shape for each of `categories`, of another category only if none is left."""
    shuffled_shapes = training_shapes.sample(frac=1, random_state=seed)
    available, requested = (
        pd.MultiIndex.from_arrays([names, names.groupby(names).cumcount()])
        for names in (shuffled_shapes["category"], categories)
    )
    indices = available.get_indexer(requested)
    is_unmatched = indices < 0
    indices[is_unmatched] = np.setdiff1d(np.arange(len(available)), indices)[: is_unmatched.sum()]
    return shuffled_shapes.iloc[indices]


def extract_pooled_scores(report: SetReport | None, prefix: str) -> Scores:
    """Return the set metrics of all categories pooled, under keys such as PREFIXnna_cd and PREFIXtraining_nna_cd."""
    return {
        f"{prefix}{'training_' if row.source == 'training' else ''}{name}_{row.distance}": getattr(row, name)
        for row in (report.rows if report else [])
        if row.category is None
        for name in ("nna", "cov", "mmd")
    }


@dataclass(frozen=True)
class SetSimilarity:
    """The similarity of a sample set to the held-out set and to the training set."""

    set_report: SetReport | None  # None if the held-out or training set has fewer than MIN_SHAPE_COUNT shapes
    source_report: SetReport | None  # the same against the source geometry of the held-out shapes; None if disabled
    kid_scores: Scores
    kid_protocol: dict[str, Any] | None
    copies: Copies
    nearest_neighbors: pd.DataFrame  # sample (row), training (row of its nearest shape, or -1), distance, flagged

    @property
    def scores(self) -> Scores:
        set_scores = extract_pooled_scores(self.set_report, "") | extract_pooled_scores(self.source_report, "source_")
        return {"copies": self.copies.share, **self.kid_scores, **set_scores}

    @property
    def set_records(self) -> dict[str, Any]:
        reports = {"sets": self.set_report, "source_sets": self.source_report}
        return {name: report.as_dict() if report else {} for name, report in reports.items()}

    @property
    def protocol(self) -> dict[str, Any]:
        set_protocol = self.set_report and self.set_report.protocol
        return {"sets": set_protocol, "kid": self.kid_protocol, "copies": self.copies.protocol}


@dataclass(frozen=True)
class SetEvaluator:
    surface_reader: SurfaceReader
    view_encoder: ViewEncoder | None  # None disables `kid`
    settings: EvaluateSettings
    archive_path: Path  # of the real store's source geometry; read only for `settings.source_distances`

    def measure_similarity(self, samples: StoredSamples, training_shapes: pd.DataFrame) -> SetSimilarity:
        """Average the set metrics over the seeds, and search the samples of all seeds for memorized ones."""
        settings, progress = self.settings.sets, self.surface_reader.progress
        has_categories = (samples.pooled_samples["category"] != "").any()

        def read_cloud_set(store: ShapeStore, shapes: pd.DataFrame, label: str) -> CloudSet:
            clouds = self.surface_reader.read_clouds(store, shapes, f"Points on {label}")
            return CloudSet(clouds, list(shapes["category"]) if has_categories else None)

        generated_sets = [read_cloud_set(samples.sample_store, shapes, "samples") for shapes in samples.sample_sets]
        reference_set = read_cloud_set(samples.real_store, samples.references, "held-out shapes")
        training_set = read_cloud_set(samples.real_store, training_shapes, "training shapes")
        generated_clouds = [cloud for generated_set in generated_sets for cloud in generated_set.clouds]
        copies = find_copies(
            generated_clouds, reference_set.clouds, training_set.clouds, disable_normalization(settings), progress
        )
        nearest_neighbors = {
            "sample": samples.pooled_samples.index,
            "training": [training_shapes.index[index] if index >= 0 else -1 for index in copies.nearest],
            "distance": copies.distances,
            "flagged": copies.flagged,
        }
        set_report, source_report = self.score_seeds(generated_sets, reference_set, training_set, settings), None
        if self.settings.source_distances:
            source_clouds = read_source_points(self.archive_path, samples.references, settings.points, settings.seed)
            source_settings = settings.model_copy(update={"distances": self.settings.source_distances})
            source_set = CloudSet(source_clouds, reference_set.categories)
            source_report = self.score_seeds(generated_sets, source_set, training_set, source_settings)
        kid_scores, kid_protocol = self.score_views(samples, training_shapes)
        return SetSimilarity(
            set_report, source_report, kid_scores, kid_protocol, copies, pd.DataFrame(nearest_neighbors)
        )

    def score_seeds(
        self, generated_sets: Sequence[CloudSet], reference_set: CloudSet, training_set: CloudSet, settings: SetSettings
    ) -> SetReport | None:
        if min(len(reference_set.clouds), len(training_set.clouds)) < MIN_SHAPE_COUNT:
            return None
        cache, progress = self.surface_reader.cache_directory / "distances", self.surface_reader.progress
        reports = [
            score_sets(generated_set, reference_set, settings, training=training_set, cache=cache, progress=progress)
            for generated_set in generated_sets
        ]
        return average_reports(reports)

    def score_views(
        self, samples: StoredSamples, training_shapes: pd.DataFrame
    ) -> tuple[Scores, dict[str, Any] | None]:
        """Return the kernel distances of the samples and of as many training shapes, and their protocol."""
        count = min(self.settings.kid_shapes, len(samples.references), len(training_shapes))
        if self.view_encoder is None or count < MIN_PAIR_COUNT:
            return {"kid": None, "training_kid": None}, None
        references = samples.references[:count]
        matching_shapes = select_matching_shapes(training_shapes, references["category"], self.settings.sets.seed)
        sample_features, training_features, reference_features = (
            self.view_encoder.read_features(store, shapes, KID_AZIMUTHS, f"Views of {label}")
            for store, shapes, label in (
                (samples.sample_store, samples.alternating_samples[:count], "samples"),
                (samples.real_store, matching_shapes, "training shapes"),
                (samples.real_store, references, "held-out shapes"),
            )
        )
        scores: Scores = {
            "kid": estimate_kernel_distance(sample_features, reference_features).scale_by(KID_SCALE),
            "training_kid": estimate_kernel_distance(training_features, reference_features).scale_by(KID_SCALE),
        }
        return scores, self.view_encoder.describe_protocol(count, KID_AZIMUTHS) | {"scale": KID_SCALE}
