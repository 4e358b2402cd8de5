"""Every release must load the network variants that `1/model` lacks, and compute the same outputs.

Release 0.1.0 wrote `1/networks`: small networks with non-zero random weights, and their outputs for the inputs below.
Together with `1/model` they contain every weight key of format 1, up to layer indices. Neither the files nor the
inputs ever change.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from shapewright.networks.autoencoder import Autoencoder
from shapewright.networks.blocks import TokenBatch
from shapewright.networks.classifier import Classifier
from shapewright.networks.completer import Completer
from shapewright.networks.superres import CoarseCondition, Superres
from shapewright.networks.uinu import UinUNet
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.networks.weights import load_network

NETWORK_DIRECTORY = Path(__file__).parent / "1" / "networks"
EXPECTED_OUTPUTS = dict(np.load(NETWORK_DIRECTORY / "outputs.npz"))
TIMESTEPS = torch.tensor([100, 900])


def create_input(*shape):
    """Return uniform values in [-1, 1]. NumPy guarantees that the stream of `RandomState` never changes."""
    return torch.from_numpy(np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32))


def run_autoencoder(network):
    grid = torch.zeros(1, 1, 64, 64, 64)
    grid[..., 16:32, 16:32, 16:32] = create_input(16, 16, 16) + 1
    occupied_latents = [parameter[..., 2:4, 2:4, 2:4] for parameter in network.encode(grid)]
    return [*occupied_latents, network.decode(create_input(1, 2, 8, 8, 8))]


def run_text_denoiser(network):
    text = TokenBatch(create_input(2, 4, 8), torch.arange(4) < torch.tensor([[4], [2]]))
    return [network(create_input(2, 2, 8, 8, 8), TIMESTEPS, text)]


def run_voxel_denoiser(network):
    return [network(create_input(2, 1, 32, 32, 32), TIMESTEPS, torch.tensor([0, len(network.spec.labels) - 1]))]


def run_superres(network):
    condition = CoarseCondition(create_input(2, 1, 16, 16, 16) + 1, torch.tensor([0.0, 0.8]))
    return [network(create_input(2, 1, 32, 32, 32), TIMESTEPS, condition)]


def run_completer(network):
    return [network.bind_condition(0.8 * create_input(2, 200, 3))(create_input(2, 1, 32, 32, 32), TIMESTEPS)]


def run_classifier(network):
    return [network(create_input(2, 64, 64, 64) > 0.8)]


NETWORK_TYPES = {
    "autoencoder": (Autoencoder, run_autoencoder),
    "text": (UinUNet, run_text_denoiser),
    "voxel": (VoxelDenoiser, run_voxel_denoiser),
    "superres": (Superres, run_superres),
    "completion": (Completer, run_completer),
    "classifier": (Classifier, run_classifier),
}


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_load_network_keeps_every_weight_and_reproduces_the_recorded_outputs(name):
    network_type, run_network = NETWORK_TYPES[name.partition("-")[0]]
    network = load_network(network_type, NETWORK_DIRECTORY / name, torch.device("cpu"))
    stored_weights = load_file(NETWORK_DIRECTORY / f"{name}.safetensors")
    torch.testing.assert_close(dict(network.state_dict()), stored_weights, rtol=0, atol=0, check_dtype=False)

    # About 500 values of each output are recorded. An odd stride visits all positions along the last axis.
    outputs = [output.flatten()[:: max(1, output.numel() // 500) | 1] for output in run_network(network)]
    np.testing.assert_allclose(torch.cat(outputs), EXPECTED_OUTPUTS[name], atol=1e-3)
