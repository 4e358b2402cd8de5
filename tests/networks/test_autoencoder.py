import pytest
import torch

from shapewright.config.networks import PATCH_SIZE, AutoencoderSettings
from shapewright.networks.autoencoder import WINDOW_SIZE, Autoencoder
from shapewright.networks.fields import extract_padded_cubes
from tests.networks.factories import count_parameters, load_named_preset, perturb_parameters

WIDTHS = {"mlp": (32, 32), "conv": (8, 8, 8, 8)}


def create_autoencoder(backbone):
    torch.manual_seed(0)
    settings = AutoencoderSettings(backbone=backbone, widths=WIDTHS[backbone], blocks=1, channels=4, truncation=2)
    return perturb_parameters(Autoencoder(settings))


@pytest.fixture(params=WIDTHS)
def autoencoder(request):
    return create_autoencoder(request.param)


@pytest.fixture
def tsdf():
    """A grid with 3 x 2 x 2 occupied patches."""
    tsdf = torch.zeros(1, 1, 64, 64, 64)
    tsdf[..., :24, :16, :16] = 2 * torch.rand(24, 16, 16, generator=torch.Generator().manual_seed(0))
    return tsdf


def test_encode_changes_only_the_latent_of_the_modified_patch(autoencoder, tsdf):
    modified = tsdf.clone()
    modified[..., 16:24, 8:16, :8] = 2 - modified[..., 16:24, 8:16, :8]
    is_changed = (autoencoder.encode(modified).mean - autoencoder.encode(tsdf).mean).abs().amax(dim=1) > 1e-4
    assert is_changed.nonzero().tolist() == [[0, 2, 1, 0]]


def test_encode_returns_zero_for_exactly_the_empty_patches(autoencoder, tsdf):
    is_nonzero = (autoencoder.encode(tsdf).mean != 0).any(dim=1)
    assert is_nonzero[0, :3, :2, :2].all()
    assert is_nonzero.sum() == 3 * 2 * 2


def test_decode_depends_on_neighboring_latents(autoencoder):
    latent = torch.randn(1, 4, 8, 8, 8)
    modified = latent.clone()
    modified[..., 3, 3, 3] += 1
    difference = autoencoder.decode(modified) - autoencoder.decode(latent)
    assert difference.shape == (1, 1, 64, 64, 64)
    assert difference[..., 34:38, 26:30, 26:30].abs().max() > 1e-3


def test_mlp_decoder_blends_consistent_windows_into_their_source_grid(tsdf):
    decoder = create_autoencoder("mlp").decoder
    decoder.draw.register_forward_hook(lambda *_: extract_padded_cubes(tsdf, WINDOW_SIZE, PATCH_SIZE).reshape(512, -1))
    torch.testing.assert_close(decoder(torch.zeros(1, 4, 8, 8, 8)), tsdf)


def test_normalize_tsdf_uses_the_truncation_of_the_spec(autoencoder):
    assert autoencoder.normalize_tsdf(torch.tensor([-5, 1, 9]).view(1, 3, 1, 1)).flatten().tolist() == [2, 0.5, 0]


def test_paper_preset_has_the_published_parameter_counts():
    settings = load_named_preset("paper-text").autoencoder.network
    with torch.device("meta"):
        network = Autoencoder(settings)
    counts = [count_parameters(network.encoder), count_parameters(network.decoder)]
    assert counts == pytest.approx([6.30e6, 7.11e6], rel=0.005)
