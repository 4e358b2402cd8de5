import pytest
import torch

from shapewright.errors import ShapewrightError
from shapewright.networks.uinu import UinUNet
from shapewright.networks.weights import CATEGORY_EMBEDDING_KEY, load_initial_weights, load_network, save_network
from tests.networks.factories import CPU, TOKEN_WIDTH, create_token_batch, create_uinu, create_voxel_denoiser


def test_load_network_restores_the_predictions_of_a_saved_network(tmp_path):
    network, inputs = create_uinu(), (torch.randn(1, 8, 8, 8, 8), torch.tensor([7]), create_token_batch(4))
    network.reader.fit_standardization(torch.randn(50, TOKEN_WIDTH) + 3)
    save_network(tmp_path / "text", network)
    torch.testing.assert_close(load_network(UinUNet, tmp_path / "text", CPU)(*inputs), network(*inputs))


@pytest.mark.parametrize("suffix", [".safetensors", ".json"])
def test_load_network_rejects_a_corrupt_file(tmp_path, suffix):
    save_network(tmp_path / "text", create_uinu())
    (tmp_path / f"text{suffix}").write_bytes(b"truncated")
    with pytest.raises(ShapewrightError, match=r"text: .* missing or corrupt"):
        load_network(UinUNet, tmp_path / "text", CPU)


def test_load_initial_weights_matches_category_embeddings_by_name(tmp_path):
    source = create_voxel_denoiser({"chair": 1, "table": 1})
    network = create_voxel_denoiser({"lamp": 1, "table": 1, "chair": 1}, seed=1)
    initial_lamp_row = network.state_dict()[CATEGORY_EMBEDDING_KEY][0].clone()
    save_network(tmp_path / "voxel", source)
    load_initial_weights(tmp_path / "voxel", network)
    chair_row, table_row = source.state_dict()[CATEGORY_EMBEDDING_KEY]
    expected = source.state_dict() | {CATEGORY_EMBEDDING_KEY: torch.stack([initial_lamp_row, table_row, chair_row])}
    torch.testing.assert_close(network.state_dict(), expected, atol=0, rtol=0)


def test_load_initial_weights_rejects_a_different_spec(tmp_path):
    save_network(tmp_path / "voxel", create_voxel_denoiser({"": 1}))
    with pytest.raises(ShapewrightError, match=r"init_from.*truncation"):
        load_initial_weights(tmp_path / "voxel", create_voxel_denoiser({"": 1}, truncation=3))
