"""Score the exported model's completion and editing on held-out meshes, and render examples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_annotations, read_records
from shapewright.evaluation.completion import TaskRunner, extract_task_values
from shapewright.evaluation.completion_cases import CaseLoader
from shapewright.evaluation.results import write_json
from shapewright.generation.model import load_model
from shapewright.pipeline import paths
from shapewright.reporting.completion_figures import write_example_grid
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    model, store = load_model(paths.MODEL), ShapeStore.open(paths.GRIDS)
    case_loader = CaseLoader(store, paths.MESH_ARCHIVE, read_records(paths.SHAPES), read_records(paths.CAPTIONS))
    runner = TaskRunner(model, case_loader, params.sample.split, params.evaluate.completion_shapes, progress)
    evaluations = runner.evaluate_tasks(
        params.text.training.categories, params.completion.training.categories, read_annotations(paths.MENTIONS)
    )
    paths.COMPLETION_IMAGES.mkdir(parents=True, exist_ok=True)
    for task, evaluation in evaluations.items():
        write_example_grid(paths.COMPLETION_IMAGES, task, evaluation.examples)
    write_json(paths.METRICS / "completion.json", extract_task_values(evaluations))
    write_json(paths.COMPLETION_RESULTS, {task: evaluation.as_dict() for task, evaluation in evaluations.items()})
