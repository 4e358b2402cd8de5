"""The sections of params.yaml for diffusion, samplers and each trained model, with their defaults."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from shapewright.config.base import Distinct, Fraction, Name, NonNegativeInt, PositiveInt, Settings
from shapewright.config.networks import (
    BASE_RESOLUTION,
    AutoencoderSettings,
    ClassifierSettings,
    CompletionMode,
    DenoiserSettings,
    GridNetworkSettings,
    MixerSettings,
    PointEncoderSettings,
    PriorSettings,
    RefinerSettings,
    SuperresSettings,
    TileMlpSettings,
    VoxelNetworkSettings,
    Width,
)

TIMESTEP_COUNT = 1000
PRETRAINED_REFINER = RefinerSettings(width=256, blocks=2)


class DiffusionSettings(Settings):
    schedule: Literal["cosine", "mid-noise", "high-noise", "higher-noise", "scaled-linear", "linear"]
    predict: Literal["clean", "noise", "velocity"]
    loss: Literal["rms", "balanced", "l2", "l1"]
    told: Literal["step", "signal"]  # the network's noise-level input: the timestep or √ᾱ


class GridDiffusion(DiffusionSettings):
    predict: Literal["clean"]


class PriorDiffusion(DiffusionSettings):
    predict: Literal["velocity"]


class SamplerSettings(Settings):
    method: Literal["dpm++", "ddim", "ddpm"]
    steps: PositiveInt = Field(le=TIMESTEP_COUNT)
    spacing: Literal["even", "leading", "sqrt"]


class GuidedSampler(SamplerSettings):
    guidance: float = Field(ge=0)


class PriorSampler(GuidedSampler):
    autoguidance: float = Field(ge=1, le=2, description="away from a Gaussian prior; 1 is none")
    temperature: float = Field(gt=0, le=2, description="scales the noise; more gives more varied shapes")


class TrainingSettings(Settings):
    steps: PositiveInt
    batch: PositiveInt
    optimizer: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(default=0.004, gt=0)
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)  # of AdamW
    weight_decay: float = Field(default=0.01, ge=0)
    warmup: NonNegativeInt = 30
    cooldown: float = Field(default=0.7, ge=0, le=1)  # the final fraction of steps, in which the rate decays to 0
    ema: Fraction = 0.98
    mirror: bool = True
    validations: PositiveInt = 6
    seed: NonNegativeInt = 0


class FilteredTraining(TrainingSettings):
    categories: tuple[str, ...] = Field(default=(), description="empty: all")


class AutoencoderTraining(Settings):
    network: AutoencoderSettings = AutoencoderSettings(
        backbone="mlp", widths=(192, 320), blocks=2, channels=8, truncation=2.0
    )
    kl_weight: float = Field(default=1e-6, ge=0)
    latent_noise: float = Field(default=0.4, ge=0)
    training: FilteredTraining = FilteredTraining(steps=1200, batch=8, ema=0.95)


class TextTraining(Settings):
    enabled: bool = Field(default=True, description="false: the model takes no prompts")
    latent: bool = Field(default=True, description="train the autoencoder and this denoiser, which editing needs")
    network: DenoiserSettings = DenoiserSettings(
        fold=2,
        widths=(128,),
        blocks=1,
        kernel=1,
        heads=4,
        feed_forward=2,
        text_summary=True,
        inner_width=64,
        inner_depth=0,
        inner_network=True,
        inner_attention=True,
        inner_concat=True,
    )
    diffusion: DiffusionSettings = DiffusionSettings(schedule="high-noise", predict="clean", loss="rms", told="step")
    caption_dropout: Fraction = 0.1
    training: FilteredTraining = FilteredTraining(steps=2000, batch=64, validations=10)


class VoxelModelSettings(Settings):
    categories: tuple[str, ...]  # empty: all
    by_category: bool  # condition the network on each shape's category


class VoxelTraining(Settings):
    runs: dict[Name, VoxelModelSettings] = Field(
        default={"all": VoxelModelSettings(categories=(), by_category=True)},
        description="one 32³ model each; {} is none",
    )
    network: VoxelNetworkSettings = MixerSettings(backbone="mixer", width=96, blocks=4, components=96)
    paired: bool = Field(default=True, description="concatenate each cell with its mirror image")
    clusters: NonNegativeInt = Field(default=384, le=4096, description="unet only: of similar shapes; 0 is none")
    truncation: float = Field(default=2.0, ge=1, description="cells")
    diffusion: GridDiffusion = GridDiffusion(schedule="mid-noise", predict="clean", loss="balanced", told="step")
    training: TrainingSettings = TrainingSettings(steps=2400, batch=16, learning_rate=0.005, ema=0.99)

    @model_validator(mode="after")
    def _check_paired_depth(self) -> Self:
        unet = self.network if isinstance(self.network, GridNetworkSettings) else None
        if self.paired and unet and unet.fold * 2 ** len(unet.widths) > BASE_RESOLUTION:
            raise ValueError("paired halves the grid once more: use one level fewer, or a smaller network.fold")
        return self


class PriorTraining(Settings):
    network: PriorSettings = PriorSettings(width=128, blocks=4)
    diffusion: PriorDiffusion = PriorDiffusion(schedule="cosine", predict="velocity", loss="l2", told="step")
    caption_dropout: Fraction = 0.3
    caption_noise: float = Field(default=0.5, ge=0, description="in standard deviations of the caption features")
    training: TrainingSettings = TrainingSettings(steps=3000, batch=512, learning_rate=0.008, ema=0.99, validations=20)


class SuperresTraining(Settings):
    resolutions: Annotated[tuple[Literal[64, 128], ...], Distinct] = Field(
        default=(64, 128), description="one model each; [] is none"
    )
    network: SuperresSettings = TileMlpSettings(backbone="mlp", stride=2, context=2, width=96, blocks=3)
    truncation: float = Field(default=1.5, ge=1, description="cells")
    diffusion: GridDiffusion = GridDiffusion(schedule="high-noise", predict="clean", loss="l1", told="signal")
    damage: float = Field(default=1.5, ge=0, le=2, description="maximum degradation level of the coarse grid")
    thin_weight: float = Field(default=3.0, ge=0, description="extra loss for not restoring a degraded interior")
    empty_share: float = Field(default=0.02, gt=0, le=1)  # fraction of the patches and tiles without surface to keep
    training: FilteredTraining = FilteredTraining(steps=3000, batch=4, learning_rate=0.01)


class CompletionTraining(Settings):
    modes: Annotated[tuple[CompletionMode, ...], Distinct] = Field(
        default=(), description="one model each: [voxels, points]"
    )
    network: GridNetworkSettings = GridNetworkSettings(
        backbone="unet", fold=4, widths=(48, 128), blocks=(0, 1), kernels=(3, 1), heads=4, dropout=0.0
    )
    encoder: PointEncoderSettings = PointEncoderSettings(width=32, blocks=1)
    truncation: float = Field(default=2.0, ge=1, description="cells")
    diffusion: GridDiffusion = GridDiffusion(schedule="higher-noise", predict="clean", loss="rms", told="step")
    scans: float = Field(default=0.5, ge=0, le=1, description="fraction of clouds that are single-view scans")
    misplaced: float = Field(default=0.3, ge=0, le=1, description="fraction of shapes with pose jitter")
    training: FilteredTraining = FilteredTraining(steps=7000, batch=16, ema=0.995, validations=4)


class PlacerTraining(Settings):
    width: Width = 256
    training: FilteredTraining = FilteredTraining(steps=1000, batch=64, validations=4)


class RefinerTraining(Settings):
    enabled: bool = Field(default=True, description="false: meshes are not sharpened")
    pretrained: bool = Field(default=True, description="start from the starter's refiner, which has this network")
    network: RefinerSettings = PRETRAINED_REFINER
    shapes: PositiveInt = Field(default=64, description="training meshes")
    cascade_share: float = Field(default=0.5, ge=0, le=1, description="of those; the rest go through the autoencoder")
    training: FilteredTraining = FilteredTraining(steps=200, batch=1024, learning_rate=0.001, ema=0.9, validations=4)

    @model_validator(mode="after")
    def _check_pretrained_network(self) -> Self:
        if self.pretrained and self.network != PRETRAINED_REFINER:
            raise ValueError(f"pretrained needs the network {PRETRAINED_REFINER}. Set it to false for another network")
        return self


class ClassifierTraining(Settings):
    network: ClassifierSettings = ClassifierSettings(widths=(16, 32, 64))
    training: FilteredTraining = FilteredTraining(steps=300, batch=32, warmup=20, ema=0.9, validations=5)
