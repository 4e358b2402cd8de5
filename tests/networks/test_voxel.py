import pytest
import torch

from shapewright.config.networks import SuperresSpec, VoxelSpec
from shapewright.networks.blocks import SelfAttention
from shapewright.networks.superres import Superres
from shapewright.networks.voxel import VoxelDenoiser
from tests.networks.factories import count_parameters, create_voxel_denoiser, load_named_preset


def predict_clean(network, timestep, label):
    noisy = torch.randn(1, 1, 32, 32, 32, generator=torch.Generator().manual_seed(0))
    return network.bind_condition(torch.tensor([label]))(noisy, torch.tensor([timestep]))


def test_paper_preset_unets_have_67_million_parameters_and_ten_attention_layers():
    params = load_named_preset("paper-cascade")
    with torch.device("meta"):
        denoiser = VoxelDenoiser(VoxelSpec(network=params.voxel.network, truncation=1, categories={"a": 1, "b": 1}))
        superres = Superres(SuperresSpec(network=params.superres.network, truncation=1, resolution=64))
    for network in (denoiser, superres):
        assert count_parameters(network) == pytest.approx(67e6, rel=0.02)
        assert sum(isinstance(module, SelfAttention) for module in network.modules()) == 10


@pytest.mark.parametrize("categories", [{"a": 1, "b": 1}, {"": 2}])
def test_prediction_depends_on_the_timestep(categories):
    network = create_voxel_denoiser(categories)
    assert predict_clean(network, 5, 0).shape == (1, 1, 32, 32, 32)
    assert not torch.equal(predict_clean(network, 5, 0), predict_clean(network, 700, 0))


def test_prediction_depends_on_the_category():
    network = create_voxel_denoiser({"a": 1, "b": 1})
    assert not torch.equal(predict_clean(network, 5, 0), predict_clean(network, 5, 1))


def test_prediction_depends_on_a_cluster_only_through_its_descriptor():
    network = create_voxel_denoiser({"": 3}, paired=True, clusters=((1, 1, 1),))
    network.sketches[2] = 1
    first, same_descriptor, other_descriptor = (predict_clean(network, 5, label) for label in range(3))
    assert first.shape == (1, 1, 32, 32, 32)
    assert torch.equal(first, same_descriptor)
    assert not torch.equal(first, other_descriptor)
