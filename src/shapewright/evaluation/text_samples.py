"""Sample the text model for held-out captions and gallery prompts. It imports no metric, so metric edits reuse it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shapewright.config.evaluation import SampleSettings
from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.naming import format_caption
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import write_tsdfs
from shapewright.evaluation.text_prompts import create_sample_table, select_prompts
from shapewright.generation.cascade_text import CascadeTextGenerator, PromptGenerator
from shapewright.generation.text import TextRequest
from shapewright.geometry.grid import Tsdf
from shapewright.runtime.progress import Progress

MAX_CATEGORY_PROMPT_COUNT = 24


def list_gallery_prompts(generator: PromptGenerator, settings: SampleSettings) -> list[str]:
    """Return `settings.prompts`, or if it is empty one prompt for each of the largest categories."""
    category_prompts = list(filter(None, map(format_caption, generator.metadata.categories)))
    return list(settings.prompts) or category_prompts[:MAX_CATEGORY_PROMPT_COUNT]


def describe_generator(generator: PromptGenerator) -> dict[str, Any]:
    """Return the protocol entries of the settings that `write_text_samples` takes from `generator`."""
    route = "prior" if isinstance(generator, CascadeTextGenerator) else "latent"
    text_encoder = generator.metadata.text_encoder.model_dump()
    return {"route": route, "sampler": generator.sampler.model_dump(), "text_encoder": text_encoder}


def write_text_samples(
    path: Path,
    generator: PromptGenerator,
    store: ShapeStore,
    embeddings: Embeddings,
    settings: SampleSettings,
    gallery_prompts: Sequence[str],
    progress: Progress,
) -> None:
    """Write a store of samples, with no postprocessing or retries: an invalid or empty one counts against the model.

    `create_sample_table` describes its table.
    """
    held_out = select_prompts(store, embeddings.table, settings)
    token_sequences = [embeddings.get_sequence(text_index) for text_index in held_out["text"]]
    token_sequences += generator.embed_prompts(gallery_prompts)
    table = create_sample_table(held_out, gallery_prompts, settings)
    requests = [
        TextRequest(token_sequences[prompt_index], (seed, prompt_index, repeat_index))
        for seed, prompt_index, repeat_index in table[["seed", "prompt", "draw"]].to_numpy().tolist()
    ]

    def sample_shapes(start_row: int) -> Iterator[Tsdf]:
        return generator.sample_shapes(requests[start_row:], embeddings.get_sequence(0), generator.sampler)

    write_tsdfs(path, generator.grid, sample_shapes, table, "Sampling", progress)
