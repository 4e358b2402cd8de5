import pytest
import torch
from torch.nn import functional as F

from shapewright.networks import superres
from shapewright.networks.fields import extract_padded_cubes
from shapewright.networks.superres import (
    CoarseCondition,
    TiledSuperres,
    Tiling,
    create_interpolation_matrix,
    upsample_nearest,
)

MLP_TILINGS = [Tiling(2, 4, 6), Tiling(4, 6, 12)]
TIMESTEP = DEGRADATION = torch.zeros(1)


class FakeSuperres:
    """Predicts the noisy tile plus the matching region of its coarse context, and records the batch sizes."""

    def __init__(self, tiling):
        self.tiling, self.batch_sizes = tiling, []

    def bind_condition(self, condition):
        self.batch_sizes.append(len(condition.tsdf))
        margin = (self.tiling.context_size - self.tiling.output_size) // 2
        inner = slice(margin, margin + self.tiling.output_size)
        return lambda noisy, timesteps: noisy + upsample_nearest(condition.tsdf)[..., inner, inner, inner]


@pytest.mark.parametrize("tiling", MLP_TILINGS)
def test_interpolation_matrix_matches_trilinear_upsampling(tiling):
    coarse = torch.rand(1, 1, 8, 8, 8)
    fine = F.interpolate(coarse, scale_factor=2, mode="trilinear")
    expected = extract_padded_cubes(fine, tiling.output_size, tiling.stride).flatten(4)
    contexts = extract_padded_cubes(coarse, tiling.context_size // 2, tiling.stride // 2).flatten(4)
    tiles = contexts @ create_interpolation_matrix(tiling)
    torch.testing.assert_close(tiles[0, 1:-1, 1:-1, 1:-1], expected[0, 1:-1, 1:-1, 1:-1])


@pytest.mark.parametrize("tiling", [*MLP_TILINGS, Tiling(24, 32, 32)])
def test_tiled_superres_reassembles_tiles_at_their_source_positions(tiling):
    coarse, noisy = torch.rand(1, 1, 32, 32, 32), torch.randn(1, 1, 64, 64, 64)
    denoiser = TiledSuperres(FakeSuperres(tiling), all_tiles=True).bind_condition(CoarseCondition(coarse, DEGRADATION))
    inner = (..., *[slice(4, -4)] * 3)
    torch.testing.assert_close(denoiser(noisy, TIMESTEP)[inner], (noisy + upsample_nearest(coarse))[inner])


def test_tiled_superres_computes_only_surface_tiles_in_bounded_batches(monkeypatch):
    monkeypatch.setattr(superres, "MAX_BATCH_CELL_COUNT", 100 * 4**3)
    radii = (torch.cartesian_prod(*[torch.arange(64.0)] * 3) - 31.5).norm(dim=1).view(1, 1, 64, 64, 64)
    sphere, network = (1 + (10 - radii) / 2).clamp(0, 2), FakeSuperres(MLP_TILINGS[0])
    denoiser = TiledSuperres(network).bind_condition(CoarseCondition(sphere, DEGRADATION))
    fine = denoiser(torch.full((1, 1, 128, 128, 128), 5.0), TIMESTEP)
    assert max(network.batch_sizes) == 100
    assert sum(network.batch_sizes) < 0.04 * 64**3
    assert [float(fine[0, 0, 64, 64, z]) for z in (64, 120)] == [2, 0]
    assert fine[upsample_nearest((radii - 9.5).abs()) < 0.5].min() > 5
