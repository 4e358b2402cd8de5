"""The architecture settings of each network, and the specs stored beside its weights."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from shapewright.config.base import Fraction, NonNegativeInt, PositiveInt, Settings

BASE_RESOLUTION = 32  # the resolution at which the cascade starts, and the size of a super-resolution patch
AUTOENCODER_RESOLUTION = 64  # of the grids that the autoencoder reads
DESCRIPTOR_SIZE = 4 * 8 * 8  # values in the shape descriptor that is used for clustering
PATCH_SIZE = 8
LATENT_RESOLUTION = AUTOENCODER_RESOLUTION // PATCH_SIZE
MIN_POINT_COUNT, MAX_POINT_COUNT = 200, 1024  # of a cloud that a network reads
PATCH_FEATURE_COUNT, FACE_FEATURE_COUNT = 376, 10  # the inputs of the refiner, which geometry/patches.py computes

Width = Annotated[PositiveInt, Field(multiple_of=8)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1)]


class AutoencoderSettings(Settings):
    backbone: Literal["mlp", "conv"]
    widths: Widths
    blocks: PositiveInt
    channels: PositiveInt
    truncation: float = Field(ge=1, description="cells")

    @model_validator(mode="after")
    def _check_width_count(self) -> Self:
        count, meaning = {"mlp": (2, "encoder, decoder"), "conv": (4, "one for each scale")}[self.backbone]
        if len(self.widths) != count:
            raise ValueError(f"the {self.backbone} backbone takes {count} widths ({meaning}), got {len(self.widths)}")
        return self


class DenoiserSettings(Settings):
    fold: Literal[1, 2, 4]
    widths: Widths
    blocks: PositiveInt
    kernel: Literal[1, 3]
    heads: PositiveInt
    feed_forward: PositiveInt
    text_summary: bool
    inner_width: Width
    inner_depth: NonNegativeInt
    inner_network: bool
    inner_attention: bool
    inner_concat: bool

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        if self.fold * 2 ** (len(self.widths) - 1) > LATENT_RESOLUTION:
            raise ValueError(f"{len(self.widths)} widths halve the latent grid too often at fold {self.fold}")
        if any(width % self.heads for width in (*self.widths, self.inner_width)):
            raise ValueError(f"every width must be a multiple of heads ({self.heads})")
        if self.inner_depth > self.blocks:
            raise ValueError("inner_depth cannot exceed blocks")
        return self


class DenoiserSpec(Settings):
    """The architecture, with the sizes that the autoencoder and the text encoder determine."""

    network: DenoiserSettings
    channels: PositiveInt
    text_width: PositiveInt


class GridNetworkSettings(Settings):
    """`widths`, `blocks` and `kernels` have an entry for each level, finest first."""

    has_descriptor: ClassVar[bool] = False

    backbone: Literal["unet"]
    fold: Literal[1, 2, 4, 8]
    widths: Widths
    blocks: tuple[NonNegativeInt, ...]
    kernels: tuple[Literal[1, 3], ...]
    heads: PositiveInt
    dropout: Fraction

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        if not len(self.widths) == len(self.blocks) == len(self.kernels):
            raise ValueError("widths, blocks and kernels must have equal lengths: one entry for each level")
        if self.fold * 2 ** (len(self.widths) - 1) > BASE_RESOLUTION:
            raise ValueError(f"{len(self.widths)} widths halve the grid too often at fold {self.fold}")
        if self.widths[-1] % self.heads:
            raise ValueError(f"the last width must be a multiple of heads ({self.heads})")
        return self


class VoxelSpec(Settings):
    network: GridNetworkSettings
    truncation: float
    categories: dict[str, PositiveInt]  # training shape count of each; "" is any
    paired: bool = False  # each cell is concatenated with its mirror image
    clusters: tuple[tuple[PositiveInt, ...], ...] = ()  # for each category, the training shapes in each of its clusters

    @property
    def labels(self) -> list[tuple[str, int]]:
        """The category and training shape count of each class label. Labels are clusters, if there are any."""
        sizes = self.clusters or [[count] for count in self.categories.values()]
        return [(name, count) for name, counts in zip(self.categories, sizes, strict=True) for count in counts]


class MixerSettings(Settings):
    has_descriptor: ClassVar[bool] = True

    backbone: Literal["mixer"] = Field(description="mixer | unet")
    width: Width
    blocks: PositiveInt
    components: PositiveInt = Field(le=512, description="of the shape descriptor")


VoxelNetworkSettings = Annotated[MixerSettings | GridNetworkSettings, Field(discriminator="backbone")]


class MixerSpec(Settings):
    network: MixerSettings
    truncation: float
    paired: bool


class PriorSettings(Settings):
    width: Width
    blocks: PositiveInt


class PriorSpec(Settings):
    network: PriorSettings
    components: PositiveInt
    categories: dict[str, PositiveInt]  # training shape count of each; "" is any
    feature_width: NonNegativeInt  # of the caption features; 0 if it takes none


CompletionMode = Literal["voxels", "points"]


class PointEncoderSettings(Settings):
    width: Width
    blocks: PositiveInt


class CompleterSpec(Settings):
    network: GridNetworkSettings
    encoder: PointEncoderSettings | None  # None: conditioned on a partial grid
    truncation: float


class PlacerSpec(Settings):
    width: Width
    categories: tuple[str, ...]  # "" is any other


class TileMlpSettings(Settings):
    backbone: Literal["mlp"]
    stride: Literal[2, 4, 8]  # fine cells between tiles
    context: PositiveInt = Field(le=6)  # coarse cells of context on each side of a tile
    width: Width
    blocks: PositiveInt


SuperresSettings = Annotated[TileMlpSettings | GridNetworkSettings, Field(discriminator="backbone")]


class SuperresSpec(Settings):
    network: SuperresSettings
    truncation: float
    resolution: PositiveInt  # of the fine grid


class RefinerSettings(Settings):
    width: Width
    blocks: PositiveInt


class ClassifierSettings(Settings):
    widths: Annotated[Widths, Field(max_length=4)]


class ClassifierSpec(Settings):
    network: ClassifierSettings
    categories: tuple[str, ...]


class ClipSettings(Settings):
    """An open_clip model and the name of its weights."""

    name: str
    pretrained: str


class TextEncoderSettings(ClipSettings):
    padded: bool  # keep all 77 tokens, as Diffusion-SDF does, instead of stopping at the end token
