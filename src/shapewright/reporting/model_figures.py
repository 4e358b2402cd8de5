"""Figures of the text model and the cascade. Samples are shown without cherry-picking or postprocessing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import pandas as pd

from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION
from shapewright.datasets.shapes import ShapeStore, interleave_categories
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.generation.cascade import Upsampler
from shapewright.generation.text import TextGenerator
from shapewright.generation.voxel import VoxelGenerator, VoxelRequest
from shapewright.geometry.grid import Tsdf
from shapewright.reporting.figures import (
    GRID_COLUMN_COUNT,
    FigureWriter,
    interleave_images,
    render_stored_shapes,
    select_spaced_indices,
)
from shapewright.reporting.images import ReportFigure, render_cross_section, render_shape

MAX_PROMPT_COUNT = 24
MAX_CATEGORY_COUNT = 13


@dataclass(frozen=True)
class TextFigureWriter(FigureWriter):
    sample_store: ShapeStore

    @property
    def first_samples(self) -> pd.DataFrame:
        """The first sample of each held-out prompt, with the first seed."""
        return StoredSamples(self.sample_store, self.real_store).sample_sets[0]

    def write_prompts(self) -> Iterator[ReportFigure]:
        samples = self.first_samples[:MAX_PROMPT_COUNT]
        references = self.real_store.table.loc[samples["reference"]]
        images = interleave_images(
            render_stored_shapes(self.sample_store, samples), render_stored_shapes(self.real_store, references)
        )
        note = "Each sample (left) and the held-out shape that its caption describes (right)."
        yield from self.write_figure("prompts", "Held-out prompts", note, images, samples["caption"])

    def write_gallery(self) -> Iterator[ReportFigure]:
        samples = self.sample_store.table.query("reference < 0")
        images, labels = render_stored_shapes(self.sample_store, samples), samples.query("draw == 0")["caption"]
        yield from self.write_figure("gallery", "Gallery", "Four samples per prompt.", images, labels)

    def write_diversity(self) -> Iterator[ReportFigure]:
        samples = StoredSamples(self.sample_store, self.real_store).table.query("draw < 8")
        samples = samples.groupby(["seed", "prompt"]).filter(lambda group: len(group) == 8)[: 6 * 8]
        images, labels = render_stored_shapes(self.sample_store, samples), samples.query("draw == 0")["caption"]
        yield from self.write_figure("diversity", "Diversity", "Eight samples per held-out prompt.", images, labels)

    def write_reconstructions(self, generator: TextGenerator) -> Iterator[ReportFigure]:
        references = interleave_categories(self.real_store.table.loc[self.first_samples["reference"]])[:16]
        shapes = list(read_tsdfs(self.real_store, AUTOENCODER_RESOLUTION, references))
        reconstructions = map(generator.reconstruct_shape, shapes)
        images = interleave_images(map(render_shape, shapes), map(render_shape, reconstructions))
        note = "Held-out shapes (left) and the autoencoder's reconstructions (right)."
        yield from self.write_figure("reconstructions", "Reconstructions", note, images, references["id"])

    def write_ablation(self, variant_stores: Mapping[str, ShapeStore]) -> Iterator[ReportFigure]:
        samples = self.first_samples[:12]
        images = interleave_images(*(render_stored_shapes(store, samples) for store in variant_stores.values()))
        note = f"From left to right: {'; '.join(variant_stores)}."
        yield from self.write_figure("ablation", "Ablation", note, images, samples["caption"])

    def read_viewer_shapes(self) -> Iterator[tuple[str, Tsdf]]:
        """Return labeled shapes for the 3D viewer: the first sample of some gallery and held-out prompts."""
        gallery_samples = self.sample_store.table.query("reference < 0 and draw == 0")
        samples = pd.concat([gallery_samples[:12], self.first_samples[:12]])
        return zip(samples["caption"], read_tsdfs(self.sample_store, AUTOENCODER_RESOLUTION, samples), strict=True)


@dataclass(frozen=True)
class CascadeFigureWriter(FigureWriter):
    upsampler: Upsampler

    def write_gallery(self, model_name: str, sample_store: ShapeStore, resolution: int) -> Iterator[ReportFigure]:
        """Show one row for each of the largest categories, or four rows if there is only one category."""
        categories = sample_store.table["category"].value_counts().index[:MAX_CATEGORY_COUNT]
        samples_per_category = GRID_COLUMN_COUNT * (4 if len(categories) == 1 else 1)
        samples = sample_store.table[sample_store.table["category"].isin(categories)]
        samples = samples.groupby("category").head(samples_per_category).sort_values("category", kind="stable")
        images = render_stored_shapes(sample_store, samples, resolution)
        title, note = f"Cascade samples, model {model_name}", f"The first samples of each category, at {resolution}³."
        yield from self.write_figure(f"cascade-{model_name}", title, note, images, samples["category"])

    def write_resolutions(self, generator: VoxelGenerator) -> Iterator[ReportFigure]:
        resolutions = [
            resolution
            for resolution in (32, 64, 128)
            if not self.upsampler.list_missing_resolutions(BASE_RESOLUTION, resolution)
        ]
        categories = islice(cycle(generator.categories or [""]), 6)
        requests = [VoxelRequest(category, (index,)) for index, category in enumerate(categories)]
        shapes = generator.sample_shapes(requests, generator.metadata.sampler)
        images = [
            render_shape(self.upsampler(shape, resolution, request.seed))
            for shape, request in zip(shapes, requests, strict=True)
            for resolution in resolutions
        ]
        labels = [f"{request.category} {resolution}³" for request in requests for resolution in resolutions]
        title = "One shape at each resolution"
        note = "Each sample of the voxel model, and the output of each super-resolution model."
        yield from self.write_figure("resolutions", title, note, images, labels, 2 * len(resolutions))

    def write_denoising(self, generator: VoxelGenerator) -> Iterator[ReportFigure]:
        trace = generator.trace_sampling(VoxelRequest(None, (0,)))
        steps = select_spaced_indices(len(trace), GRID_COLUMN_COUNT)
        images = [render_cross_section(trace[step][0]) for step in steps]
        images += [render_shape(trace[step][1]) for step in steps]
        labels = [f"step {step + 1} of {len(trace)}" for step in steps] * 2
        note = "Top: a cross-section of the noisy grid. Bottom: the network's estimate of the clean shape."
        yield from self.write_figure("denoising", "Denoising", note, images, labels, len(steps))

    def write_superres(self, resolution: int, split: str) -> Iterator[ReportFigure]:
        shapes = self.real_store.filter_by_resolution(resolution, self.real_store.select_shapes(split))[:6]
        coarse_shapes = list(read_tsdfs(self.real_store, resolution // 2, shapes))
        images = interleave_images(
            map(render_shape, coarse_shapes),
            [render_shape(self.upsampler(shape, resolution, (0,))) for shape in coarse_shapes],
            render_stored_shapes(self.real_store, shapes, resolution),
        )
        title = f"Super-resolution to {resolution}³"
        note = f"Held-out shapes at {resolution // 2}³, after super-resolution, and the ground truth at {resolution}³."
        yield from self.write_figure(f"superres-{resolution}", title, note, images, shapes["id"], 6)


@dataclass(frozen=True)
class RefinementFigureWriter(FigureWriter):
    def write_refinement(self, labeled_shapes: Sequence[tuple[str, Tsdf]]) -> Iterator[ReportFigure]:
        labeled_shapes = labeled_shapes[:GRID_COLUMN_COUNT]
        images = [
            render_shape(variant) for _, shape in labeled_shapes for variant in (replace(shape, refiner=None), shape)
        ]
        note = "Samples as the other figures show them (left), and sharpened as the commands write them (right)."
        yield from self.write_figure("refinement", "Refinement", note, images, [label for label, _ in labeled_shapes])


def read_cascade_viewer_shapes(
    model_name: str, sample_store: ShapeStore, resolution: int
) -> Iterator[tuple[str, Tsdf]]:
    """Return labeled shapes for the 3D viewer: the first sample of up to six categories."""
    samples = sample_store.table.drop_duplicates("category")[:6]
    labels = [f"{category or 'unconditional'} (cascade, model {model_name})" for category in samples["category"]]
    return zip(labels, read_tsdfs(sample_store, resolution, samples), strict=True)
