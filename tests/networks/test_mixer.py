import pytest
import torch

from shapewright import ShapewrightError
from shapewright.networks.weights import load_initial_weights, save_network
from tests.networks.factories import COMPONENT_COUNT, create_mixer_denoiser, create_voxel_denoiser


@pytest.mark.parametrize("paired", [True, False])
def test_tokens_of_both_resolutions_cover_the_same_cells_and_convert_back(paired):
    network, coarse = create_mixer_denoiser(paired), torch.rand(2, 1, 16, 16, 16)
    fine = torch.nn.functional.interpolate(coarse, scale_factor=2)
    torch.testing.assert_close(network.convert_to_tokens(fine).mean(2), network.convert_to_tokens(coarse).mean(2))
    assert torch.equal(network.convert_to_volume(network.convert_to_tokens(fine)), fine)


def test_a_descriptor_changes_only_its_own_row():
    network, noisy, descriptors = (
        create_mixer_denoiser(),
        torch.randn(2, 1, 32, 32, 32),
        torch.zeros(2, COMPONENT_COUNT),
    )
    expected = network(noisy, torch.zeros(2), descriptors)
    descriptors[1] = 1
    is_changed = (network(noisy, torch.zeros(2), descriptors) != expected).flatten(1).any(1)
    assert is_changed.tolist() == [False, True]


def test_load_initial_weights_names_a_different_backbone(tmp_path):
    save_network(tmp_path / "voxel-all", create_voxel_denoiser({"": 1}))
    with pytest.raises(ShapewrightError, match=r'network\.backbone is "unet" there and "mixer" here'):
        load_initial_weights(tmp_path / "voxel-all", create_mixer_denoiser())
