"""Score the starter model on the held-out prompts of its dataset, or render its samples for prompts.txt.

python -m benchmarks.starter [--split val] [--model DIR] [--sheet FILE] [--sampler METHOD,STEPS,SPACING,GUIDANCE]...

Samples are scored without postprocessing. `--sheet` writes an image grid of the first shape that `generate` returns.
"""

import tempfile
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks.samplers import format_sampler, parse_sampler
from benchmarks.timing import print_header, print_row
from shapewright.config.presets import load_preset
from shapewright.datasets.furniture.catalogue import write_catalogue
from shapewright.evaluation.mesh_validity import check_mesh_validity, score_mesh_validity
from shapewright.evaluation.text_metrics import compute_attribute_accuracy
from shapewright.generation.model import Model, load_model
from shapewright.generation.text import TextRequest
from shapewright.metrics.attributes import attribute_hits
from shapewright.reporting.images import render_shape, write_image_grid

PRESET_PATH = Path(__file__).parents[1] / "presets/starter.yaml"
PROMPTS_PATH = Path(__file__).with_name("prompts.txt")


def generate_prompts(split: str) -> tuple[list[str], pd.DataFrame]:
    """Return one random caption per shape of `split`, and the mentions table."""
    settings = load_preset(PRESET_PATH).data.builtin
    with tempfile.TemporaryDirectory() as directory:
        write_catalogue(Path(directory), settings.shapes, settings.seed, everyday=settings.everyday)
        captions, splits, mentions = (
            pd.read_csv(f"{directory}/{name}.csv") for name in ("captions", "splits", "mentions")
        )
    shuffled_captions = captions.merge(splits[splits["split"] == split]).sample(frac=1, random_state=0)
    return list(shuffled_captions.drop_duplicates("id")["caption"]), mentions


def write_sample_images(model: Model, path: Path) -> None:
    prompts = PROMPTS_PATH.read_text(encoding="utf-8").splitlines()
    write_image_grid(
        path, [render_shape(model.generate(prompt, resolution=128, retry=False)[0]) for prompt in prompts], 6, prompts
    )


def main(
    split: str = "val",
    model_name: Annotated[str, typer.Option("--model")] = "starter",
    shape_count: Annotated[int | None, typer.Option("--shapes", help="Default: the whole split.")] = None,
    image_path: Annotated[Path | None, typer.Option("--sheet")] = None,
    sampler_options: Annotated[list[str] | None, typer.Option("--sampler")] = None,
) -> None:
    model = load_model(model_name)
    if (generator := model.text) is None:
        raise typer.BadParameter(f'--model "{model_name}" has no text model. Train it with text.enabled: true.')
    if image_path:
        write_sample_images(model, image_path)
        return
    prompts, mentions = generate_prompts(split)
    prompts = prompts[:shape_count]
    empty_tokens, *prompt_tokens = generator.embed_prompts(["", *prompts])
    requests = [TextRequest(tokens, (index,)) for index, tokens in enumerate(prompt_tokens)]
    samplers = [parse_sampler(text) for text in sampler_options or ()] or [generator.metadata.sampler]
    print_header("Sampler", "Prompts", "Attribute accuracy", "One component", "Intact")
    for sampler in samplers:
        occupancies, validity_checks = [], []
        for shape in generator.sample_shapes(requests, empty_tokens, sampler):
            occupancies.append(shape.occupancy)
            validity_checks.append(check_mesh_validity(shape))
        accuracy = compute_attribute_accuracy(attribute_hits(occupancies, prompts, mentions))
        scores = accuracy, *score_mesh_validity(validity_checks).values()
        print_row(format_sampler(sampler), len(prompts), *(f"{score:.1f}" for score in scores))


if __name__ == "__main__":
    typer.run(main)
