"""The schema of params.yaml, its defaults and its validation."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from ruamel.yaml import YAML, YAMLError

from shapewright.config.base import Settings, format_validation_error
from shapewright.config.data import DataSettings, VoxelizeSettings
from shapewright.config.evaluation import AblateSettings, CascadeSampleSettings, EvaluateSettings, SampleSettings
from shapewright.config.migration import PARAMS_VERSION, migrate_params
from shapewright.config.model import EditingSettings, ExportSettings, SuperresSampler
from shapewright.config.networks import TextEncoderSettings
from shapewright.config.training import (
    AutoencoderTraining,
    ClassifierTraining,
    CompletionTraining,
    GuidedSampler,
    PlacerTraining,
    PriorSampler,
    PriorTraining,
    RefinerTraining,
    SamplerSettings,
    SuperresTraining,
    TextTraining,
    VoxelTraining,
)
from shapewright.errors import ShapewrightError

Kind = Literal["autoencoder", "text", "voxel", "superres", "completion", "placer", "refiner"]


class Params(Settings):
    """`Params()` holds the defaults, which are the `quick` preset."""

    format_version: int = Field(default=PARAMS_VERSION, description="of this file; `shapewright update` sets it")
    data: DataSettings = DataSettings()
    init_from: dict[Kind, Path] = Field(default={}, description="such as {text: models/first}, a copy of data/model")
    voxelize: VoxelizeSettings = VoxelizeSettings()
    text_encoder: TextEncoderSettings = TextEncoderSettings(
        name="ViT-B-32-quickgelu", pretrained="openai", padded=False
    )
    autoencoder: AutoencoderTraining = AutoencoderTraining()
    text: TextTraining = TextTraining()
    voxel: VoxelTraining = VoxelTraining()
    prior: PriorTraining = PriorTraining()
    superres: SuperresTraining = SuperresTraining()
    completion: CompletionTraining = CompletionTraining()
    placer: PlacerTraining = PlacerTraining()
    refiner: RefinerTraining = RefinerTraining()
    classifier: ClassifierTraining = ClassifierTraining()
    prompt_run: str = Field(default="auto", description="auto | a voxel run | '' for the latent model")
    prior_sampler: PriorSampler = PriorSampler(
        method="ddpm", steps=50, spacing="even", guidance=1.0, autoguidance=1.2, temperature=1.05
    )
    sampler: GuidedSampler = GuidedSampler(method="dpm++", steps=9, spacing="even", guidance=1.25)
    voxel_sampler: SamplerSettings = SamplerSettings(method="ddpm", steps=6, spacing="even")
    completion_sampler: SamplerSettings = SamplerSettings(method="ddpm", steps=12, spacing="even")
    superres_sampler: SuperresSampler = SuperresSampler(method="ddim", steps=1, spacing="even", tiled=True, damage=1.2)
    rework: EditingSettings = Field(
        default=EditingSettings(method="ddpm", steps=20, spacing="even", guidance=4.0, resamples=1, strength=0.75),
        description="completion and editing by text",
    )
    export: ExportSettings = ExportSettings()
    sample: SampleSettings = SampleSettings()
    sample_cascade: CascadeSampleSettings = CascadeSampleSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    ablate: AblateSettings = AblateSettings()

    @model_validator(mode="after")
    def _check_truncations(self) -> Self:
        """No model can use a wider distance band than its input provides."""
        stored = "voxelize.truncation", self.voxelize.truncation
        encoded = "autoencoder.network.truncation", self.autoencoder.network.truncation
        coarse, fine = ("voxel.truncation", self.voxel.truncation), ("superres.truncation", self.superres.truncation)
        completed = "completion.truncation", self.completion.truncation
        has_latent, has_voxel = self.text.enabled and self.text.latent, self.voxel.runs
        resolutions = self.superres.resolutions
        for is_used, (consumer, required), (producer, available) in (
            (has_latent, encoded, stored),
            (has_voxel, coarse, stored),
            (resolutions, fine, stored),
            (self.completion.modes, completed, stored),
            (self.completion.modes and 64 in resolutions, fine, completed),
            (has_voxel and 64 in resolutions, fine, coarse),
            (has_latent and 128 in resolutions, fine, encoded),
        ):
            if is_used and required > available:
                raise ValueError(f"{consumer} ({required:g}) cannot exceed {producer} ({available:g})")
        return self

    @model_validator(mode="after")
    def _check_enabled_models(self) -> Self:
        resolutions = self.superres.resolutions
        if not (self.text.enabled or self.voxel.runs or resolutions or self.completion.modes):
            raise ValueError("nothing is trained: set text.enabled, or list voxel.runs or superres.resolutions")
        if self.prompt_run not in ("auto", "", *self.voxel.runs):
            raise ValueError(f'prompt_run must be auto, an entry of voxel.runs or empty, got "{self.prompt_run}"')
        if self.text.enabled and not self.text.latent and find_prompt_run(self) is None:
            raise ValueError(
                f'text.latent is false, and prompt_run "{self.prompt_run}" cannot serve prompts. It must name an '
                "entry of voxel.runs that covers text.training.categories, with the mixer backbone and 64 in "
                "superres.resolutions"
            )
        if resolutions and self.superres_sampler.damage > self.superres.damage:
            raise ValueError("superres_sampler.damage cannot exceed superres.damage, the maximum level in training")
        if 128 in resolutions and not self.voxelize.shapes_at_128:
            raise ValueError("superres.resolutions lists 128, so voxelize.shapes_at_128 must be more than 0")
        if self.voxel.runs and self.sample_cascade.resolution == 64 and 64 not in resolutions:
            raise ValueError("sample_cascade.resolution is 64: make it 32, or list 64 in superres.resolutions")
        return self


def find_prompt_run(params: Params) -> str | None:
    """Return the voxel run that serves prompts, or None for the latent model.

    The run must have a prior, reach 64³ and have every category of the prompts.
    """
    name = params.prompt_run
    if name == "auto":  # the built-in captions name details, such as slats, that are finer than a descriptor's 16³
        name = "" if params.data.source == "builtin" and params.text.latent else "all"
    run, categories = params.voxel.runs.get(name), params.text.training.categories
    if run is None or not params.voxel.network.has_descriptor or 64 not in params.superres.resolutions:
        return None
    has_categories = not run.categories or (categories and set(categories) <= set(run.categories))
    return name if has_categories else None


def list_omitted_defaults(defaults: Settings, values: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the key path and the default of each setting that `values` omits.

    Tables with free keys, such as `voxel.runs`, are single values. A network with another `backbone` has no defaults.
    """
    if not isinstance(values, Mapping):
        return
    serialized = defaults.model_dump(mode="json")
    if "backbone" in serialized and values.get("backbone", serialized["backbone"]) != serialized["backbone"]:
        return
    for key, default in defaults:
        if key not in values:
            yield (key,), serialized[key]
        elif isinstance(default, Settings):
            yield from (((key, *path), value) for path, value in list_omitted_defaults(default, values[key]))


def set_nested_value(values: Any, path: tuple[str, ...], value: Any) -> None:
    for key in path[:-1]:
        values = values[key]
    values[path[-1]] = value


def read_yaml_mapping(path: Path, yaml: YAML | None = None) -> Any:
    try:
        values = (yaml or YAML(typ="safe", pure=True)).load(path)
    except (OSError, YAMLError) as error:
        raise ShapewrightError(f"{path} cannot be read: {error}") from error
    if not isinstance(values, dict | None):
        raise ShapewrightError(f"{path} must contain `key: value` sections, got a {type(values).__name__}.")
    return {} if values is None else values


def validate_params(values: dict[str, Any], path: Path) -> Params:
    """Add the omitted defaults to `values`, which were read from `path`, and validate them."""
    for key_path, default in list(list_omitted_defaults(Params(), values)):
        set_nested_value(values, key_path, default)
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise ShapewrightError(f"{path} is invalid:\n{format_validation_error(error, values)}") from error


def read_params(path: Path) -> Params:
    return validate_params(migrate_params(read_yaml_mapping(path), path), path)
