"""Score the sharpness of `Model.reconstruct` at 128³, on Sweet Home 3D and on the built-in dataset.

python -m benchmarks.surfaces LIBRARIES [--model DIR]

LIBRARIES is a directory of .sh3f files. Run it in the checkout: it writes reports/benchmarks/surfaces.json and
docs/surfaces.png, which shows the first real meshes that it scores.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from trimesh import Trimesh

from benchmarks.timing import print_header, print_row
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.datasets.sources import list_sweethome_meshes
from shapewright.evaluation.results import serialize_scores, write_json
from shapewright.evaluation.sharpness import OutputPath, score_surfaces
from shapewright.generation.model import Model, load_model
from shapewright.geometry.grid import Frame
from shapewright.geometry.render import render
from shapewright.reporting.images import IMAGE_SIZE, render_shape, write_image_grid
from shapewright.runtime.progress import ignore_progress

RESULTS_PATH, IMAGE_PATH = Path("reports/benchmarks/surfaces.json"), Path("docs/surfaces.png")
REAL_SHAPE_COUNT, CATALOGUE_SHAPE_COUNT, IMAGE_COLUMN_COUNT = 100, 52, 8
CATALOGUE_SEED = 102  # no network was trained or tuned on it


def fit_to_grid(vertices: np.ndarray, faces: np.ndarray) -> Trimesh:
    return Trimesh(Frame.fit(vertices).to_grid(vertices), faces, process=False)


def write_comparison(model: Model, meshes: list[Trimesh]) -> None:
    shapes = [model.reconstruct(mesh) for mesh in meshes]
    images = [render(mesh, IMAGE_SIZE) for mesh in meshes]
    images += [render_shape(replace(shape, refiner=None)) for shape in shapes]
    write_image_grid(IMAGE_PATH, [*images, *map(render_shape, shapes)], len(meshes))


def main(libraries: Path, model_name: Annotated[str, typer.Option("--model")] = "starter") -> None:
    entries, model = list_sweethome_meshes(libraries), load_model(model_name)
    indices = np.random.default_rng(0).choice(len(entries), REAL_SHAPE_COUNT, replace=False)
    sources = {
        "sweethome3d": [entries[index].load() for index in indices],
        "catalogue": generate_furniture(CATALOGUE_SHAPE_COUNT, CATALOGUE_SEED, everyday=True),
    }
    mesh_sets = {name: [fit_to_grid(mesh.vertices, mesh.faces) for mesh in meshes] for name, meshes in sources.items()}
    write_comparison(model, mesh_sets["sweethome3d"][:IMAGE_COLUMN_COUNT])
    print_header("Set", "Variant", "Normals within 5°", "F-score of sharp edges")
    results = {}
    for name, meshes in mesh_sets.items():
        scores = score_surfaces(OutputPath(model, 64, 128), meshes, ignore_progress)
        results[name] = {"shapes": len(meshes), **{key: serialize_scores(values) for key, values in scores.items()}}
        for variant, values in scores.items():
            print_row(name, variant, f"{values['normal_acc']:.1f}", f"{values['edge_fscore']:.2f}")
    write_json(RESULTS_PATH, results)


if __name__ == "__main__":
    typer.run(main)
