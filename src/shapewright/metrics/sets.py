"""MMD, COV (Achlioptas et al., 2018) and 1-NNA (Yang et al., 2019) of a generated set against a reference set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shapewright.config.choices import Distance
from shapewright.errors import ShapewrightError
from shapewright.metrics.intervals import Estimate, average_estimates, estimate_mean, estimate_percentage
from shapewright.metrics.minima import compute_pruned_matrix
from shapewright.metrics.preprocessing import Clouds, preprocess_real_clouds, preprocess_samples, subsample_clouds
from shapewright.metrics.settings import SetSettings
from shapewright.runtime.progress import Progress, ignore_progress

Source = Literal["generated", "training"]

MIN_SHAPE_COUNT = 2  # 1-NNA needs a neighbor in each shape's own set


@dataclass(frozen=True)
class CloudSet:
    """Point clouds of any sizes, optionally with one category each."""

    clouds: Clouds
    categories: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.categories is not None and len(self.categories) != len(self.clouds):
            raise ValueError(
                f"categories must have one entry per cloud ({len(self.clouds)}), got {len(self.categories)}"
            )

    def get_indices(self, category: str | None) -> np.ndarray:
        """Return the indices of the clouds of `category`, or all indices if it is None."""
        if category is None:
            return np.arange(len(self.clouds))
        return np.flatnonzero([name == category for name in (() if self.categories is None else self.categories)])

    def list_categories(self) -> list[str]:
        return [] if self.categories is None else sorted(set(map(str, self.categories)))


@dataclass(frozen=True)
class SetScores:
    """One row of results. MMD is multiplied by `distance.mmd_scale`, as in the papers; COV and 1-NNA are percent."""

    source: Source
    category: str | None  # None for all categories pooled
    distance: Distance
    points: int
    samples: int  # including the failed samples
    failed: int
    references: int
    mmd: Estimate
    cov: Estimate
    nna: Estimate

    def as_dict(self) -> dict[str, Any]:
        return {name: value.as_dict() if isinstance(value, Estimate) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class SetReport:
    rows: list[SetScores]
    protocol: dict[str, Any]  # JSON-serializable

    def row(self, distance: Distance | str, category: str | None = None, source: Source = "generated") -> SetScores:
        return {(row.distance.value, row.category, row.source): row for row in self.rows}[distance, category, source]

    def as_dict(self) -> dict[str, Any]:
        return {"scores": [row.as_dict() for row in self.rows], "protocol": self.protocol}


@dataclass(frozen=True)
class DistanceMatrices:
    """Distances among m references and n samples. Each entry is from the row's cloud to the column's.

    The metrics read only row and column minima, and no diagonal within a set. Other entries may be infinite.
    """

    within_references: np.ndarray  # (m, m)
    references_to_samples: np.ndarray  # (m, n)
    within_samples: np.ndarray  # (n, n)
    failed_count: int = 0  # additional samples that have no cloud

    def select_subset(
        self, reference_indices: np.ndarray, sample_indices: np.ndarray, failed_count: int
    ) -> "DistanceMatrices":
        return DistanceMatrices(
            self.within_references[np.ix_(reference_indices, reference_indices)],
            self.references_to_samples[np.ix_(reference_indices, sample_indices)],
            self.within_samples[np.ix_(sample_indices, sample_indices)],
            failed_count,
        )


def estimate_mmd(matrices: DistanceMatrices, seed: int = 0) -> Estimate:
    """Return the mean distance from a reference to its nearest sample, which is infinite if all samples failed."""
    return estimate_mean(matrices.references_to_samples.min(axis=1, initial=np.inf), seed)


def estimate_coverage(matrices: DistanceMatrices) -> Estimate:
    """Return the percentage of references that are the nearest reference of at least one sample."""
    covered_count = len(np.unique(matrices.references_to_samples.argmin(axis=0)))
    return estimate_percentage(covered_count, len(matrices.within_references))


def estimate_nearest_neighbor_accuracy(matrices: DistanceMatrices) -> Estimate:
    """Return the percentage of shapes whose nearest neighbor is in their own set. Failed samples count as such.

    The accuracies on the two sets are averaged. For equal set sizes this is the published metric. For unequal sizes it
    keeps the ideal at 50, whereas the pooled accuracy would favor the larger set.
    """
    cross_distances = matrices.references_to_samples
    m, n = cross_distances.shape
    neighbors = np.concatenate(
        [
            _find_neighbors(matrices.within_references, cross_distances.T, same_offset=0, other_offset=m),
            _find_neighbors(matrices.within_samples, cross_distances, same_offset=m, other_offset=0),
        ]
    )
    correct_counts = np.array([(neighbors[:m] < m).sum(), (neighbors[m:] >= m).sum() + matrices.failed_count])
    set_sizes = np.array([m, n + matrices.failed_count])
    # Mutual nearest neighbors are classified correctly or incorrectly together, which increases the variance
    # (Schilling, 1986). The interval uses the number of independent trials that has the same variance.
    mutual_fraction = (neighbors[neighbors] == np.arange(m + n)).sum() / set_sizes.sum()
    rates = (correct_counts + 0.5) / (set_sizes + 1)
    variance = (1 + mutual_fraction) * (rates * (1 - rates) / set_sizes).sum() / 4
    effective_trial_count = rates.mean() * (1 - rates.mean()) / variance
    return estimate_percentage((correct_counts / set_sizes).mean() * effective_trial_count, effective_trial_count)


def _find_neighbors(same_set: np.ndarray, other_set: np.ndarray, same_offset: int, other_offset: int) -> np.ndarray:
    """Return each column's leave-one-out nearest neighbor, as an index into both sets. `other_set` wins ties."""
    neighbors, other_count = np.empty(len(same_set), np.intp), len(other_set)
    for column in range(len(same_set)):
        distances = np.concatenate([other_set[:, column], same_set[:, column]])
        distances[other_count + column] = np.inf
        index = distances.argmin()
        neighbors[column] = other_offset + index if index < other_count else same_offset + index - other_count
    return neighbors


