"""Detect memorization: compare each sample's distance to the training set with that of held-out shapes.

The Chamfer distance between two clouds of one surface is about the sum of their point spacings, which grows with the
surface area. A memorized cabinet can therefore be farther from its original than two different stools are from each
other. This module uses the *excess* distance, Chamfer minus both spacings, which is near 0 for a copy of any size.

The mirror image of a training shape is a copy too: training augments the data by mirroring.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shapewright.config.choices import Distance
from shapewright.errors import ShapewrightError
from shapewright.metrics.chamfer import (
    BlockedClouds,
    compute_bounds,
    compute_directed_chamfer_pairs,
    compute_point_spacings,
    compute_squared_distance_fields,
    partition_clouds,
    subsample_blocks,
)
from shapewright.metrics.distances import create_cpu_backend
from shapewright.metrics.intervals import Estimate, estimate_percentage, estimate_statistic
from shapewright.metrics.preprocessing import Clouds, preprocess_real_clouds, preprocess_samples
from shapewright.metrics.settings import SetSettings
from shapewright.runtime.progress import Progress, ignore_progress, track_progress

THRESHOLD_QUANTILE = 0.05  # of the distances from held-out shapes to their nearest training shapes
SHORTLIST_SIZE = 64  # pairs of an indexed shape and a reflection of the query
_ESTIMATE_POINT_COUNT = 256  # points of each cloud from which the distances of the shortlist are estimated
_EXACT_PAIR_COUNT = 8  # pairs with the lowest estimates, whose distances are then computed from all points
_REFLECTIONS = np.array([(1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1)], np.float32)  # none, and along each axis
_PROBE_RESOLUTION = 12
_QUERY_BATCH_SIZE = 16


@dataclass(frozen=True, eq=False)
class Copies:
    """The result of `find_copies`. Each array has one entry per sample."""

    share: Estimate  # the percentage of flagged samples; held-out shapes score 5
    threshold: float
    flagged: np.ndarray  # also True for a failed sample, so that failures cannot improve the score
    nearest: np.ndarray  # the index of the nearest training shape; -1 for a failed sample
    distances: np.ndarray  # the excess Chamfer distance to it, which noise can make negative; NaN for a failed sample
    protocol: dict[str, Any]


def find_copies(
    samples: Clouds, held_out: Clouds, training: Clouds, settings: SetSettings, progress: Progress = ignore_progress
) -> Copies:
    """Flag the `samples` that are closer to a `training` shape than 95% of the `held_out` shapes are."""
    for set_name, clouds in (("generated", samples), ("held-out", held_out), ("training", training)):
        if not len(clouds):
            raise ShapewrightError(f"The copies metric needs at least 1 {set_name} shape, got 0.")
    sizes = [len(cloud) for clouds in (samples, held_out, training) for cloud in clouds if cloud is not None]
    settings = settings.model_copy(update={"points": max(settings.points, min(settings.dense_point_count, *sizes))})
    index = ShapeIndex(preprocess_real_clouds(training, settings, "training"))
    _, held_out_distances = index.find_nearest(
        preprocess_real_clouds(held_out, settings, "held-out"), progress, "copies: held-out shapes"
    )
    valid_clouds, valid_indices = preprocess_samples(samples, settings)
    nearest, distances = np.full(len(samples), -1), np.full(len(samples), np.nan)
    nearest[valid_indices], distances[valid_indices] = index.find_nearest(valid_clouds, progress, "copies: samples")
    threshold = float(np.quantile(held_out_distances, THRESHOLD_QUANTILE))
    protocol = {
        "distance": "Chamfer minus both clouds' point spacings, minimized over mirroring along X, Y or Z",
        "threshold": threshold,
        "points": settings.points,
        "normalise": settings.normalise.value,
        "samples": len(samples),
        "failed": len(samples) - len(valid_indices),
        "held_out": len(held_out),
        "training": len(training),
        "shortlist": min(SHORTLIST_SIZE, len(_REFLECTIONS) * len(training)),
    }
    percentage = estimate_copy_percentage(distances, held_out_distances, settings.seed)
    return Copies(percentage, threshold, _flag_copies(distances, held_out_distances), nearest, distances, protocol)


def _flag_copies(distances: np.ndarray, held_out_distances: np.ndarray) -> np.ndarray:
    threshold = np.quantile(held_out_distances, THRESHOLD_QUANTILE, axis=-1, keepdims=True)
    return (distances < threshold) | np.isnan(distances)


def estimate_copy_percentage(distances: np.ndarray, held_out_distances: np.ndarray, seed: int) -> Estimate:
    """Return the percentage of `distances` that are flagged.

    The threshold is itself an estimate, so the bootstrap resamples both sets. The interval is widened to include the
    Wilson interval, because the bootstrap interval has zero width at 0% and 100%.
    """
    bootstrap = estimate_statistic(
        lambda *samples: 100 * _flag_copies(*samples).mean(-1), distances, held_out_distances, paired=False, seed=seed
    )
    wilson = estimate_percentage(_flag_copies(distances, held_out_distances).sum(), len(distances))
    return Estimate(wilson.value, min(bootstrap.low, wilson.low), max(bootstrap.high, wilson.high))


class ShapeIndex:
    """Nearest-shape search up to mirroring: a shortlist by distance fields, then estimated and exact distances."""

    def __init__(self, clouds: np.ndarray, shortlist_size: int | None = SHORTLIST_SIZE) -> None:
        """A `shortlist_size` of None makes the search exhaustive."""
        self._shortlist_size = shortlist_size
        self._clouds = partition_clouds(clouds)
        self._sparse_clouds = subsample_blocks(self._clouds, _ESTIMATE_POINT_COUNT)
        min_corners, max_corners = compute_bounds(self._clouds)
        # Quantiles keep an outlier from stretching the probe grid.
        low, high = np.quantile(min_corners, 0.1, axis=0), np.quantile(max_corners, 0.9, axis=0)
        self._center = np.median(min_corners + max_corners, axis=0) / 2  # of the reflections
        steps = (np.arange(_PROBE_RESOLUTION) + 0.5) / _PROBE_RESOLUTION
        probes = low + (high - low) * np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(1, -1, 3)
        self._probes = partition_clouds(probes)
        self._length_scale = float((high - low).max()) / 10
        self._spacings = compute_point_spacings(self._clouds)
        self._descriptors = self._compute_descriptors(self._clouds)
        self._squared_norms = np.einsum("ik,ik->i", self._descriptors, self._descriptors)

    def find_nearest(
        self, clouds: np.ndarray, progress: Progress = ignore_progress, label: str = "nearest shapes"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each of `clouds` (n, p, 3), the index of the nearest shape and its excess Chamfer distance."""
        indices, distances = np.empty(len(clouds), np.intp), np.empty(len(clouds))
        starts = range(0, len(clouds), _QUERY_BATCH_SIZE)
        for start in track_progress(starts, len(starts), label, progress):
            batch = slice(start, start + _QUERY_BATCH_SIZE)
            indices[batch], distances[batch] = self._search_batch(clouds[batch])
        return indices, distances

    def _compute_descriptors(self, clouds: BlockedClouds) -> np.ndarray:
        """Return exp(-distance / length scale) at each probe: 1 on the surface and 0 far from it."""
        return np.exp(np.sqrt(compute_squared_distance_fields(self._probes, clouds)) / -self._length_scale)

    def _search_batch(self, clouds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reflected = clouds[:, None] * _REFLECTIONS[:, None] + ((1 - _REFLECTIONS) * self._center)[:, None]
        queries = partition_clouds(reflected.reshape(-1, *clouds.shape[1:]))
        descriptors = self._compute_descriptors(queries)
        squares = (descriptors**2).sum(axis=1)[:, None] + self._squared_norms - 2 * descriptors @ self._descriptors.T
        shortlist = np.argsort(squares.reshape(len(clouds), -1), axis=1, kind="stable")[:, : self._shortlist_size]
        reflection_indices, shape_indices = np.divmod(shortlist, len(self._descriptors))
        rows = np.arange(len(clouds))[:, None]
        query_indices = rows * len(_REFLECTIONS) + reflection_indices
        if self._shortlist_size is not None:
            sparse_queries = subsample_blocks(queries, _ESTIMATE_POINT_COUNT)
            estimates = self._compute_excess(queries, sparse_queries, self._sparse_clouds, query_indices, shape_indices)
            columns = np.argsort(estimates, axis=1, kind="stable")[:, :_EXACT_PAIR_COUNT]
            query_indices, shape_indices = query_indices[rows, columns], shape_indices[rows, columns]
        excess = self._compute_excess(queries, queries, self._clouds, query_indices, shape_indices)
        spacings = compute_point_spacings(queries.select_clouds(slice(None, None, len(_REFLECTIONS))))
        return shape_indices[rows[:, 0], excess.argmin(axis=1)], excess.min(axis=1) - spacings

    def _compute_excess(
        self,
        queries: BlockedClouds,
        query_points: BlockedClouds,
        shape_points: BlockedClouds,
        query_indices: np.ndarray,
        shape_indices: np.ndarray,
    ) -> np.ndarray:
        """Return the Chamfer distance of each pair of indices, minus the point spacing of the indexed shape.

        The two means are over `query_points` and `shape_points`, which are the clouds or subsets of their points.
        """
        backend = create_cpu_backend(Distance.CD, queries.point_count, self._clouds.point_count)
        backend = replace(backend, compute_pairs=compute_directed_chamfer_pairs)
        rows, columns = query_indices.flatten(), shape_indices.flatten()
        excess = -self._spacings[columns]
        for arguments in ((query_points, self._clouds, rows, columns), (shape_points, queries, columns, rows)):
            for batch, distances in backend.compute_batches(*arguments):
                excess[batch] += distances
        return excess.reshape(shape_indices.shape)
