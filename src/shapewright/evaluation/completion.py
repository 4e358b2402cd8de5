"""Score completion of held-out shapes against a retrieval baseline, and run all completion and editing tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from trimesh import Trimesh

from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION
from shapewright.evaluation.completion_cases import (
    Case,
    CaseLoader,
    Example,
    RetrievalBaseline,
    TaskEvaluation,
    sample_once,
)
from shapewright.evaluation.editing import score_edits, score_leg_completions
from shapewright.evaluation.mesh_validity import check_mesh_validity, score_mesh_validity
from shapewright.evaluation.results import extract_values
from shapewright.generation.editing import EditingPlan
from shapewright.generation.model import Model
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import LONGEST_SIDE, Frame, Tsdf, compute_iou
from shapewright.geometry.regions import parse_keep_region
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.metrics.intervals import Scores, estimate_mean
from shapewright.runtime.progress import Progress, track_progress

COMPLETION_MODES = ("text", "voxels", "points")
SURFACE_DISTANCE_THRESHOLD = 0.03 * LONGEST_SIDE
SURFACE_POINT_COUNT = 30000
MAX_EXAMPLE_COUNT = 16


def compute_on_surface_percentage(points: np.ndarray, mesh: Trimesh) -> float:
    """Return the percentage of `points` within `SURFACE_DISTANCE_THRESHOLD` of `mesh`, both in grid coordinates."""
    distances, _ = KDTree(sample_surface(mesh, SURFACE_POINT_COUNT, 0)).query(points)
    return 100 * float((distances < SURFACE_DISTANCE_THRESHOLD).mean())


class CaseResult(NamedTuple):
    partial_shape: Trimesh | np.ndarray
    completed_shape: Tsdf
    baseline_row: int
    metrics: dict[str, float]  # those specific to the input type


@dataclass(frozen=True)
class CompletionEvaluator:
    """Scores one of `COMPLETION_MODES`. The model and the baseline both get the ground-truth placement."""

    model: Model
    case_loader: CaseLoader
    baseline: RetrievalBaseline
    mode: str

    @property
    def resolution(self) -> int:
        """64, or 32 for a cascade mode of a model without super-resolution to 64³."""
        is_missing = self.model.upsampler.list_missing_resolutions(BASE_RESOLUTION, AUTOENCODER_RESOLUTION)
        return BASE_RESOLUTION if self.mode != "text" and is_missing else AUTOENCODER_RESOLUTION

    def read_occupancy(self, row: int, resolution: int | None = None) -> np.ndarray:
        return self.case_loader.store.read_grids(resolution or self.resolution, [row])[0] < 0

    def voxelize_mesh(self, mesh: Trimesh) -> np.ndarray:
        settings = self.model.grid.for_partial_shapes
        return compute_signed_distances(mesh.vertices.clip(-1, 1), mesh.faces, AUTOENCODER_RESOLUTION, settings) < 0

    def measure_placement_error(self, partial_shape: Trimesh | np.ndarray, ground_truth_plan: EditingPlan) -> float:
        """Return the mean displacement of the input under the default placement, in percent of the longest side."""
        placed_input = ground_truth_plan.placed_input
        points = placed_input.placement.frame.to_source(placed_input.points)
        default_plan = self.model.plan_editing(partial_shape, ground_truth_plan.prompt, self.resolution, mode=self.mode)
        displacements = default_plan.placed_input.placement.frame.to_grid(points) - points
        return np.linalg.norm(displacements, axis=1).mean() / (LONGEST_SIDE / 100)

    def complete_half(self, case: Case, case_index: int) -> CaseResult | None:
        """Return None if `case` has no usable half."""
        if (half := case.clip_to_half(case_index)) is None:
            return None
        half_name, partial_mesh = half
        prompt = case.caption if self.mode == "text" else ""
        plan = self.model.plan_editing(
            partial_mesh, prompt, self.resolution, keep=half_name, place=case.centered_box, mode=self.mode
        )
        shape, known_region = sample_once(plan, case.row), parse_keep_region(half_name, Frame())
        baseline_row = self.baseline.match_grid(
            self.read_occupancy(case.row, BASE_RESOLUTION), known_region.compute_cell_depths(BASE_RESOLUTION) > 1
        )
        missing_mask = known_region.compute_cell_depths(self.resolution) < 0
        known_mask = known_region.compute_cell_depths(AUTOENCODER_RESOLUTION) > 0
        missing_target = self.read_occupancy(case.row)[missing_mask]
        known_target = self.voxelize_mesh(case.mesh)[known_mask]
        known_iou = 0 if shape.is_empty else compute_iou(self.voxelize_mesh(shape.to_mesh())[known_mask], known_target)
        metrics = {
            "known_iou": known_iou,
            "missing_iou": compute_iou(shape.occupancy[missing_mask], missing_target),
            "baseline_missing_iou": compute_iou(self.read_occupancy(baseline_row)[missing_mask], missing_target),
            "placement_error": self.measure_placement_error(partial_mesh, plan),
        }
        return CaseResult(partial_mesh, shape, baseline_row, metrics)

    def complete_cloud(self, case: Case, case_index: int) -> CaseResult:
        cloud = self.case_loader.sample_partial_cloud(case, case_index)
        plan = self.model.plan_editing(cloud, "", self.resolution, place=case.centered_box, straighten=False)
        shape = sample_once(plan, case.row)
        metrics = {
            "on_input": 0 if shape.is_empty else compute_on_surface_percentage(cloud, shape.to_mesh()),
            "placement_error": self.measure_placement_error(cloud, plan),
        }
        return CaseResult(cloud, shape, self.baseline.match_cloud(cloud), metrics)

    def score_cases(self, cases: Iterable[Case]) -> TaskEvaluation:
        complete_case = self.complete_cloud if self.mode == "points" else self.complete_half
        metric_values: dict[str, list[float]] = defaultdict(list)
        validities = []
        examples: list[Example] = []
        for case_index, case in enumerate(cases):
            if (result := complete_case(case, case_index)) is None:
                continue
            target = self.read_occupancy(case.row)
            iou = compute_iou(result.completed_shape.occupancy, target)
            baseline_iou = compute_iou(self.read_occupancy(result.baseline_row), target)
            metrics = result.metrics | {"iou": iou, "baseline_iou": baseline_iou, "gain": iou - baseline_iou}
            for key, value in metrics.items():
                metric_values[key].append(value)
            validities.append(check_mesh_validity(result.completed_shape))
            if len(examples) < MAX_EXAMPLE_COUNT:
                label = case.caption if self.mode == "text" else case.category
                examples.append(Example(label, result.partial_shape, [result.completed_shape]))
        scores: Scores = dict.fromkeys(("iou", "known_iou", "baseline_iou"))
        scores |= {key: estimate_mean(values) for key, values in metric_values.items()}
        if validities:
            scores |= score_mesh_validity(validities)
        return TaskEvaluation(scores, len(validities), examples)


@dataclass(frozen=True)
class TaskRunner:
    """Runs each completion and editing task that `model` supports on at most `max_shape_count` shapes of `split`."""

    model: Model
    case_loader: CaseLoader
    split: str
    max_shape_count: int
    progress: Progress

    def track_cases(self, shapes: pd.DataFrame, label: str) -> Iterator[Case]:
        return track_progress(self.case_loader.load_cases(shapes), len(shapes), label, self.progress)

    def evaluate_completion(self, mode: str, categories: Sequence[str]) -> TaskEvaluation:
        store = self.case_loader.store
        shapes = store.select_shapes(self.split, categories)[: self.max_shape_count]
        baseline = RetrievalBaseline(store, store.select_shapes("train", categories))
        evaluator = CompletionEvaluator(self.model, self.case_loader, baseline, mode)
        return evaluator.score_cases(self.track_cases(shapes, f"Completing ({mode})"))

    def evaluate_editing(self, categories: Sequence[str], mentions: pd.DataFrame | None) -> dict[str, TaskEvaluation]:
        """Return `edit` if every shape has a caption, and `legs` if the split has built-in chairs.

        Only the categories in `mentions` are used, unless it is None or the split has none of them.
        """
        held_out = self.case_loader.store.select_shapes(self.split, categories)
        if mentions is not None:
            annotated = held_out[held_out["category"].isin(mentions["category"])]
            held_out, mentions = (annotated, mentions) if len(annotated) else (held_out, None)
        evaluations = {}
        shapes = held_out[: self.max_shape_count]
        captions = [case.caption for case in self.case_loader.load_cases(shapes)]
        if all(captions):
            rotated_captions = captions[1:] + captions[:1]  # each shape gets the caption of the next one
            evaluations["edit"] = score_edits(
                self.model, self.track_cases(shapes, "Editing"), rotated_captions, mentions
            )
        chairs = held_out[held_out["category"] == "chair"][: max(self.max_shape_count // 2, 1)]
        if mentions is not None and len(chairs):
            evaluations["legs"] = score_leg_completions(self.model, self.track_cases(chairs, "Completing legs"))
        return evaluations

    def evaluate_tasks(
        self, text_categories: Sequence[str], completion_categories: Sequence[str], mentions: pd.DataFrame | None
    ) -> dict[str, TaskEvaluation]:
        """The two category lists are those that the text model and the completion networks were trained on."""
        evaluations = {}
        if self.model.text:
            evaluations["text"] = self.evaluate_completion("text", text_categories)
            evaluations |= self.evaluate_editing(text_categories, mentions)
        for mode in self.model.completion_generators:
            evaluations[mode] = self.evaluate_completion(mode, completion_categories)
        return evaluations


def extract_task_values(evaluations: Mapping[str, TaskEvaluation]) -> dict[str, Any]:
    """Return the metric values of each task. A completion mode that was not trained is None."""
    values = {task: extract_values(evaluation.scores) for task, evaluation in evaluations.items()}
    return dict.fromkeys(COMPLETION_MODES) | values
