import numpy as np
import torch

from shapewright import Tsdf
from shapewright.generation.sampling import create_noise_sampler, remove_small_components


def test_remove_small_components_fills_cavities_and_keeps_large_components():
    expected = np.full((32,) * 3, 0.2, np.float32)
    expected[:12, :12, :12] = expected[20:26, :6, :6] = -0.2
    expected[12, :12, :12] = 0.03
    values = expected.copy()
    values[28:30, 28:30, 28:30], values[5, 5, 5] = -0.1, 0.1
    np.testing.assert_array_equal(remove_small_components(Tsdf(values, 0.2, 0)).values, expected)


def test_remove_small_components_never_returns_an_empty_shape():
    values = np.full((32,) * 3, 0.2, np.float32)
    values[::4, ::4, ::4] = -0.1
    assert not remove_small_components(Tsdf(values, 0.2, 0)).is_empty


def test_create_noise_sampler_rows_depend_only_on_their_seed():
    batch = create_noise_sampler([(0, 1), (0, 2)], (5,), torch.device("cpu"))()
    assert torch.equal(batch[1:], create_noise_sampler([(0, 2)], (5,), torch.device("cpu"))())
    assert not torch.equal(batch[0], batch[1])
