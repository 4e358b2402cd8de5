"""Measure the recall of the `copies` metric on a trained project's training shapes and their reconstructions.

python -m benchmarks.copies PROJECT [--count 300]
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import typer

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.set_similarity import disable_normalization
from shapewright.evaluation.surfaces import SurfaceReader
from shapewright.generation.model import load_model
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import Tsdf
from shapewright.metrics.copies import find_copies
from shapewright.metrics.settings import SetSettings
from shapewright.pipeline import paths
from shapewright.runtime.progress import ignore_progress

SET_SETTINGS = disable_normalization(SetSettings())


def sample_clouds(shapes: Iterable[Tsdf], point_count: int) -> list[np.ndarray | None]:
    """Return a point cloud for each shape, or None for an empty one."""
    return [
        None if shape.is_empty else sample_surface(shape.to_mesh(), point_count, seed)
        for seed, shape in enumerate(shapes)
    ]


def main(project: Path, count: int = 300) -> None:
    store, model = ShapeStore.open(project / paths.GRIDS), load_model(project / paths.MODEL)
    if model.text is None:
        raise typer.BadParameter(f"{project} has no autoencoder. Train it with text.enabled: true.")
    surface_reader = SurfaceReader(AUTOENCODER_RESOLUTION, SET_SETTINGS, project / paths.CACHE, ignore_progress)
    training_clouds = surface_reader.read_clouds(store, store.select_shapes("train"), "")
    held_out_clouds = surface_reader.read_clouds(store, store.select_shapes("val")[:count], "")
    shapes = list(read_tsdfs(store, AUTOENCODER_RESOLUTION, store.select_shapes("train")[:count]))
    for label, queries in (("training shapes", shapes), ("reconstructions", map(model.text.reconstruct_shape, shapes))):
        clouds = sample_clouds(queries, SET_SETTINGS.dense_point_count)
        percentage = find_copies(clouds, held_out_clouds, training_clouds, SET_SETTINGS).share
        print(f"{percentage:.1f} percent of {len(shapes)} {label}, with resampled points, are detected as copies")


if __name__ == "__main__":
    typer.run(main)
