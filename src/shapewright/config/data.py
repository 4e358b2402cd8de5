"""The `data` and `voxelize` sections of params.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from shapewright.config.base import Fraction, NonNegativeInt, PositiveInt, Settings
from shapewright.geometry.settings import GridSettings

FileKind = Literal["meshes", "captions", "splits", "orientations"]
CaptionMethod = Literal["names", "proportions", "clip"]
SECRET_QUERY_KEY = re.compile(r"(?i)token|secret|signature|password|credential|^(sig|auth|(api|access)?[-_]?key)$")


def validate_url(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or any(SECRET_QUERY_KEY.search(name) for name, _ in url.query_params()):
        raise ValueError(
            "this URL contains a login or a token, which would be committed with params.yaml and dvc.lock. "
            "Put the login in ~/.netrc, or download the file yourself"
        )
    if url.fragment and not re.fullmatch(r"sha256=[0-9a-fA-F]{64}", url.fragment):
        raise ValueError("the URL fragment must be #sha256= followed by the file's checksum of 64 characters")
    return url


class CaptionColumns(Settings):
    id_column: str = "id"
    text_column: str = "caption"
    category_column: str = Field(default="", description="empty: categories come from directory names")


class BuiltinSettings(Settings):
    shapes: PositiveInt = Field(default=3000, ge=60, le=50_000)
    seed: NonNegativeInt = 0
    everyday: bool = Field(default=False, description="seven more categories, and prompt-like captions")


class SplitSettings(Settings):
    val: float = Field(default=0.1, gt=0, lt=1)
    test: Fraction = 0.1
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_training_fraction(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(f"val + test must be less than 1, got {self.val + self.test:g}")
        return self


class DataSettings(Settings):
    source: Literal["builtin", "folder", "sweethome3d", "shapenet", "objaverse"] = "builtin"
    files: dict[FileKind, Path] = Field(default={}, description="such as {meshes: my-meshes, captions: captions.csv}")
    urls: tuple[Annotated[HttpUrl, AfterValidator(validate_url)], ...] = Field(
        default=(), description="instead of files.meshes"
    )
    categories: tuple[str, ...] = Field(default=(), description="empty: all, or for shapenet the papers' 13 classes")
    up: str = Field(default="", description="such as z; empty: a public dataset's own, else estimated for each mesh")
    front: str = ""
    captions: CaptionColumns = CaptionColumns()
    generate_captions: tuple[CaptionMethod, ...] = Field(
        default=("names", "proportions"), description="for shapes that have none; also: clip"
    )
    builtin: BuiltinSettings = BuiltinSettings()
    split: SplitSettings = Field(default=SplitSettings(), description="used if there is no splits table")

    @model_validator(mode="after")
    def _check_mesh_source(self) -> Self:
        if self.source == "builtin":
            if self.files or self.urls:
                raise ValueError('source "builtin" reads no files or urls; for your own meshes set source to "folder"')
        elif self.source == "shapenet":
            if self.urls:
                raise ValueError('source "shapenet" reads files.meshes or Hugging Face; for urls, set it to "folder"')
        elif self.source == "objaverse":
            if "meshes" in self.files or self.urls:
                raise ValueError('source "objaverse" downloads its meshes; for a local copy, set it to "folder"')
            if not self.categories:
                raise ValueError('source "objaverse" needs categories, such as [chair]: all of it takes 9 TB')
        elif ("meshes" in self.files) == bool(self.urls):
            raise ValueError(f'source "{self.source}" needs either files.meshes or urls')
        if self.captions.category_column and "captions" not in self.files:
            raise ValueError("captions.category_column names a column of files.captions, which is not set")
        return self


class VoxelizeSettings(GridSettings):
    truncation: float = Field(default=2.0, ge=1, le=32, description="cells")
    shapes_at_128: NonNegativeInt = 500
