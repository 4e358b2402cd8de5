import pytest
import torch

from shapewright.networks.blocks import (
    Attention,
    Downsample,
    GroupNorm,
    ResidualBlock,
    concatenate_mirrored_halves,
    create_conv,
    depth_to_space,
    space_to_depth,
    split_mirrored_halves,
)
from shapewright.runtime.devices import create_autocast
from tests.networks.factories import CPU, TOKEN_WIDTH, create_token_batch, perturb_parameters


def test_depth_to_space_inverts_space_to_depth():
    volume = torch.randn(2, 3, 8, 8, 8)
    assert space_to_depth(volume, 4).shape == (2, 192, 2, 2, 2)
    assert torch.equal(depth_to_space(space_to_depth(volume, 4), 4), volume)


def test_concatenate_mirrored_halves_is_invertible_and_aligns_mirrored_cells():
    volume = torch.randn(2, 1, 8, 8, 8)
    halves = concatenate_mirrored_halves(volume)
    assert torch.equal(split_mirrored_halves(halves), volume)
    assert torch.equal(concatenate_mirrored_halves(volume.flip(2)), halves.flip(1))


def test_residual_block_preserves_a_uniform_shift_only_with_adagn():
    def measure_embedding_effect(adaptive):
        torch.manual_seed(0)
        block = perturb_parameters(ResidualBlock(8, 8, 3, embedding_width=1, adaptive=adaptive))
        block.told.weight.fill_(1)
        volume = torch.randn(1, 8, 4, 4, 4)
        return float((block(volume, torch.zeros(1, 1)) - block(volume, torch.ones(1, 1))).abs().max())

    assert measure_embedding_effect(adaptive=False) < 1e-4
    assert measure_embedding_effect(adaptive=True) > 0.1


def test_group_norm_under_compilation_matches_torch(monkeypatch):
    torch.manual_seed(0)
    norm, volume = GroupNorm(4, 16).requires_grad_(False), 1 + 3 * torch.randn(2, 16, 4, 4, 4)
    for parameter in norm.parameters():
        parameter.normal_()
    expected = norm(volume).numpy()
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    assert norm(volume).numpy() == pytest.approx(expected, abs=1e-4)


def test_attention_in_bfloat16_matches_float32():
    torch.manual_seed(0)
    attention, tokens, context = Attention(16, 2, TOKEN_WIDTH), 3 * torch.randn(2, 7, 16), create_token_batch(2, 6)
    with torch.autocast("cpu", torch.bfloat16):
        output = attention(tokens, *context)
    torch.testing.assert_close(output.float(), attention(tokens, *context), atol=0.03, rtol=0)


@pytest.mark.parametrize("resolution", [1, 2, 4, 8, 16])
@pytest.mark.parametrize("create_layer", [create_conv, Downsample])
def test_convolution_gradients_under_autocast_match_float32(create_layer, resolution):
    torch.manual_seed(0)
    layer, volume = create_layer(32, 32, 3), torch.randn(8, 32, *[resolution] * 3, requires_grad=True)
    inputs = [volume, *layer.parameters()]
    with create_autocast(CPU):
        output = layer(volume).float()
    gradients = torch.autograd.grad(output.square().sum(), inputs)
    expected_gradients = torch.autograd.grad(layer(volume).square().sum(), inputs)
    for gradient, expected in zip(gradients, expected_gradients, strict=True):
        assert (gradient - expected).norm() < 0.03 * expected.norm()
