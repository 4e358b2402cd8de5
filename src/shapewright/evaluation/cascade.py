"""Score voxel models against held-out shapes, and super-resolution against trilinear upsampling."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

from shapewright.config.evaluation import EvaluateSettings
from shapewright.config.training import VoxelModelSettings
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import write_records
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.errors import ShapewrightError
from shapewright.evaluation.results import extract_values, serialize_scores
from shapewright.evaluation.sample_evaluation import evaluate_samples
from shapewright.evaluation.set_similarity import SetEvaluator
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.surfaces import SurfaceReader
from shapewright.evaluation.views import ViewEncoder
from shapewright.generation.cascade import Upsampler
from shapewright.generation.sampling import convert_to_field, convert_to_tsdf
from shapewright.geometry.grid import Tsdf, compute_iou
from shapewright.metrics.intervals import Estimate, Scores, estimate_mean, estimate_statistic
from shapewright.networks.clip import Clip
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress, track_progress
from shapewright.training.objectives.superres import degrade_field

DEGRADATION_LEVEL = 0.5  # of the coarse grids for `damaged_iou`
ISO_LEVELS = np.linspace(-2, 1, 151)  # in coarse cells; the optimum is negative, as the coarse offset is the larger


def load_set_evaluator(
    settings: EvaluateSettings, resolution: int, archive_path: Path, cache_directory: Path, progress: Progress
) -> SetEvaluator:
    """Voxel models need CLIP only for `kid`, so a CLIP model that cannot be loaded disables that with a warning."""
    view_encoder = None
    if settings.kid_shapes:
        try:
            view_encoder = ViewEncoder(Clip(settings.clip, select_device()), resolution, cache_directory, progress)
        except ShapewrightError as error:
            print(f"Warning: kid is null; evaluate.kid_shapes: 0 disables it. {error}", file=sys.stderr)
    surface_reader = SurfaceReader(resolution, settings.sets, cache_directory, progress)
    return SetEvaluator(surface_reader, view_encoder, settings, archive_path)


def score_voxel_models(
    models: Mapping[str, VoxelModelSettings],
    store: ShapeStore,
    evaluator: SetEvaluator,
    sample_directory: Path,
    neighbor_directory: Path,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the metric values and the full records, and write each sample's nearest training shape.

    The values of the first model are at the top level, and those of the others under `runs`.
    """
    neighbor_directory.mkdir(parents=True, exist_ok=True)
    metrics: dict[str, Any] = {}
    records: dict[str, Any] = {}
    for index, (name, settings) in enumerate(models.items()):
        sample_store = ShapeStore.open(sample_directory / f"{name}.zarr")
        training_shapes = store.select_shapes("train", settings.categories)
        evaluation = evaluate_samples(StoredSamples(sample_store, store), training_shapes, evaluator)
        write_records(neighbor_directory / f"{name}.json", evaluation.set_similarity.nearest_neighbors)
        records[name] = evaluation.as_dict("scores")
        if index == 0:
            metrics |= extract_values(evaluation.sample_scores)
        else:
            metrics.setdefault("runs", {})[name] = extract_values(evaluation.sample_scores)
    return metrics, records


def compute_trilinear_ious(coarse: Tsdf, fine_occupancy: np.ndarray) -> np.ndarray:
    """Return the IoU of `fine_occupancy` with `coarse` after trilinear upsampling, at each of `ISO_LEVELS`."""
    distances = torch.from_numpy(coarse.values / coarse.cell_size)[None, None]
    upsampled = F.interpolate(distances, scale_factor=2, mode="trilinear")[0, 0].numpy()
    occupied_counts = np.searchsorted(np.sort(upsampled[upsampled < ISO_LEVELS[-1]]), ISO_LEVELS)
    intersection_counts = np.searchsorted(np.sort(upsampled[fine_occupancy]), ISO_LEVELS)
    return intersection_counts / (occupied_counts + fine_occupancy.sum() - intersection_counts)


def compute_error_reduction(model_ious: np.ndarray, baseline_ious: np.ndarray) -> np.ndarray:
    """Return the relative reduction of the total error, 1 − IoU, over the last axis."""
    return 1 - (1 - model_ious).sum(-1) / (1 - baseline_ious).sum(-1)


