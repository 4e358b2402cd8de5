"""Encode every 64³ grid once, so that text diffusion never runs the encoder."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.config.networks import AUTOENCODER_RESOLUTION
from shapewright.datasets.feature_stores import write_latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    autoencoder = load_network(Autoencoder, paths.AUTOENCODER, select_device())
    store = ShapeStore.open(paths.GRIDS)
    write_latents(paths.LATENTS, store, AUTOENCODER_RESOLUTION, autoencoder.encode_posteriors, progress)
