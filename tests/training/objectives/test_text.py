import numpy as np
import pandas as pd
import torch
import zarr

from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.diffusion.forward_process import get_noise_level
from shapewright.evaluation.ablation import create_ablation_variants
from shapewright.training.objectives.text import TextObjective
from tests.training.cases import CPU, SMOKE_PARAMS

SETTINGS = SMOKE_PARAMS.text
CAPTIONS = ["a chair", "a desk with a drawer on the Left", "a held-out bed", "a test lamp"]


class RecordingDenoiser:
    """Records (text index, shape row, is mirrored) for each input. Each latent is a constant that identifies it."""

    def __init__(self):
        self.inputs = []

    def bind_condition(self, text):
        def denoise(noisy, timesteps):
            signal = get_noise_level(SETTINGS.diffusion.schedule, timesteps).signal
            latent_indices = (noisy / signal).mean((1, 2, 3, 4)).div(1000).round().int().tolist()
            for token, latent_index in zip(text.tokens.flatten(), latent_indices, strict=True):
                self.inputs.append((int(token), *divmod(latent_index, 2)))
            return noisy

        return denoise


def record_training_inputs(caption_dropout):
    shapes = pd.DataFrame({"id": list("abcd"), "category": "", "split": ["train", "train", "val", "test"]})
    table = pd.DataFrame({"id": list("abcd"), "caption": CAPTIONS, "text": [1, 2, 3, 4]})
    posteriors = np.full((4, 2, 2, 1, 8, 8, 8), -30, np.float16)
    posteriors[:, :, 0] = 1000 * np.arange(8).reshape(4, 2, 1, 1, 1, 1)
    training = SETTINGS.training.model_copy(update={"batch": 400})
    settings = SETTINGS.model_copy(update={"training": training, "caption_dropout": caption_dropout})
    embeddings = Embeddings(table, np.arange(5, dtype=np.float16)[:, None], np.arange(6))
    store, latents = ShapeStore(None, None, shapes), Latents(zarr.array(posteriors), 1)
    objective, denoiser = TextObjective(store, latents, embeddings, settings, CPU, None), RecordingDenoiser()
    torch.manual_seed(0)
    objective.compute_loss(denoiser, *objective.sample_batch())
    return denoiser.inputs


def test_sample_batch_pairs_captions_with_their_shapes_and_never_mirrors_a_chiral_caption():
    assert set(record_training_inputs(caption_dropout=0)) == {(1, 0, 0), (1, 0, 1), (2, 1, 0)}


def test_sample_batch_drops_the_configured_fraction_of_captions():
    is_dropped = [text_index == 0 for text_index, _, _ in record_training_inputs(caption_dropout=0.25)]
    assert 0.19 < np.mean(is_dropped) < 0.31


def test_create_ablation_variants_disables_one_flag_each_and_uses_equal_steps():
    variants = create_ablation_variants(SETTINGS, 7)
    disabled_flags = {
        name: [key for key, value in settings.network if key.startswith("inner") and value is False]
        for name, settings in variants.items()
    }
    assert disabled_flags == {
        "full": [],
        "plain_unet": ["inner_network"],
        "no_concat": ["inner_concat"],
        "no_attention": ["inner_attention"],
    }
    assert {settings.training.steps for settings in variants.values()} == {7}
