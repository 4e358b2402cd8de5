"""The sections of params.yaml for the sampling, evaluation and ablation stages, with their defaults."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from shapewright.config.base import Distinct, NonNegativeInt, PositiveInt, Settings
from shapewright.config.choices import Distance
from shapewright.config.networks import ClipSettings
from shapewright.metrics.settings import SetSettings

Prompt = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class SampleSettings(Settings):
    split: Literal["val", "test"] = Field(default="val", description="tune on val; score test once, for publication")
    categories: tuple[str, ...] = Field(default=(), description="empty: all")
    shapes: PositiveInt = Field(default=200, ge=2)  # held-out shapes, each of which provides one prompt
    repeated_prompts: PositiveInt = 12  # how many of those prompts are sampled ten times
    prompts: tuple[Prompt, ...] = Field(default=(), description="for the gallery; empty: one for each category")
    seed: NonNegativeInt = 0
    seed_count: PositiveInt = 1  # each prompt is sampled with this many consecutive seeds, starting at `seed`


class CascadeSampleSettings(Settings):
    resolution: Literal[32, 64] = 64  # of the samples and of the reference shapes
    shapes: PositiveInt = Field(default=200, ge=2)  # maximum held-out shapes a model, and as many samples a seed
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1), Distinct] = (0,)


class EvaluateSettings(Settings):
    clip: ClipSettings = ClipSettings(name="ViT-B-32-quickgelu", pretrained="openai")
    clip_shapes: PositiveInt = 36  # samples that CLIP-S scores, over all seeds
    kid_shapes: NonNegativeInt = Field(default=40, description="0: no kernel distance")  # over all seeds
    superres_shapes: PositiveInt = 48  # held-out shapes for each super-resolution model
    surface_shapes: PositiveInt = 12  # held-out meshes whose normals and edges are scored
    completion_shapes: PositiveInt = 8  # held-out shapes for each mode of completion and editing
    sets: SetSettings = SetSettings(emd_points=128, draws=1)
    source_distances: Annotated[tuple[Distance, ...], Distinct] = (Distance.CD,)  # against the source geometry


class AblateSettings(Settings):
    enabled: bool = False
    steps: PositiveInt = 1000
