"""Sample the text model for held-out captions and gallery prompts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.text_samples import list_gallery_prompts, write_text_samples
from shapewright.pipeline import paths
from shapewright.pipeline.prompt_model import load_prompt_generator
from shapewright.pipeline.resume import open_resumable_output
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    store, embeddings = ShapeStore.open(paths.GRIDS), Embeddings.open(paths.EMBEDDINGS)
    generator = load_prompt_generator(params)
    gallery_prompts = list_gallery_prompts(generator, params.sample)
    with open_resumable_output(paths.SAMPLES, "sample") as path:
        write_text_samples(path, generator, store, embeddings, params.sample, gallery_prompts, progress)
