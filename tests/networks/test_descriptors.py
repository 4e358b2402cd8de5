import pytest
import torch

from shapewright.networks.descriptors import DescriptorBasis


def sample_low_rank_tsdfs(count, rank):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(count, rank, generator=generator) * torch.arange(rank, 0, -1)
    return (1 + weights @ torch.randn(rank, 16**3, generator=generator) / 20).view(count, 1, 16, 16, 16)


def test_decode_inverts_encode_within_the_span_and_descriptors_have_unit_variance():
    tsdfs, basis = sample_low_rank_tsdfs(200, 4), DescriptorBasis(4)
    basis.fit_components(tsdfs)
    descriptors = basis.encode(tsdfs)
    torch.testing.assert_close(basis.decode(descriptors), tsdfs, atol=1e-3, rtol=0)
    variances = descriptors.square().mean(0)
    assert float(variances.mean()) == pytest.approx(1, abs=1e-3)
    assert 3 < variances[0] / variances[3] < 5.5  # the deviations differ by a factor of 4, and are half whitened


@pytest.mark.parametrize(("count", "rank"), [(1, 0), (5, 0), (3, 2), (50, 2)])
def test_components_beyond_the_rank_of_the_data_are_zero(count, rank):
    basis = DescriptorBasis(8)
    basis.fit_components(sample_low_rank_tsdfs(count, rank))
    descriptors = basis.encode(torch.rand(2, 1, 16, 16, 16))
    assert descriptors.isfinite().all()
    assert descriptors.any(0).tolist() == [True] * rank + [False] * (8 - rank)
