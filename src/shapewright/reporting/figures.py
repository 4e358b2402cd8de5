"""Figures that need no model: image grids of stored shapes, and training curves."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.reporting.images import ReportFigure, render_shape, write_image_grid

GRID_COLUMN_COUNT = 8
CURVE_COLUMN_COUNT = 3
MAX_NEIGHBOR_PAIR_COUNT = 16


def render_stored_shapes(
    store: ShapeStore, shapes: pd.DataFrame, resolution: int = AUTOENCODER_RESOLUTION
) -> list[np.ndarray]:
    return [render_shape(shape) for shape in read_tsdfs(store, resolution, shapes)]


def interleave_images(*sequences: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Return the first image of each sequence, then the second of each, and so on."""
    return [image for group in zip(*sequences, strict=True) for image in group]


def select_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices of a sequence of `length`, including both ends."""
    return np.unique(np.linspace(0, length - 1, min(max_count, length)).round().astype(int))


@dataclass(frozen=True)
class FigureWriter:
    """Each `write_` method is a generator that writes and yields one figure, or none if it would have no images."""

    output_directory: Path
    real_store: ShapeStore

    def write_figure(
        self,
        name: str,
        title: str,
        note: str,
        images: Sequence[np.ndarray],
        labels: Sequence[str],
        column_count: int = GRID_COLUMN_COUNT,
    ) -> Iterator[ReportFigure]:
        """`images` is divided equally among `labels`."""
        if images:
            path = self.output_directory / f"{name}.png"
            write_image_grid(path, images, column_count, list(labels), len(images) // len(labels), f"{title}. {note}")
            yield ReportFigure(path, title, note)

    def write_nearest_neighbors(
        self,
        name: str,
        title: str,
        sample_store: ShapeStore,
        nearest_neighbors: pd.DataFrame,
        resolution: int = AUTOENCODER_RESOLUTION,
    ) -> Iterator[ReportFigure]:
        """`nearest_neighbors` has the columns `sample` and `training` (store rows), `distance` and `flagged`."""
        ranked_pairs = nearest_neighbors.query("training >= 0").sort_values("distance")
        pairs = ranked_pairs.iloc[select_spaced_indices(len(ranked_pairs), MAX_NEIGHBOR_PAIR_COUNT)]
        samples, neighbors = sample_store.table.loc[pairs["sample"]], self.real_store.table.loc[pairs["training"]]
        labels = [
            f"{shape_id} (flagged as memorized)" if is_flagged else shape_id
            for shape_id, is_flagged in zip(neighbors["id"], pairs["flagged"], strict=True)
        ]
        images = interleave_images(
            render_stored_shapes(sample_store, samples, resolution),
            render_stored_shapes(self.real_store, neighbors, resolution),
        )
        note = "Samples (left) and their nearest training shapes (right), by increasing distance."
        yield from self.write_figure(name, title, note, images, labels)


def plot_training_curves(path: Path, curve_paths: Sequence[Path]) -> ReportFigure:
    """Plot the losses of each CSV file in `curve_paths` that has rows."""
    curves = {curve_path.stem: curve for curve_path in curve_paths if len(curve := pd.read_csv(curve_path))}
    row_count, column_count = math.ceil(len(curves) / CURVE_COLUMN_COUNT), min(len(curves), CURVE_COLUMN_COUNT)
    figure = Figure(figsize=(4.4 * column_count, 3.2 * row_count), layout="constrained")
    for subplot_index, (name, curve) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(row_count, column_count, subplot_index)
        axes.plot(curve["step"], curve["loss"], ".-", label="training")
        axes.plot(curve["step"], curve["val_loss"], ".-", label="validation")
        axes.axvline(curve.query("kept == 1")["step"].max(), color="gray", linestyle=":", label="best checkpoint")
        axes.set(title=name, xlabel="step", ylabel="loss", yscale="log")
        axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    return ReportFigure(path, "Training curves", "The validation loss is computed with the EMA weights.")
