import pytest
import torch

from shapewright.config.networks import DenoiserSpec
from shapewright.networks.uinu import UinUNet
from tests.networks.factories import (
    CONVOLUTIONAL_UINU,
    POINTWISE_UINU,
    count_parameters,
    create_token_batch,
    create_uinu,
    load_named_preset,
)

for_both_kernel_sizes = pytest.mark.parametrize(
    "settings", [CONVOLUTIONAL_UINU, POINTWISE_UINU], ids=["convolutional", "pointwise"]
)


def test_paper_preset_has_the_published_parameter_counts():
    spec = DenoiserSpec(network=load_named_preset("paper-text").text.network, channels=8, text_width=768)
    with torch.device("meta"):
        network = UinUNet(spec)
    assert count_parameters(network) == pytest.approx(466e6, rel=0.005)
    assert count_parameters(network.inner) == pytest.approx(5.5e6, rel=0.05)


@for_both_kernel_sizes
@pytest.mark.parametrize("flag", ["inner_network", "inner_attention", "inner_concat"])
def test_disabling_a_flag_removes_parameters_and_leaves_none_unused(settings, flag):
    network = create_uinu(settings, **{flag: False}).requires_grad_(True)
    assert count_parameters(network) < count_parameters(create_uinu(settings))
    network(torch.randn(2, 8, 8, 8, 8), torch.tensor([3, 900]), create_token_batch(3, 5)).square().sum().backward()
    gradients = {name: parameter.grad for name, parameter in network.named_parameters()}
    assert [name for name, gradient in gradients.items() if gradient is None or not gradient.any()] == []


@for_both_kernel_sizes
def test_prediction_depends_on_tokens_and_timestep_but_not_on_padding_or_other_samples(settings):
    network, latents, timesteps = create_uinu(settings), torch.randn(2, 8, 8, 8, 8), torch.tensor([500, 10])
    denoiser = network.bind_condition(create_token_batch(3))
    expected = denoiser(latents[:1], timesteps[:1])
    batched = network.bind_condition(create_token_batch(3, 9))(latents, timesteps)
    torch.testing.assert_close(batched[:1], expected, atol=1e-4, rtol=0)
    with_other_tokens = network.bind_condition(create_token_batch(4))(latents[:1], timesteps[:1])
    assert not torch.allclose(with_other_tokens, expected, atol=1e-3)
    assert not torch.allclose(denoiser(latents[:1], timesteps[1:]), expected, atol=1e-3)


def test_inner_network_without_attention_processes_cells_independently():
    inner, latent = create_uinu(CONVOLUTIONAL_UINU, inner_attention=False).inner, torch.randn(1, 8, 8, 8, 8)
    modified = latent.clone()
    modified[..., 1, 2, 3] += 1
    before, after = (inner(volume, torch.ones(1, 64), create_token_batch(3))[-1] for volume in (latent, modified))
    assert ((after - before).abs().amax(1) > 1e-5).nonzero().tolist() == [[0, 1, 2, 3]]
