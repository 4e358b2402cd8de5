"""Zero-shot classification of rendered meshes with CLIP, for shapes that have no name and no category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import softmax
from trimesh import Trimesh

from shapewright.config.networks import ClipSettings
from shapewright.datasets.mesh_archive import Triangles, read_archived_shape
from shapewright.datasets.naming import format_caption
from shapewright.errors import ShapewrightError
from shapewright.evaluation.grid_cache import GridCache
from shapewright.geometry.render import render
from shapewright.networks.clip import Clip
from shapewright.pipeline.clip_vocabulary import NOUNS, REJECTION_NOUNS
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.devices import select_device
from shapewright.runtime.fingerprint import compute_fingerprint
from shapewright.runtime.progress import Progress, track_progress

# MIN_PROBABILITY is valid only for this model, these views and this prompt. benchmarks/clip_labels.py selects it.
CLIP_SETTINGS = ClipSettings(name="ViT-B-32-quickgelu", pretrained="openai")
AZIMUTHS = (35, 155, 275)
VIEW_SIZE = 224
PROMPT_TEMPLATE = "a 3D render of {}"
LOGIT_SCALE = 100
MIN_PROBABILITY = 0.7


def select_labels(probabilities: np.ndarray, min_probability: float = MIN_PROBABILITY) -> list[str]:
    """Return the noun that reaches `min_probability` in each row of `probabilities` (shapes, NOUNS), or else ""."""
    return [NOUNS[row.argmax()] if row.max() >= min_probability else "" for row in probabilities]


@dataclass(frozen=True)
class ClipLabeler:
    """Results are cached by mesh, and CLIP is loaded only on a cache miss."""

    archive_path: Path
    cache_directory: Path
    progress: Progress

    @cached_property
    def clip(self) -> Clip:
        try:
            return Clip(CLIP_SETTINGS, select_device())
        except ShapewrightError as error:
            hint = "To leave unnamed shapes without captions instead, remove clip from data.generate_captions."
            raise ShapewrightError(f"{error}\n{hint}") from error

    @cached_property
    def text_features(self) -> np.ndarray:
        prompts = [PROMPT_TEMPLATE.format(format_caption(noun)) for noun in (*NOUNS, *REJECTION_NOUNS)]
        return self.clip.compute_text_features(prompts)

    def classify_shape(self, mesh_key: str) -> np.ndarray:
        """Return the probability of each of NOUNS. It is 0 for a point cloud, which cannot be rendered."""
        shape = read_archived_shape(self.archive_path, mesh_key)
        if not isinstance(shape, Triangles):
            return np.zeros(len(NOUNS), np.float32)
        mesh = Trimesh(*shape, process=False)
        features = self.clip.compute_image_features([render(mesh, VIEW_SIZE, azimuth) for azimuth in AZIMUTHS])
        return softmax(LOGIT_SCALE * self.text_features @ features.mean(axis=0))[: len(NOUNS)]

    def compute_probabilities(self, mesh_keys: Sequence[str]) -> np.ndarray:
        """Return (shapes, NOUNS) for `mesh_keys`, which name members of the mesh archive."""
        cache = GridCache(self.cache_directory / compute_digest(compute_fingerprint(__name__), select_device().type))
        missing_keys = [key for key in mesh_keys if not cache.has_array(key, "probabilities")]
        for key in track_progress(missing_keys, len(missing_keys), "Labeling unnamed shapes", self.progress):
            cache.write_array(key, "probabilities", self.classify_shape(key))
        return np.stack([cache.read_array(key, "probabilities") for key in mesh_keys])
