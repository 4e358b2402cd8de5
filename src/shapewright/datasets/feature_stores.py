"""Precomputed inputs of text-conditioned training: caption embeddings and autoencoder posteriors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import zarr

from shapewright.datasets.shapes import SHAPES_PER_SHARD, ShapeStore
from shapewright.datasets.stores import create_sharded_array, create_store, get_array, load_array_if_small, open_store
from shapewright.runtime.progress import Progress, track_progress

EMBEDDING_BATCH_SIZE = 512
LATENTS_PER_SHARD = 32 * SHAPES_PER_SHARD

TextEmbedder = Callable[[Sequence[str]], list[np.ndarray]]  # texts -> one (tokens, width) sequence per text
GridEncoder = Callable[[np.ndarray], np.ndarray]  # distances in cells (n, r, r, r) -> (n, mean and log-variance, ...)


@dataclass(frozen=True)
class Embeddings:
    """The token embeddings of every distinct caption, concatenated. Text 0 is the empty (unconditional) caption."""

    table: pd.DataFrame  # id, caption, given, and text (the index of the caption's sequence)
    tokens: np.ndarray | zarr.Array  # (total token count, width)
    offsets: np.ndarray  # (text count + 1,): the first row of each sequence in `tokens`

    @classmethod
    def open(cls, path: Path) -> Self:
        group, attributes = open_store(path, "embeddings")
        table = pd.DataFrame(attributes["table"])
        table["text"] = pd.Index(attributes["texts"]).get_indexer(table["caption"])
        return cls(table, load_array_if_small(get_array(group, "tokens")), np.asarray(get_array(group, "starts")))

    def get_sequence(self, text_index: int) -> np.ndarray:
        """Return the (tokens, width) embedding of one text."""
        return np.asarray(self.tokens[self.offsets[text_index] : self.offsets[text_index + 1]])


def write_embeddings(path: Path, captions: pd.DataFrame, embed_texts: TextEmbedder, progress: Progress) -> None:
    """Embed each distinct value of `captions["caption"]` once, and write the store that `Embeddings` opens."""
    texts = sorted({"", *captions["caption"]}, key=lambda text: (len(text), text))
    group = create_store(path, "embeddings", texts=texts, table=captions.to_dict("list"))
    width = embed_texts([""])[0].shape[1]
    tokens = create_sharded_array(group, "tokens", (0, width), "float16", rows_per_chunk=128, rows_per_shard=16384)
    lengths: list[int] = []
    batch_starts = range(0, len(texts), EMBEDDING_BATCH_SIZE)
    for start in track_progress(batch_starts, len(batch_starts), "Embedding captions", progress):
        sequences = embed_texts(texts[start : start + EMBEDDING_BATCH_SIZE])
        tokens.append(np.concatenate(sequences))
        lengths += map(len, sequences)
    group.create_array("starts", data=np.cumsum([0, *lengths]))


def select_truncated_captions(captions: pd.DataFrame, count_excess_tokens: Callable[[str], int]) -> pd.DataFrame:
    """Return the id and caption of each row whose caption exceeds the text encoder's context length."""
    truncated_texts = {text for text in captions["caption"].unique() if count_excess_tokens(text)}
    return captions[captions["caption"].isin(truncated_texts)][["id", "caption"]]


@dataclass(frozen=True)
class Latents:
    """The autoencoder's posterior for every row of a shape store and for its mirror image in X."""

    posteriors: zarr.Array  # (rows, original and mirrored, mean and log-variance, channels, 8, 8, 8)
    scale: float  # the factor that gives the training split's latents unit variance

    @classmethod
    def open(cls, path: Path) -> Self:
        group, attributes = open_store(path, "latents")
        return cls(get_array(group, "posteriors"), attributes["scale"])


def write_latents(path: Path, store: ShapeStore, resolution: int, encode: GridEncoder, progress: Progress) -> None:
    """Encode every grid of `store` at `resolution` and its mirror image, and write the store that `Latents` opens."""
    grids, group = store.get_array(resolution), create_store(path, "latents")
    row_count, training_rows = grids.shape[0], store.select_shapes("train").index
    moments, posteriors = np.zeros(3), None  # count, sum and sum of squares of the training split's posterior means

    def encode_batch(start: int) -> np.ndarray:
        progress("Encoding shapes", start, row_count)
        distances = store.dequantize_grids(np.asarray(grids[start : start + SHAPES_PER_SHARD]))
        return np.stack([encode(distances), encode(distances[:, ::-1].copy())], axis=1).astype(np.float16)

    for first_row in range(0, row_count, LATENTS_PER_SHARD):
        rows = range(first_row, min(first_row + LATENTS_PER_SHARD, row_count))
        shard = np.concatenate([encode_batch(start) for start in rows[::SHAPES_PER_SHARD]])
        if posteriors is None:
            shape = (row_count, *shard.shape[1:])
            posteriors = create_sharded_array(group, "posteriors", shape, "float16", 8, LATENTS_PER_SHARD)
        posteriors[rows.start : rows.stop] = shard
        means = shard[np.isin(rows, training_rows), 0, 0].astype(np.float64)
        moments += means.size, means.sum(), np.square(means).sum()
    mean, mean_square = moments[1:] / moments[0]
    group.attrs["scale"] = float((mean_square - mean**2) ** -0.5)
    progress("Encoding shapes", row_count, row_count)
