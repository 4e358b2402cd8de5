"""Score the normals and sharp edges of the exported model's meshes, beside direct voxelization."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore, interleave_categories
from shapewright.datasets.source_points import read_source_meshes
from shapewright.evaluation.results import extract_values, serialize_scores, write_json
from shapewright.evaluation.sharpness import score_surfaces, select_output_path
from shapewright.generation.model import load_model
from shapewright.pipeline import paths
from shapewright.pipeline.definition import write_placeholder_outputs
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    split, path = params.sample.split, select_output_path(load_model(paths.MODEL))
    table = ShapeStore.open(paths.GRIDS).table
    held_out = interleave_categories(table[table["split"] == split])
    meshes = list(islice(read_source_meshes(paths.MESH_ARCHIVE, held_out), params.evaluate.surface_shapes))
    if not (path and meshes):
        write_placeholder_outputs("evaluate_surfaces", "nothing to score")
        return
    scores = score_surfaces(path, meshes, progress)
    protocol = {"split": split, "shapes": len(meshes), "path": path.description, "resolution": path.resolution}
    write_json(paths.METRICS / "surfaces.json", {name: extract_values(values) for name, values in scores.items()})
    records = {name: serialize_scores(values) for name, values in scores.items()}
    write_json(paths.SURFACE_RESULTS, {"scores": records, "protocol": protocol})
