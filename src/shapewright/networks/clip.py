"""Frozen CLIP: the token sequences that condition the latent denoiser, and features in the joint space."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import open_clip
import torch
from open_clip.factory import load_state_dict
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from torch.nn import functional as F

from shapewright.config.networks import ClipSettings
from shapewright.errors import ShapewrightError
from shapewright.runtime.devices import create_autocast

TEXT_BATCH_SIZE = 64
WEIGHTS_FILE_NAME = "open_clip_model.safetensors"


def find_local_weights(pretrained_config: Mapping[str, str]) -> str | None:
    """Return the weights file under SHAPEWRIGHT_CLIP, or None if that variable is not set.

    The file must be in a directory named after its repository, so that another model's weights cannot be loaded.
    """
    if not (root := os.environ.get("SHAPEWRIGHT_CLIP")):
        return None
    repository = pretrained_config["hf_hub"].strip("/")
    directory = Path(root).absolute()
    if directory.name != Path(repository).name:
        directory /= Path(repository).name
    weights_path = directory / WEIGHTS_FILE_NAME
    if not weights_path.is_file():
        raise ShapewrightError(
            f"SHAPEWRIGHT_CLIP: {weights_path} does not exist. On a machine with network access, download it with\n"
            f"hf download {repository} {WEIGHTS_FILE_NAME} --local-dir {directory.name}"
        )
    return str(weights_path)


class Clip:
    """An open_clip model, in float32 on `device`."""

    def __init__(self, settings: ClipSettings, device: torch.device) -> None:
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
        logging.getLogger("open_clip").setLevel(logging.ERROR)  # it warns about `load_weights=False`
        try:
            # The memory-mapped weights are assigned to a meta model, so an unused tower takes no memory.
            with torch.device("meta"):
                self.model = open_clip.create_model(
                    settings.name, settings.pretrained, load_weights=False, device="meta"
                )
            weights_path = settings.pretrained
            if pretrained_config := open_clip.get_pretrained_cfg(settings.name, settings.pretrained):
                weights_path = find_local_weights(pretrained_config) or open_clip.download_pretrained(pretrained_config)
            self.model.load_state_dict(load_state_dict(weights_path), assign=True)
        except (RuntimeError, OSError) as error:
            raise ShapewrightError(
                f'CLIP model "{settings.name}" with weights "{settings.pretrained}" could not be loaded: {error}\n'
                "It is downloaded from Hugging Face on first use. Without network access, set SHAPEWRIGHT_CLIP to a "
                "directory of weights. open_clip.list_pretrained() lists the valid names."
            ) from error
        self.model.attn_mask = torch.full(self.model.attn_mask.shape, -torch.inf).triu(1)
        self.model.to(device, torch.float32).eval().requires_grad_(False)
        self.preprocess = image_transform_v2(PreprocessCfg(**self.model.visual.preprocess_cfg), is_train=False)
        self.tokenizer = open_clip.get_tokenizer(settings.name)
        self.settings, self.device = settings, device

    @property
    def feature_width(self) -> int:
        """The dimension of the joint space of images and texts."""
        return self.model.text_projection.shape[1]

    def count_excess_tokens(self, text: str) -> int:
        """Return the number of tokens that the tokenizer truncates from the end of `text`."""
        return max(0, len(self.tokenizer.encode(text)) + 2 - self.tokenizer.context_length)

    def encode_texts(self, texts: Sequence[str], padded: bool) -> list[np.ndarray]:
        """Return the last hidden state of each text, (tokens, width) in float16.

        Unless `padded`, a sequence stops at its end token. Attention is causal, so this changes no value, and it saves
        most of the computation.
        """
        token_ids = self.tokenizer(list(texts))
        lengths = torch.full((len(token_ids),), token_ids.shape[1]) if padded else token_ids.argmax(1) + 1
        sequences = {}
        for indices in lengths.argsort(stable=True).split(TEXT_BATCH_SIZE):
            length = int(lengths[indices].max())
            hidden = self.model.token_embedding(token_ids[indices, :length].to(self.device))
            hidden = hidden + self.model.positional_embedding[:length]
            hidden = self.model.transformer(hidden, attn_mask=self.model.attn_mask[:length, :length])
            for index, tokens in zip(indices.tolist(), self.model.ln_final(hidden).half().cpu().numpy(), strict=True):
                sequences[index] = tokens[: lengths[index]]
        return [sequences[index] for index in range(len(token_ids))]

    def compute_text_features(self, texts: Sequence[str]) -> np.ndarray:
        """Return unit vectors in the joint space, float32 (texts, `feature_width`)."""
        end_tokens = torch.from_numpy(np.stack([tokens[-1] for tokens in self.encode_texts(texts, padded=False)]))
        return F.normalize(end_tokens.to(self.device).float() @ self.model.text_projection, dim=1).cpu().numpy()

    def compute_image_features(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return unit vectors in the joint space, float32 (images, `feature_width`), for uint8 (height, width, 3)."""
        pixels = torch.stack([self.preprocess(Image.fromarray(image)) for image in images]).to(self.device)
        with create_autocast(self.device):
            features = self.model.encode_image(pixels)
        return F.normalize(features.float(), dim=1).cpu().numpy()
