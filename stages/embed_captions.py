"""Embed every distinct caption once with frozen CLIP, and list the captions that it truncates."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from shapewright.datasets.feature_stores import select_truncated_captions, write_embeddings
from shapewright.datasets.stores import read_records, write_records
from shapewright.networks.clip import Clip
from shapewright.pipeline import paths
from shapewright.runtime.devices import select_device
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    clip, captions = Clip(params.text_encoder, select_device()), read_records(paths.CAPTIONS)
    write_records(paths.LONG_CAPTIONS, select_truncated_captions(captions, clip.count_excess_tokens))
    encode_texts = partial(clip.encode_texts, padded=params.text_encoder.padded)
    # A change in a caption's source alone must not rerun the trainings that depend on the store.
    write_embeddings(paths.EMBEDDINGS, captions.drop(columns="source"), encode_texts, progress)
