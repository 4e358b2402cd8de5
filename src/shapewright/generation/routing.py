"""Select the generator for a generation request, or report what must be trained to serve it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from shapewright.config.base import format_validation_error
from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION
from shapewright.config.training import SamplerSettings
from shapewright.datasets.naming import format_caption
from shapewright.errors import ShapewrightError
from shapewright.generation.cascade import Upsampler
from shapewright.generation.cascade_text import PromptGenerator
from shapewright.generation.sampling import Seed, ShapeSampler
from shapewright.generation.text import TextGenerator, TextRequest
from shapewright.generation.voxel import VoxelGenerator, VoxelRequest
from shapewright.geometry.grid import Tsdf

SamplerT = TypeVar("SamplerT", bound=SamplerSettings)


class GenerationRequest(NamedTuple):
    """`Model.generate` documents the fields."""

    prompt: str
    category: str | None
    resolution: int
    run: str | None
    steps: int | None
    guidance: float | None


class GenerationPlan(NamedTuple):
    run: str | None  # name of the voxel model, or None for the text generator
    condition: str  # the prompt or category that the generator receives
    sampler: SamplerSettings
    sample_shapes: ShapeSampler  # at the generator's resolution, before upsampling


def override_sampler(sampler: SamplerT, steps: int | None, guidance: float | None = None) -> SamplerT:
    """Return a validated copy of `sampler` with the values that are not None."""
    overrides = {name: value for name, value in (("steps", steps), ("guidance", guidance)) if value is not None}
    try:
        return sampler.model_validate(sampler.model_dump() | overrides)
    except ValidationError as error:
        raise ShapewrightError(format_validation_error(error)) from error


def check_resolution(resolution: int) -> None:
    if resolution not in (32, 64, 128):
        raise ShapewrightError(f"resolution must be 32, 64 or 128, got {resolution}.")


def check_prompt(generator: PromptGenerator, prompt: str) -> None:
    if prompt and not generator.metadata.captioned:
        raise ShapewrightError("This model was trained without captions or categories, so it takes no prompt. Omit it.")
    if excess_count := generator.clip.count_excess_tokens(prompt):
        raise ShapewrightError(f"The prompt exceeds CLIP's context length. Shorten it by about {excess_count} words.")


def check_no_guidance(guidance: float | None) -> None:
    if guidance is not None:
        raise ShapewrightError(f"guidance={guidance:g} applies to prompts only. Omit it, or give a prompt.")


def match_category(category: str, known_categories: Sequence[str]) -> str | None:
    """Return the known category that equals `category`, ignoring case and separators if there is no exact match."""
    if category in known_categories:
        return category
    caption = format_caption(category)
    return next((name for name in known_categories if caption and format_caption(name) == caption), None)


def plan_text_generation(generator: PromptGenerator, request: GenerationRequest) -> GenerationPlan:
    if request.resolution < AUTOENCODER_RESOLUTION:
        raise ShapewrightError(
            f"The text generator needs a resolution of at least {AUTOENCODER_RESOLUTION}, got {request.resolution}. "
            "For a lower one, request a category that a model under voxel.runs in params.yaml was trained on."
        )
    prompt = request.prompt if request.category is None else format_caption(request.category)
    sampler = override_sampler(generator.sampler, request.steps, request.guidance)
    check_prompt(generator, prompt)

    def sample_shapes(seeds: Sequence[Seed]) -> Iterator[Tsdf]:
        empty_tokens, tokens = generator.embed_prompts(["", prompt])
        return generator.sample_shapes([TextRequest(tokens, seed) for seed in seeds], empty_tokens, sampler)

    return GenerationPlan(None, prompt, sampler, sample_shapes)


def plan_voxel_generation(name: str, generator: VoxelGenerator, request: GenerationRequest) -> GenerationPlan:
    check_no_guidance(request.guidance)
    category = None if request.category is None else match_category(request.category, generator.categories)
    sampler = override_sampler(generator.metadata.sampler, request.steps)

    def sample_shapes(seeds: Sequence[Seed]) -> Iterator[Tsdf]:
        return generator.sample_shapes([VoxelRequest(category, seed) for seed in seeds], sampler)

    return GenerationPlan(name, category or "", sampler, sample_shapes)


def list_voxel_candidates(
    request: GenerationRequest, voxel_generators: Mapping[str, VoxelGenerator], text_generator: PromptGenerator | None
) -> list[str]:
    """Return the names of the voxel models that have `request.category`, those with the fewest categories first."""
    if request.category is None:
        return list(voxel_generators)
    categories = {name: generator.categories for name, generator in voxel_generators.items()}
    known_categories = [category for names in categories.values() for category in names]
    known_categories += text_generator.metadata.categories if text_generator else ()
    if not match_category(request.category, known_categories):
        raise ShapewrightError(
            f'{f"The run {request.run}" if request.run else "The model"} has no category "{request.category}". '
            f"Available categories: {', '.join(dict.fromkeys(known_categories)) or 'none'}."
        )
    candidates = [name for name in categories if match_category(request.category, categories[name])]
    return sorted(candidates, key=lambda name: len(categories[name]))


def select_plan(
    request: GenerationRequest,
    text_generator: PromptGenerator | None,
    voxel_generators: Mapping[str, VoxelGenerator],
    upsampler: Upsampler,
) -> GenerationPlan:
    """Use the text generator for a prompt, and otherwise the cascade unless it cannot serve `request`."""
    check_resolution(request.resolution)
    if request.prompt and (request.category is not None or request.run is not None):
        raise ShapewrightError("Give either a prompt, or a category or run, not both. A prompt can name the category.")
    if request.run is not None:
        if request.run not in voxel_generators:
            available = ", ".join(voxel_generators) or "none"
            raise ShapewrightError(f'The model has no run "{request.run}". Available runs: {available}.')
        text_generator, voxel_generators = None, {request.run: voxel_generators[request.run]}
    # Trained without captions, the latent model is unconditional, and has fewer artifacts than a cascade with no prior.
    prefers_text = request.prompt or (
        isinstance(text_generator, TextGenerator)
        and not text_generator.metadata.captioned
        and request.category is None
        and request.resolution >= AUTOENCODER_RESOLUTION
    )
    candidates = [] if prefers_text else list_voxel_candidates(request, voxel_generators, text_generator)
    has_text_fallback = text_generator is not None and (
        request.category is None or match_category(request.category, text_generator.metadata.categories)
    )
    missing = upsampler.list_missing_resolutions(BASE_RESOLUTION, min(request.resolution, AUTOENCODER_RESOLUTION))
    if candidates and not (has_text_fallback and missing):
        upsampler.check_resolutions(BASE_RESOLUTION, request.resolution)
        return plan_voxel_generation(candidates[0], voxel_generators[candidates[0]], request)
    if text_generator is None:
        alternative = "Request a category" if voxel_generators else "Add a model to voxel.runs"
        raise ShapewrightError(
            f"This model has no text generator. {alternative}, or set text.enabled to true in params.yaml "
            "and run `dvc repro`."
        )
    upsampler.check_resolutions(AUTOENCODER_RESOLUTION, request.resolution)
    return plan_text_generation(text_generator, request)
