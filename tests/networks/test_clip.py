import numpy as np
import open_clip
import pytest
import torch

from shapewright.config.networks import ClipSettings
from shapewright.errors import ShapewrightError
from shapewright.networks.clip import Clip


def test_encode_texts_without_padding_returns_a_prefix_of_the_padded_sequence(clip):
    texts = ["a tall round table with a pedestal base", "", "a chair"]
    unpadded, padded = clip.encode_texts(texts, padded=False), clip.encode_texts(texts, padded=True)
    assert [len(tokens) for tokens in unpadded] == [11, 2, 4]
    assert {tokens.shape for tokens in padded} == {(77, 512)}
    for prefix, tokens in zip(unpadded, padded, strict=True):
        np.testing.assert_allclose(prefix, tokens[: len(prefix)], atol=0.02)


def test_compute_text_features_equals_the_normalized_features_of_open_clip(clip):
    texts = ["a sofa with two cushions", "a sofa"]
    expected = clip.model.encode_text(clip.tokenizer(texts).to(clip.device), normalize=True)
    np.testing.assert_allclose(clip.compute_text_features(texts), expected.cpu().numpy(), atol=1e-3)


def test_count_excess_tokens_allows_75_tokens(clip):
    assert [clip.count_excess_tokens("chair " * count) for count in (75, 76)] == [0, 1]


def test_clip_error_names_an_unknown_model():
    with pytest.raises(ShapewrightError, match="ViT-Z"):
        Clip(ClipSettings(name="ViT-Z", pretrained="openai"), torch.device("cpu"))


def test_clip_loads_local_weights_from_the_path_that_its_error_suggests(clip, tmp_path, monkeypatch):
    settings = ClipSettings(name="ViT-B-32-quickgelu", pretrained="openai")
    cached_weights = open_clip.download_pretrained(open_clip.get_pretrained_cfg(settings.name, settings.pretrained))
    monkeypatch.setenv("SHAPEWRIGHT_CLIP", str(tmp_path))
    monkeypatch.delattr(open_clip, "download_pretrained")
    with pytest.raises(ShapewrightError, match="hf download timm/") as error_info:
        Clip(settings, clip.device)
    *_, file_name, _, directory_name = str(error_info.value).split()
    (tmp_path / directory_name).mkdir()
    (tmp_path / directory_name / file_name).symlink_to(cached_weights)
    local_clip = Clip(settings, clip.device)
    assert np.array_equal(local_clip.encode_texts(["a jug"], False), clip.encode_texts(["a jug"], False))
