"""Image grids of completion and editing. `evaluate_completion` imports this module, so it holds no table code."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import copyfile

import numpy as np
from trimesh import Trimesh

from shapewright.geometry.grid import Tsdf
from shapewright.reporting.images import ReportFigure, render_input, render_shape, write_image_grid

MAX_COLUMN_COUNT = 8
TASK_DESCRIPTIONS = {  # title and note
    "text": ("Completion from text", "Half of a held-out shape, and its completion conditioned on the caption."),
    "legs": ("Legs with two prompts", "Chair legs with the default placement, and one completion per prompt."),
    "edit": ("Editing", "A held-out shape, and its edits at low, default and high strength."),
    "voxels": ("Completion from a grid", "Half of a held-out shape, and its completion."),
    "points": ("Completion from points", "A crop or a single-view scan of a held-out shape, and its completion."),
}


def write_example_grid(
    image_directory: Path, task: str, examples: Sequence[tuple[str, Trimesh | np.ndarray, list[Tsdf]]]
) -> None:
    """Write `task`.png, unless `examples` is empty. Each example is a label, an input and its results."""
    if not examples:
        return
    images = [image for _, source, results in examples for image in (render_input(source), *map(render_shape, results))]
    label_span, labels = len(images) // len(examples), [label for label, _, _ in examples]
    column_count, title = MAX_COLUMN_COUNT // label_span * label_span, ". ".join(TASK_DESCRIPTIONS[task])
    write_image_grid(image_directory / f"{task}.png", images, column_count, labels, label_span, title)


def copy_example_grids(image_directory: Path, figure_directory: Path) -> Iterator[ReportFigure]:
    """Copy the files of `write_example_grid` into the report's `figure_directory`."""
    figure_directory.mkdir(parents=True, exist_ok=True)
    for task, (title, note) in TASK_DESCRIPTIONS.items():
        if (path := image_directory / f"{task}.png").exists():
            yield ReportFigure(copyfile(path, figure_directory / f"completion-{task}.png"), title, note)
