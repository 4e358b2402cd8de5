"""Compare the text model's sampler with 50 DDIM steps, on the same weights, val prompts and noise.

python -m benchmarks.samplers PROJECT [--samples 500] [--also METHOD,STEPS,SPACING,GUIDANCE]...
"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from benchmarks.copies import sample_clouds
from benchmarks.timing import print_header, print_row
from shapewright.config.choices import Distance
from shapewright.config.params import read_params
from shapewright.config.training import GuidedSampler
from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_annotations
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.evaluation.text_metrics import compute_attribute_accuracy
from shapewright.evaluation.text_prompts import select_prompts
from shapewright.generation.model import load_model
from shapewright.generation.sampling import SAMPLING_BATCH_SIZE
from shapewright.generation.text import TextRequest
from shapewright.metrics.attributes import attribute_hits
from shapewright.metrics.sets import CloudSet, score_sets
from shapewright.metrics.settings import SetSettings
from shapewright.pipeline import paths

SET_SETTINGS = SetSettings(distances=(Distance.CD,))


def parse_sampler(text: str) -> GuidedSampler:
    """Parse METHOD,STEPS,SPACING,GUIDANCE."""
    return GuidedSampler.model_validate(dict(zip(GuidedSampler.model_fields, text.split(","), strict=True)))


def format_sampler(sampler: GuidedSampler) -> str:
    return ", ".join(map(str, dict(sampler).values()))


def main(project: Path, samples: int = 500, also: Annotated[list[str] | None, typer.Option()] = None) -> None:
    store, embeddings = ShapeStore.open(project / paths.GRIDS), Embeddings.open(project / paths.EMBEDDINGS)
    generator, mentions = load_model(project / paths.MODEL).text, read_annotations(project / paths.MENTIONS)
    if generator is None:
        raise typer.BadParameter(f"{project} has no text model. Train it with text.enabled: true.")
    settings = read_params(project / paths.PARAMS).sample.model_copy(update={"split": "val", "shapes": samples})
    prompt_tables = [select_prompts(store, embeddings.table, settings)]  # each has one caption per held-out shape
    while sum(map(len, prompt_tables)) < samples:
        reseeded_settings = settings.model_copy(update={"seed": len(prompt_tables)})
        prompt_tables.append(select_prompts(store, embeddings.table, reseeded_settings))
    prompts = pd.concat(prompt_tables)[:samples]
    requests = [TextRequest(embeddings.get_sequence(text), (1, index)) for index, text in enumerate(prompts["text"])]
    batches = [requests[start : start + SAMPLING_BATCH_SIZE] for start in range(0, samples, SAMPLING_BATCH_SIZE)]
    empty_tokens = embeddings.get_sequence(0)
    reference_shapes = read_tsdfs(store, 64, store.table.loc[prompt_tables[0]["reference"]])
    reference = CloudSet(sample_clouds(reference_shapes, SET_SETTINGS.points))

    default_sampler = generator.metadata.sampler
    baseline_sampler = default_sampler.model_copy(update={"method": "ddim", "steps": 50})
    print_header("Sampler", "ms per latent", "Speedup", "Attribute accuracy", "One component", "1-NNA-CD", "COV-CD")
    durations = []
    for sampler in (baseline_sampler, default_sampler, *map(parse_sampler, also or ())):
        start = time.perf_counter()
        latents = [
            latent for batch in batches for latent in generator.sample_latents(batch, empty_tokens, sampler).cpu()
        ]
        durations.append(time.perf_counter() - start)
        shapes = [generator.decode(latent.to(generator.device) / generator.metadata.latent_scale) for latent in latents]
        hits = pd.DataFrame()
        if mentions is not None:
            hits = attribute_hits([shape.occupancy for shape in shapes], list(prompts["caption"]), mentions)
        accuracy = compute_attribute_accuracy(hits)
        set_scores = score_sets(CloudSet(sample_clouds(shapes, SET_SETTINGS.points)), reference, SET_SETTINGS).row("cd")
        print_row(
            format_sampler(sampler),
            1000 * durations[-1] / samples,
            durations[0] / durations[-1],
            accuracy.value if accuracy else "",
            100 * float(np.mean([shape.pieces == 1 for shape in shapes])),
            set_scores.nna.value,
            set_scores.cov.value,
        )


if __name__ == "__main__":
    typer.run(main)
