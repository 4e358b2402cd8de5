import pytest
import torch

from shapewright.training.validation import compute_frechet_distance


def test_compute_frechet_distance_matches_the_closed_form_for_a_scaled_and_shifted_copy():
    latents = torch.randn(200, 1, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    assert compute_frechet_distance(latents, latents) == pytest.approx(0, abs=1e-6)
    assert compute_frechet_distance(latents, latents / 2 + 1) == pytest.approx(8 * (1 + 0.5**2), rel=0.02)
