"""Collect the results of a request, and sample again where one is empty, disconnected or barely connected."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shapewright.errors import ShapewrightError
from shapewright.generation.sampling import Seed, ShapeRefiner, ShapeSampler
from shapewright.geometry.components import check_mesh_validity, measure_eroded_components
from shapewright.geometry.grid import Tsdf
from shapewright.runtime.progress import Progress, track_progress
from shapewright.runtime.resources import get_worker_count

if TYPE_CHECKING:
    from shapewright.generation.editing import EditingPlan

MAX_ATTEMPT_COUNT = 4
KEPT_DISTANCE = 0.5  # cells beyond the offset surface of the input that count as its material


class SampleScore(NamedTuple):
    """Higher is better, in this order."""

    is_valid: bool  # connected and intact
    largest_fraction: float  # of the eroded volume that is in its largest component


class Candidate(NamedTuple):
    score: SampleScore
    seed: Seed
    shape: Tsdf


def score_sample(shape: Tsdf) -> SampleScore:
    if all(check_mesh_validity(shape)):
        return SampleScore(True, 1.0)
    cell_counts = measure_eroded_components(shape)
    return SampleScore(False, cell_counts.max(initial=0) / max(cell_counts.sum(), 1))


@dataclass(frozen=True)
class SampleCollector:
    sample_shapes: ShapeSampler
    refine_shapes: ShapeRefiner
    postprocess_shape: Callable[[Tsdf], Tsdf]
    score_shape: Callable[[Tsdf], SampleScore] = score_sample

    def collect_shapes(self, shape_count: int, seed: int, retry: bool, progress: Progress) -> list[Tsdf]:
        """Return the first valid attempt of each shape, or else its best. Without `retry`, the first non-empty one.

        Attempts are scored before `refine_shapes`, so the selection does not depend on the output resolution.
        """
        candidates: dict[int, Candidate] = {}
        results: dict[int, Future[Tsdf]] = {}
        # A GPU samples faster than one core scores and postprocesses, so those run in a thread pool.
        with ThreadPoolExecutor(max(get_worker_count(), 1)) as executor:
            for attempt in range(MAX_ATTEMPT_COUNT):
                seeds = [(seed, index, attempt) for index in range(shape_count) if index not in results]
                self._update_candidates(candidates, seeds, executor, progress)
                accepts_all = not retry or attempt == MAX_ATTEMPT_COUNT - 1
                accepted_seeds = [seed for score, seed, _ in candidates.values() if score.is_valid or accepts_all]
                if not accepted_seeds:
                    continue
                coarse_shapes = (candidates.pop(index).shape for _, index, _ in accepted_seeds)
                shapes = self.refine_shapes(coarse_shapes, accepted_seeds)
                shapes = track_progress(shapes, len(accepted_seeds), "Postprocessing", progress)
                for shape, (_, index, _) in zip(shapes, accepted_seeds, strict=True):
                    if not shape.is_empty:
                        results[index] = executor.submit(self.postprocess_shape, shape)
                if len(results) == shape_count:
                    return [results[index].result() for index in range(shape_count)]
        raise ShapewrightError(
            f"{shape_count - len(results)} of {shape_count} samples were empty in all {MAX_ATTEMPT_COUNT} attempts. "
            "Use a prompt or input closer to the training data, or train for more steps."
        )

    def _update_candidates(
        self, candidates: dict[int, Candidate], seeds: Sequence[Seed], executor: Executor, progress: Progress
    ) -> None:
        """Sample a shape for each seed, and store it under its index if it is the best so far."""
        shapes = track_progress(self.sample_shapes(seeds), len(seeds), "Sampling", progress)
        samples = [
            (executor.submit(self.score_shape, shape), seed, shape)
            for shape, seed in zip(shapes, seeds, strict=True)
            if not shape.is_empty
        ]
        for score, seed, shape in samples:
            if seed[1] not in candidates or score.result() > candidates[seed[1]].score:
                candidates[seed[1]] = Candidate(score.result(), seed, shape)


def collect_edits(plan: "EditingPlan", shape_count: int, seed: int, retry: bool, progress: Progress) -> list[Tsdf]:
    """Collect completions or edits. They are scored with the input restored, and record which cells reproduce it."""
    from shapewright.geometry.printing import ConstrainedTsdf  # deferred: imports numba

    collector = SampleCollector(
        plan.sample_shapes,
        plan.refine_shapes,
        plan.postprocess_shape,
        lambda shape: score_sample(plan.postprocess_shape(shape)),
    )
    shapes = collector.collect_shapes(shape_count, seed, retry, progress)
    kept_mask = np.zeros(shapes[0].values.shape, bool)
    if plan.known_geometry and plan.known_geometry.solid_region.polytopes:
        bounds = plan.known_geometry.get_bounds(shapes[0].resolution)
        kept_mask = (bounds.known_depths > 0) | (bounds.upper < KEPT_DISTANCE)
    return [ConstrainedTsdf.from_shape(shape, kept_mask) for shape in shapes]
