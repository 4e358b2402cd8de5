"""Assemble a project's tables, figures and HTML report from the outputs of the other stages."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_records
from shapewright.generation.model import Model
from shapewright.generation.text import TextGenerator
from shapewright.geometry.grid import Tsdf
from shapewright.pipeline import paths
from shapewright.reporting.completion_figures import copy_example_grids
from shapewright.reporting.data_report import create_count_table, create_skipped_table
from shapewright.reporting.figures import plot_training_curves
from shapewright.reporting.images import ReportFigure
from shapewright.reporting.model_figures import (
    CascadeFigureWriter,
    RefinementFigureWriter,
    TextFigureWriter,
    read_cascade_viewer_shapes,
)
from shapewright.reporting.page import write_page
from shapewright.reporting.published_tables import create_published_tables
from shapewright.reporting.result_tables import (
    VARIANT_LABELS,
    create_ablation_tables,
    create_autoencoder_table,
    create_completion_tables,
    create_superres_table,
    create_surface_table,
    create_text_tables,
    create_voxel_tables,
)
from shapewright.reporting.tables import Table
from shapewright.runtime.progress import Progress, track_progress


@dataclass
class ReportContents:
    score_tables: list[Table] = field(default_factory=list)
    figures: list[Iterator[ReportFigure]] = field(default_factory=list)  # lazy: iterating one renders it
    viewer_shapes: list[Iterable[tuple[str, Tsdf]]] = field(default_factory=list)
    curve_paths: list[Path] = field(default_factory=list)
    protocol: dict[str, Any] = field(default_factory=dict)

    def add_text_samples(self, evaluation: Mapping[str, Any], writer: TextFigureWriter) -> None:
        """Add the scores and figures of the samples of prompts, whichever model generated them."""
        self.score_tables += create_text_tables(evaluation)
        neighbors = read_records(paths.NEAREST)
        self.figures += [
            writer.write_prompts(),
            writer.write_gallery(),
            writer.write_diversity(),
            writer.write_nearest_neighbors("copies", "Nearest training shapes", writer.sample_store, neighbors),
        ]
        self.viewer_shapes.append(writer.read_viewer_shapes())
        self.curve_paths.append(paths.CURVES / "classifier.csv")
        self.protocol["text"] = evaluation["protocol"]

    def add_latent_model(
        self, evaluation: Mapping[str, Any], writer: TextFigureWriter, generator: TextGenerator
    ) -> None:
        """Add the autoencoder, the latent denoiser's curve and its ablation."""
        ablation = json.loads(paths.ABLATION_RESULTS.read_bytes())
        self.score_tables += [*create_autoencoder_table(evaluation), *create_ablation_tables(ablation)]
        variant_stores = {
            VARIANT_LABELS[name]: ShapeStore.open(paths.ABLATION / f"{name}.zarr")
            for name in ablation.get("scores", ())
        }
        self.figures += [writer.write_ablation(variant_stores), writer.write_reconstructions(generator)]
        self.curve_paths += [paths.CURVES / f"{name}.csv" for name in ("autoencoder", "text")]

    def add_cascade(self, model: Model, store: ShapeStore) -> None:
        cascade = json.loads(paths.CASCADE_RESULTS.read_bytes())
        self.score_tables += [*create_voxel_tables(cascade), *create_superres_table(cascade)]
        writer = CascadeFigureWriter(paths.FIGURES, store, model.upsampler)
        sample_resolution = cascade["protocol"]["resolution"]
        for name, generator in model.voxel_generators.items():
            sample_store = ShapeStore.open(paths.CASCADE_SAMPLES / f"{name}.zarr")
            neighbors = read_records(paths.CASCADE_NEAREST / f"{name}.json")
            title = f"Nearest training shapes, model {name}"
            self.figures += [
                writer.write_gallery(name, sample_store, sample_resolution),
                writer.write_nearest_neighbors(f"copies-{name}", title, sample_store, neighbors, sample_resolution),
            ]
            self.viewer_shapes.append(read_cascade_viewer_shapes(name, sample_store, sample_resolution))
            self.curve_paths.append(paths.CASCADE_CURVES / f"voxel-{name}.csv")
            if generator.descriptor_generator:
                self.curve_paths.append(paths.CASCADE_CURVES / f"prior-{name}.csv")
        if model.voxel_generators:
            generator = max(model.voxel_generators.values(), key=lambda generator: len(generator.categories))
            self.figures += [writer.write_resolutions(generator), writer.write_denoising(generator)]
        for resolution in model.upsampler.networks:
            self.figures.append(writer.write_superres(resolution, cascade["protocol"]["split"]))
            self.curve_paths.append(paths.CASCADE_CURVES / f"superres-{resolution}.csv")
        model_protocols = {name: record["protocol"] for name, record in cascade["runs"].items()}
        self.protocol["cascade"] = cascade["protocol"] | {"runs": model_protocols}

    def add_completion(self, model: Model) -> None:
        self.score_tables += create_completion_tables(json.loads(paths.COMPLETION_RESULTS.read_bytes()))
        self.figures.append(copy_example_grids(paths.COMPLETION_IMAGES, paths.FIGURES))
        self.curve_paths.append(paths.CURVES / "placer.csv")
        self.curve_paths += [paths.CASCADE_CURVES / f"completion-{mode}.csv" for mode in model.completion_generators]


def write_report(model: Model, store: ShapeStore, progress: Progress) -> None:
    """Write `paths.TABLES`, `paths.FIGURES` and `paths.PAGE`, covering the networks that `model` has."""
    contents = ReportContents()
    if evaluation := json.loads(paths.EVALUATION.read_bytes()):  # empty if no model serves prompts
        writer = TextFigureWriter(paths.FIGURES, store, ShapeStore.open(paths.SAMPLES))
        contents.add_text_samples(evaluation, writer)
        if model.text:
            contents.add_latent_model(evaluation, writer, model.text)
    if model.voxel_generators or model.upsampler.networks:
        contents.add_cascade(model, store)
    if model.placer:
        contents.add_completion(model)
    contents.score_tables += create_surface_table(json.loads(paths.SURFACE_RESULTS.read_bytes()))
    viewer_shapes = [(label, model.attach_refiner(shape)) for label, shape in chain(*contents.viewer_shapes)]
    if model.refiner:
        contents.figures.append(RefinementFigureWriter(paths.FIGURES, store).write_refinement(viewer_shapes))
        contents.curve_paths.append(paths.CURVES / "refiner.csv")
    data_tables = [
        create_count_table(store.table, read_records(paths.CAPTIONS)),
        create_skipped_table([paths.CATALOG_SKIPPED, paths.GRIDS_SKIPPED]),
    ]
    published_tables = create_published_tables()
    for table in (*contents.score_tables, *data_tables, *published_tables):
        table.write_files(paths.TABLES)
    figures = track_progress(contents.figures, len(contents.figures), "Rendering figures", progress)
    sections: dict[str, Sequence[Table | ReportFigure]] = {
        "Scores": contents.score_tables,
        "Shapes": list(chain.from_iterable(figures)),
        "Training": [plot_training_curves(paths.FIGURES / "curves.png", contents.curve_paths)],
        "Data": data_tables,
        "Published results": published_tables,
    }
    write_page(paths.PAGE, "Shapewright report", sections, viewer_shapes, contents.protocol)
