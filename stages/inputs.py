"""Hash one entry of data.files, so that an edit reruns the catalog. This stands in for optional DVC deps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.pipeline import paths
from shapewright.pipeline.input_checks import check_no_directory_links, write_digest

if TYPE_CHECKING:
    from shapewright.config.data import FileKind
    from shapewright.config.params import Params


def run(params: Params, key: FileKind) -> None:
    check_no_directory_links(f"data.files.{key}", params.data.files[key])
    write_digest(paths.INPUTS / f"{key}.digest", params.data.files[key])
