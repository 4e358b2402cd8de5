"""Loading the generator that serves prompts: the cascade of `prompt_run` if it can, and otherwise the latent model."""

from shapewright.config.model import CascadeTextMetadata
from shapewright.config.params import Params, find_prompt_run
from shapewright.datasets.shapes import ShapeStore
from shapewright.generation.cascade_text import CascadeTextGenerator, PromptGenerator
from shapewright.pipeline import paths
from shapewright.pipeline.cascade_models import load_upsampler, load_voxel_generator
from shapewright.pipeline.text_model import describe_captions, load_text_generator


def load_cascade_text_generator(params: Params) -> CascadeTextGenerator | None:
    if not params.text.enabled or (run := find_prompt_run(params)) is None:
        return None
    store = ShapeStore.open(paths.GRIDS)
    shapes = store.select_shapes("train", params.voxel.runs[run].categories)
    metadata = CascadeTextMetadata(run=run, **describe_captions(params, shapes))
    generator = load_voxel_generator(params, store.settings, run)
    return CascadeTextGenerator(metadata, generator, load_upsampler(params, store.settings), generator.device)


def load_prompt_generator(params: Params) -> PromptGenerator:
    return load_cascade_text_generator(params) or load_text_generator(params)
