"""Hash one model of init_from, as the inputs stage does for the user's files."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.pipeline import paths
from shapewright.pipeline.input_checks import write_digest

if TYPE_CHECKING:
    from shapewright.config.params import Kind, Params


def run(params: Params, kind: Kind) -> None:
    write_digest(paths.SOURCE_MODEL_DIGESTS / f"{kind}.digest", params.init_from[kind])