@dataclass(frozen=True)
class _PreprocessedSet:
    """The references, or a set to score against them. `clouds` are the preprocessed `shapes` at `valid_indices`."""

    name: str
    shapes: CloudSet
    clouds: np.ndarray
    valid_indices: np.ndarray

    def get_cloud_indices(self, category: str | None) -> np.ndarray:
        """Return the indices into `clouds` of `category`, or all indices if it is None."""
        return np.flatnonzero(np.isin(self.valid_indices, self.shapes.get_indices(category)))


def score_sets(
    generated: CloudSet,
    reference: CloudSet,
    settings: SetSettings,
    *,
    training: CloudSet | None = None,
    cache: Path | None = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> SetReport:
    """Compute MMD, COV and 1-NNA for each distance: overall, and for each category with two shapes in both sets.

    With `training`, each row gets a baseline row that scores random training subsets with the per-category counts of
    `generated`, averaged over `settings.draws` subsets. Matrices that involve no generated shape are stored in `cache`.
    """
    for set_name, shapes in (("generated", generated), ("reference", reference), ("training", training)):
        if shapes is not None and len(shapes.clouds) < MIN_SHAPE_COUNT:
            raise ShapewrightError(
                f"Set metrics need at least {MIN_SHAPE_COUNT} {set_name} shapes, got {len(shapes.clouds)}."
            )
    reference_clouds = preprocess_real_clouds(reference.clouds, settings, "reference")
    references = _PreprocessedSet("references", reference, reference_clouds, reference.get_indices(None))
    samples = _PreprocessedSet("generated", generated, *preprocess_samples(generated.clouds, settings))
    candidate_groups: dict[Source, list[_PreprocessedSet]] = {"generated": [samples]}
    if training is not None and settings.draws:
        candidate_groups["training"] = [_sample_subset(training, generated, settings, k) for k in range(settings.draws)]

    def compute_matrix(first: _PreprocessedSet, second: _PreprocessedSet, distance: Distance) -> np.ndarray:
        point_count = settings.get_point_count(distance)
        categories = [None, *first.shapes.list_categories()]
        description = f"among {first.name}" if second is first else f"{first.name} to {second.name}"
        return compute_pruned_matrix(
            subsample_clouds(first.clouds, point_count, settings.seed),
            None if second is first else subsample_clouds(second.clouds, point_count, settings.seed),
            distance,
            [(first.get_cloud_indices(category), second.get_cloud_indices(category)) for category in categories],
            device=device,
            cache=None if second is samples else cache,
            progress=progress,
            label=f"{distance}: {description}",
        )

    rows = []
    for distance in dict.fromkeys(settings.distances):
        within_references = compute_matrix(references, references, distance)
        for source, candidates in candidate_groups.items():
            tables = []
            for candidate in candidates:
                matrices = DistanceMatrices(
                    within_references,
                    compute_matrix(references, candidate, distance),
                    compute_matrix(candidate, candidate, distance),
                )
                tables.append(_score_categories(matrices, candidate, source, reference, distance, settings))
            rows += _average_tables(tables)
    return SetReport(rows, _describe_protocol(generated, reference, training, rows[0].failed, settings))


def average_reports(reports: Sequence[SetReport]) -> SetReport:
    """Average the reports of several generated sets of equal size. `failed` is summed over the sets."""
    rows = _average_tables([report.rows for report in reports])
    return SetReport(rows, reports[0].protocol | {"failed": rows[0].failed, "generated_sets": len(reports)})


def _sample_subset(
    training: CloudSet, generated: CloudSet, settings: SetSettings, subset_index: int
) -> _PreprocessedSet:
    """Sample up to as many training shapes as `generated` has, stratified by category if the sets share categories."""
    rng = np.random.default_rng([settings.seed, subset_index])

    def sample_indices(category: str | None) -> np.ndarray:
        return np.sort(rng.permutation(training.get_indices(category))[: len(generated.get_indices(category))])

    categories = generated.list_categories()
    if sum(len(training.get_indices(category)) for category in categories) < MIN_SHAPE_COUNT:
        shapes = CloudSet([training.clouds[index] for index in sample_indices(None)])
    else:
        selection = [(index, category) for category in categories for index in sample_indices(category)]
        shapes = CloudSet([training.clouds[index] for index, _ in selection], [category for _, category in selection])
    clouds = preprocess_real_clouds(shapes.clouds, settings, "sampled training")
    return _PreprocessedSet(f"training subset {subset_index + 1}", shapes, clouds, shapes.get_indices(None))


def _score_categories(
    matrices: DistanceMatrices,
    candidate: _PreprocessedSet,
    source: Source,
    reference: CloudSet,
    distance: Distance,
    settings: SetSettings,
) -> list[SetScores]:
    rows = []
    for category in [None, *candidate.shapes.list_categories()]:
        sample_indices, reference_indices = candidate.shapes.get_indices(category), reference.get_indices(category)
        if min(len(sample_indices), len(reference_indices)) < MIN_SHAPE_COUNT:
            continue
        columns = candidate.get_cloud_indices(category)
        subset = matrices.select_subset(reference_indices, columns, failed_count=len(sample_indices) - len(columns))
        rows.append(
            SetScores(
                source=source,
                category=category,
                distance=distance,
                points=settings.get_point_count(distance),
                samples=len(sample_indices),
                failed=subset.failed_count,
                references=len(reference_indices),
                mmd=estimate_mmd(subset, settings.seed).scale_by(distance.mmd_scale),
                cov=estimate_coverage(subset),
                nna=estimate_nearest_neighbor_accuracy(subset),
            )
        )
    return rows


def _average_tables(tables: Sequence[Sequence[SetScores]]) -> list[SetScores]:
    """Average the corresponding rows of `tables`, and sum their `failed` counts."""
    return [
        replace(
            rows[0],
            failed=sum(row.failed for row in rows),
            mmd=average_estimates([row.mmd for row in rows]),
            cov=average_estimates([row.cov for row in rows]),
            nna=average_estimates([row.nna for row in rows]),
        )
        for rows in zip(*tables, strict=True)
    ]


def _describe_protocol(
    generated: CloudSet, reference: CloudSet, training: CloudSet | None, failed_count: int, settings: SetSettings
) -> dict[str, Any]:
    return {
        "generated": len(generated.clouds),
        "failed": failed_count,
        "references": len(reference.clouds),
        "training": 0 if training is None else len(training.clouds),
        "training_draws": 0 if training is None else settings.draws,
        "seed": settings.seed,
        "normalise": settings.normalise.value,
        "distances": {
            distance.value: {
                "definition": distance.definition,
                "points": settings.get_point_count(distance),
                "mmd_scale": distance.mmd_scale,
            }
            for distance in settings.distances
        },
    }