class BaselineComparison(NamedTuple):
    model_ious: np.ndarray  # one per shape
    baseline_ious: np.ndarray  # of trilinear upsampling at `iso_level`
    iso_level: float  # maximizes the baseline's mean IoU on these same shapes

    def estimate_error_reduction(self) -> Estimate | None:
        """Return the percentage of the baseline's error (1 − IoU) that the model removes.

        It is None if the baseline is exact on any shape, since a bootstrap resample could then divide by zero.
        """
        if self.baseline_ious.max() == 1:
            return None
        return estimate_statistic(compute_error_reduction, self.model_ious, self.baseline_ious).scale_by(100)


@dataclass(frozen=True)
class SuperresEvaluator:
    """Upsamples the stored grids of `shapes` from half of `resolution`, and compares them with the fine grids."""

    upsampler: Upsampler
    store: ShapeStore
    resolution: int
    shapes: pd.DataFrame
    progress: Progress

    def degrade_shape(self, shape: Tsdf, seed: int) -> Tsdf:
        truncation = self.upsampler.networks[self.resolution].spec.truncation
        torch.manual_seed(seed)
        normalized_tsdf = convert_to_field(shape, truncation, torch.device("cpu"))
        degraded_tsdf = degrade_field(normalized_tsdf, torch.tensor([DEGRADATION_LEVEL]))
        return convert_to_tsdf(degraded_tsdf, truncation, self.store.settings)

    def compare_with_baseline(self, degrade: bool) -> BaselineComparison:
        coarse_shapes = read_tsdfs(self.store, self.resolution // 2, self.shapes)
        fine_shapes = read_tsdfs(self.store, self.resolution, self.shapes)
        cases = zip(self.shapes.index, coarse_shapes, fine_shapes, strict=True)
        label = f"Upsampling to {self.resolution}³"
        model_ious, trilinear_ious = [], []
        for row, coarse, fine in track_progress(cases, len(self.shapes), label, self.progress):
            coarse = self.degrade_shape(coarse, row) if degrade else coarse
            model_ious.append(compute_iou(self.upsampler(coarse, self.resolution, (row,)).occupancy, fine.occupancy))
            trilinear_ious.append(compute_trilinear_ious(coarse, fine.occupancy))
        best_index = np.mean(trilinear_ious, axis=0).argmax()
        baseline_ious = np.array(trilinear_ious)[:, best_index]
        return BaselineComparison(np.array(model_ious), baseline_ious, float(ISO_LEVELS[best_index]))

    def score_shapes(self) -> tuple[Scores, dict[str, float]]:
        """Return the scores for clean and for degraded coarse grids, and the protocol."""
        clean, degraded = self.compare_with_baseline(degrade=False), self.compare_with_baseline(degrade=True)
        scores = {
            "iou": estimate_mean(clean.model_ious),
            "baseline_iou": estimate_mean(clean.baseline_ious),
            "error_removed": clean.estimate_error_reduction(),
            "damaged_iou": estimate_mean(degraded.model_ious),
            "damaged_baseline_iou": estimate_mean(degraded.baseline_ious),
        }
        return scores, {"shapes": len(self.shapes), "baseline_level": clean.iso_level}


def score_superres_models(
    upsampler: Upsampler,
    store: ShapeStore,
    split: str,
    categories: Sequence[str],
    max_shape_count: int,
    progress: Progress,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the metric values and the full records by resolution; None where `split` has no grid at a resolution."""
    metrics: dict[str, Any] = dict.fromkeys(map(str, upsampler.networks))
    records = metrics.copy()
    for resolution in upsampler.networks:
        shapes = store.filter_by_resolution(resolution, store.select_shapes(split, categories))[:max_shape_count]
        if len(shapes):
            scores, protocol = SuperresEvaluator(upsampler, store, resolution, shapes, progress).score_shapes()
            metrics[str(resolution)] = extract_values(scores)
            records[str(resolution)] = {"scores": serialize_scores(scores), "protocol": protocol}
    return metrics, records
