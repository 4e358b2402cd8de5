"""The schema of model.json, the metadata of a model directory."""

import json
from pathlib import Path

from pydantic import Field

from shapewright.config.base import Name, NonNegativeInt, PositiveInt, Settings
from shapewright.config.networks import CompletionMode, TextEncoderSettings
from shapewright.config.training import DiffusionSettings, GuidedSampler, PriorSampler, SamplerSettings
from shapewright.errors import ShapewrightError
from shapewright.geometry.settings import GridSettings
from shapewright.runtime.migration import Migrations, migrate_metadata

FORMAT_VERSION = 1
MODEL_MIGRATIONS: Migrations = {}
METADATA_FILE_NAME = "model.json"
STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"


class PromptMetadata(Settings):
    """What any generator that takes prompts records about its training captions."""

    text_encoder: TextEncoderSettings
    categories: tuple[str, ...]
    captioned: bool = True  # False if it was trained on the empty caption alone
    subjects: tuple[str, ...] = ()  # the head nouns of the training captions


class TextMetadata(PromptMetadata):
    diffusion: DiffusionSettings
    sampler: GuidedSampler
    latent_scale: float = Field(gt=0)


class CascadeTextMetadata(PromptMetadata):
    run: Name  # the voxel model whose prior takes the prompts


class PriorMetadata(Settings):
    diffusion: DiffusionSettings
    sampler: PriorSampler


class VoxelMetadata(Settings):
    diffusion: DiffusionSettings
    sampler: SamplerSettings


class SuperresSampler(SamplerSettings):
    tiled: bool = Field(description="only tiles near the surface; false: the whole volume")
    damage: float = Field(ge=0, description="degradation level assumed for generated grids")


class SuperresMetadata(Settings):
    resolutions: tuple[PositiveInt, ...]
    diffusion: DiffusionSettings
    sampler: SuperresSampler


class EditingSettings(GuidedSampler):
    """The sampler for completion and editing by text. Joining known and new geometry takes more steps."""

    resamples: NonNegativeInt = Field(le=20)  # repeats of each step when there is a known region
    strength: float = Field(gt=0, le=1)  # the default for edits


class ModelMetadata(Settings):
    format_version: int = FORMAT_VERSION
    grid: GridSettings
    text: TextMetadata | None
    voxel: dict[Name, VoxelMetadata]
    priors: dict[Name, PriorMetadata] = Field(default={})  # of the voxel models that take a descriptor
    cascade_text: CascadeTextMetadata | None = None
    superres: SuperresMetadata
    rework: EditingSettings
    placer: bool
    completion: dict[CompletionMode, VoxelMetadata]
    refiner: bool = False


class ExportSettings(Settings):
    half: bool = Field(default=False, description="store weights in float16")


def read_model_metadata(model_directory: Path) -> ModelMetadata:
    try:
        stored = json.loads((model_directory / METADATA_FILE_NAME).read_bytes())
        return ModelMetadata.model_validate(migrate_metadata(model_directory, stored, FORMAT_VERSION, MODEL_MIGRATIONS))
    except (OSError, ValueError, AttributeError) as error:
        raise ShapewrightError(
            f"{model_directory}: this is not a model directory, or its {METADATA_FILE_NAME} is corrupt ({error})."
        ) from error
