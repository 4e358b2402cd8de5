"""Copy the initial weights that init_from names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.pipeline.initial_weights import copy_initial_weights

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params) -> None:
    copy_initial_weights(params)
