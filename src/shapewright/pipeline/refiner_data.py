"""The refiner's examples, from a project's source meshes and trained networks."""

from __future__ import annotations

import math
import shutil
from itertools import islice
from typing import TYPE_CHECKING

from shapewright.config.training import RefinerTraining
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.source_points import read_source_meshes
from shapewright.geometry.settings import GridSettings
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.superres import Superres
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.pipeline.definition import write_placeholder_outputs
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress, track_progress
from shapewright.training.surface_examples import ExampleGenerator, SurfaceExamples

if TYPE_CHECKING:
    from shapewright.config.params import Params

TRAINING_SHAPES_PER_VAL_SHAPE = 8


def load_example_generator(params: Params, grid: GridSettings) -> ExampleGenerator:
    device, has_autoencoder = select_device(), params.text.enabled and params.text.latent
    autoencoder = load_network(Autoencoder, paths.AUTOENCODER, device) if has_autoencoder else None
    superres_networks: dict[int, Superres] = {
        resolution: load_network(Superres, paths.CASCADE / f"superres-{resolution}/network", device)
        for resolution in params.superres.resolutions
    }
    return ExampleGenerator(grid, autoencoder, superres_networks, params.superres, params.refiner.cascade_share, device)


def create_examples(
    generator: ExampleGenerator, store: ShapeStore, split: str, settings: RefinerTraining, progress: Progress
) -> SurfaceExamples | None:
    """Return the examples of random meshes of `split`, or None if it has only point clouds."""
    seed = settings.training.seed
    shapes = store.select_shapes(split, settings.training.categories).sample(frac=1, random_state=seed)
    count = settings.shapes if split == "train" else math.ceil(settings.shapes / TRAINING_SHAPES_PER_VAL_SHAPE)
    meshes = islice(read_source_meshes(paths.MESH_ARCHIVE, shapes), count)
    tracked_meshes = track_progress(meshes, min(count, len(shapes)), f"Labeling {split} surfaces", progress)
    parts = list(generator.generate_examples(tracked_meshes, seed))
    return SurfaceExamples.concatenate(parts) if parts else None


def keep_initial_weights() -> None:
    """Write the outputs of `train_refiner` without training: its initial weights, if it has any."""
    print("The refiner is not trained, because point clouds have no exact normals.")
    write_placeholder_outputs("train_refiner", "no meshes")
    for path in (paths.INITIAL_WEIGHTS / "refiner").glob("refiner.*"):
        shutil.copyfile(path, paths.REFINER.with_suffix(path.suffix))
