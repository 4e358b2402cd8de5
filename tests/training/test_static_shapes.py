"""The code paths of an asynchronous device, which avoid data-dependent shapes, agree with those of a CPU."""

import numpy as np
import pytest
import torch

from shapewright.datasets.feature_stores import Embeddings
from shapewright.networks.point_networks import PointEncoder, splat_points
from shapewright.pipeline.trained_models import TrainedModel
from shapewright.training.objectives.superres import select_tile_indices
from shapewright.training.objectives.text import TokenLoader
from shapewright.training.partial_shapes import PoseJitter
from tests.training.cases import CPU, SMOKE_PARAMS, compute_gradient_error, create_trainer


@pytest.mark.usefixtures("float32_precision")
def test_autoencoder_has_the_same_gradient_on_all_patches_as_on_the_selected_ones(calibration, request):
    selecting_trainer, dense_trainer = (create_trainer(calibration, TrainedModel("autoencoder")) for _ in range(2))
    train_step = dense_trainer.train_step
    dense_trainer.train_step = lambda: (request.getfixturevalue("asynchronous_cpu"), train_step())
    assert compute_gradient_error(selecting_trainer, dense_trainer) < 1e-3


@pytest.mark.usefixtures("asynchronous_cpu")
def test_select_tile_indices_repeats_the_selected_tiles_evenly():
    torch.manual_seed(0)
    is_selected = torch.rand(2, 3, 4, 5) < 0.3
    counts = torch.zeros(is_selected.shape)
    for _ in range(200):
        counts.index_put_(select_tile_indices(is_selected), torch.tensor(1 / 200), accumulate=True)
    torch.testing.assert_close(counts, is_selected / is_selected.float().mean(), atol=0, rtol=0.04)


@pytest.mark.usefixtures("asynchronous_cpu")
@pytest.mark.parametrize("memory_gigabytes", ["1", "1e-9"])
def test_token_loader_pads_to_the_longest_of_all_captions(monkeypatch, memory_gigabytes):
    monkeypatch.setenv("SHAPEWRIGHT_MEMORY_GB", memory_gigabytes)
    embeddings = Embeddings(None, np.arange(1, 24, dtype=np.float16)[:, None], np.array([0, 1, 21, 23]))
    loader = TokenLoader(embeddings, CPU)
    tokens, mask = loader[torch.tensor([2, 0])]
    assert (loader.loaded_tokens is None) == (memory_gigabytes != "1")
    assert tokens[..., 0].tolist() == [[22, 23] + [0] * 30, [1] + [0] * 31]
    assert torch.equal(mask, tokens[..., 0] > 0)


def test_point_encoder_and_splat_points_ignore_padding():
    points, encoder = torch.rand(2, 50, 3) - 0.5, PointEncoder(SMOKE_PARAMS.completion.encoder, 4)
    cloud = torch.cat([points, (torch.arange(50) < 30).float().expand(2, -1)[..., None]], dim=-1)
    torch.testing.assert_close(encoder(cloud), encoder(points[:, :30]))
    torch.testing.assert_close(splat_points(cloud, 8), splat_points(points[:, :30], 8))


def test_transform_tsdfs_resamples_a_reflection_like_a_flip(request):
    torch.manual_seed(0)
    jitter, tsdfs = PoseJitter.sample_transforms(12, 0.5, True, CPU), torch.rand(12, 1, 8, 8, 8)
    expected = jitter.transform_tsdfs(tsdfs)
    request.getfixturevalue("asynchronous_cpu")
    torch.testing.assert_close(jitter.transform_tsdfs(tsdfs), expected)
