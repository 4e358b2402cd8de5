"""Measure whether samples follow human captions: IoU with the captioned shape, against shuffled captions.

python -m benchmarks.captions PROJECT

Captions are shuffled within each category. Confidence intervals are over shapes.
"""

from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path

import numpy as np
import typer

from benchmarks.timing import print_header, print_row
from shapewright.config.params import read_params
from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.text_metrics import find_shuffled_pairs
from shapewright.generation.text import TextRequest
from shapewright.geometry.grid import Tsdf
from shapewright.metrics.intervals import estimate_mean
from shapewright.metrics.solid_voxels import compute_iou_matrix, voxelize_solid
from shapewright.pipeline import paths
from shapewright.pipeline.text_model import load_text_generator


def voxelize_shapes(shapes: Iterable[Tsdf]) -> np.ndarray:
    return np.array([voxelize_solid(None if shape.is_empty else shape.to_mesh()) for shape in shapes])


def main(project: Path) -> None:
    with chdir(project):
        params = read_params(paths.PARAMS)
        store, embeddings = ShapeStore.open(paths.GRIDS), Embeddings.open(paths.EMBEDDINGS)
        generator = load_text_generator(params)
        held_out = store.select_shapes(params.sample.split).reset_index(names="reference")
        pairs = held_out.merge(embeddings.table.query("given"), on="id")
        references = voxelize_shapes(read_tsdfs(store, 64, store.table.loc[pairs["reference"]]))
    requests = [TextRequest(embeddings.get_sequence(text), (0, index)) for index, text in enumerate(pairs["text"])]
    shapes = generator.sample_shapes(requests, embeddings.get_sequence(0), generator.metadata.sampler)
    ious = compute_iou_matrix(voxelize_shapes(shapes), references)
    shuffled_ious = ious.mean(axis=0, where=find_shuffled_pairs(pairs, pairs))
    means = pairs.assign(matched=ious.diagonal(), shuffled=shuffled_ious).groupby("id")[["matched", "shuffled"]].mean()
    columns = means["matched"], means["shuffled"], means["matched"] - means["shuffled"]
    print_header("Shapes", "Captions", "IoU", "Shuffled", "Difference")
    print_row(len(means), len(pairs), *(f"{estimate_mean(column.to_numpy()):.3f}" for column in columns))


if __name__ == "__main__":
    typer.run(main)
