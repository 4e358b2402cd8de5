import numpy as np
import pandas as pd
import pytest

from shapewright.datasets.feature_stores import (
    Embeddings,
    Latents,
    select_truncated_captions,
    write_embeddings,
    write_latents,
)
from shapewright.runtime.progress import ignore_progress


def test_get_sequence_returns_the_tokens_of_each_caption(tmp_path):
    def embed_characters(texts):
        return [np.array([[0, 0], *([ord(character), 1] for character in text)], np.float16) for text in texts]

    captions = pd.DataFrame({"id": "x", "caption": [f"chair {n % 600}" for n in range(700)], "given": True})
    write_embeddings(tmp_path / "store", captions, embed_characters, ignore_progress)
    embeddings = Embeddings.open(tmp_path / "store")
    sequences = map(embeddings.get_sequence, embeddings.table["text"])
    assert ["".join(chr(int(code)) for code in sequence[1:, 0]) for sequence in sequences] == list(captions["caption"])
    assert (len(embeddings.offsets), len(embeddings.get_sequence(0))) == (602, 1)


def test_select_truncated_captions_returns_each_row_over_the_limit():
    captions = pd.DataFrame({"id": ["a", "b", "c"], "caption": ["a tall bed", "a bed", "a tall bed"], "given": True})
    truncated = select_truncated_captions(captions, lambda text: len(text.split()) - 2)
    assert truncated.to_numpy().tolist() == [["a", "a tall bed"], ["c", "a tall bed"]]


def test_write_latents_encodes_each_shape_and_its_mirror_image(tetrahedron_store, tmp_path):
    def encode_identity(distances):
        return np.stack([distances, np.zeros_like(distances)], 1)[:, :, None]

    store = tetrahedron_store
    write_latents(tmp_path / "store", store, 16, encode_identity, ignore_progress)
    latents = Latents.open(tmp_path / "store")
    original, mirrored = latents.posteriors[:, :, 0, 0].swapaxes(0, 1)
    np.testing.assert_allclose(original, store.dequantize_grids(store.get_array(16)[:]), atol=2e-3)
    assert np.array_equal(mirrored, original[:, ::-1])
    assert not np.array_equal(mirrored, original)
    assert (original[3:].astype(float) * latents.scale).std() == pytest.approx(1)
