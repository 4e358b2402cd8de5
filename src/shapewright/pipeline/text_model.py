"""Loading the trained text generator. Stages do not use the exported model, which also changes with the cascade."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from shapewright.config.model import TextMetadata
from shapewright.datasets.feature_stores import Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import read_records
from shapewright.generation.text import TextGenerator, extract_head_nouns
from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.uinu import UinUNet
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.runtime.devices import select_device

if TYPE_CHECKING:
    from shapewright.config.params import Params


def describe_captions(params: Params, shapes: pd.DataFrame) -> dict[str, Any]:
    """Return the fields of `PromptMetadata` for a model that was trained on `shapes`."""
    captions = read_records(paths.CAPTIONS)
    texts = captions["caption"][captions["id"].isin(shapes["id"])]
    return {
        "text_encoder": params.text_encoder,
        "categories": tuple(name for name in shapes["category"].value_counts().index if name),
        "captioned": bool(texts.any()),
        "subjects": extract_head_nouns(texts),
    }


def load_text_generator(params: Params) -> TextGenerator:
    """Load the latent model."""
    store, device = ShapeStore.open(paths.GRIDS), select_device()
    metadata = TextMetadata(
        diffusion=params.text.diffusion,
        sampler=params.sampler,
        latent_scale=Latents.open(paths.LATENTS).scale,
        **describe_captions(params, store.select_shapes("train", params.text.training.categories)),
    )
    autoencoder = load_network(Autoencoder, paths.AUTOENCODER, device)
    return TextGenerator(metadata, store.settings, autoencoder, load_network(UinUNet, paths.TEXT, device), device)
