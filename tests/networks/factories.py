"""Small networks and inputs for the tests of the networks."""

from pathlib import Path

import numpy as np
import torch

from shapewright.config.networks import (
    DenoiserSettings,
    DenoiserSpec,
    GridNetworkSettings,
    MixerSettings,
    MixerSpec,
    PriorSettings,
    PriorSpec,
    VoxelSpec,
)
from shapewright.config.presets import load_preset
from shapewright.networks.blocks import TokenBatch
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.prior import Prior
from shapewright.networks.uinu import UinUNet
from shapewright.networks.voxel import VoxelDenoiser

CPU = torch.device("cpu")
TOKEN_WIDTH = 12
COMPONENT_COUNT = 4
CONVOLUTIONAL_UINU = DenoiserSettings(
    fold=1,
    widths=(16, 32),
    blocks=2,
    kernel=3,
    heads=2,
    feed_forward=4,
    text_summary=False,
    inner_width=16,
    inner_depth=1,
    inner_network=True,
    inner_attention=True,
    inner_concat=True,
)
POINTWISE_UINU = CONVOLUTIONAL_UINU.model_copy(
    update={"fold": 2, "kernel": 1, "blocks": 1, "inner_depth": 0, "text_summary": True}
)
GRID_NETWORK = GridNetworkSettings(
    backbone="unet", fold=4, widths=(16, 32), blocks=(1, 1), kernels=(3, 1), heads=2, dropout=0
)


def load_named_preset(name):
    return load_preset(Path(__file__).parents[2] / "presets" / f"{name}.yaml")


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def perturb_parameters(network):
    """Add noise to all parameters, because a zero-initialized layer hides the layers that feed it."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    return network.eval().requires_grad_(False)


def create_uinu(settings=POINTWISE_UINU, **overrides):
    torch.manual_seed(0)
    spec = DenoiserSpec(network=settings.model_copy(update=overrides), channels=8, text_width=TOKEN_WIDTH)
    return perturb_parameters(UinUNet(spec))


def create_voxel_denoiser(categories, seed=0, **spec_fields):
    torch.manual_seed(seed)
    spec = VoxelSpec(**{"network": GRID_NETWORK, "truncation": 2, "categories": categories} | spec_fields)
    return perturb_parameters(VoxelDenoiser(spec))


def create_mixer_denoiser(paired=True):
    torch.manual_seed(0)
    settings = MixerSettings(backbone="mixer", width=16, blocks=2, components=COMPONENT_COUNT)
    network = MixerDenoiser(MixerSpec(network=settings, truncation=2, paired=paired))
    network.basis.fit_components(torch.rand(8, 1, 16, 16, 16))
    return perturb_parameters(network)


def create_prior(categories, feature_width):
    torch.manual_seed(0)
    spec = PriorSpec(
        network=PriorSettings(width=16, blocks=1),
        components=COMPONENT_COUNT,
        categories=categories,
        feature_width=feature_width,
    )
    return perturb_parameters(Prior(spec))


def create_token_batch(*lengths):
    """Return one random sequence per length. Equal lengths give equal sequences."""
    sequences = [np.random.default_rng(length).normal(size=(length, TOKEN_WIDTH)) for length in lengths]
    return TokenBatch.from_sequences(sequences, CPU)
