import pytest
import torch

from shapewright.diffusion.conditioning import bind_guided_condition
from tests.networks.factories import create_token_batch, create_uinu


class AdditiveNetwork:
    """Predicts the noisy sample plus its condition, and records the conditions that it binds."""

    def __init__(self):
        self.conditions = []

    def bind_condition(self, condition):
        self.conditions.append(condition.tolist())
        return lambda noisy, timesteps: noisy + condition


@pytest.mark.parametrize(
    ("scale", "expected_prediction", "expected_condition"),
    [(5, [11, 16], [3, 4, 1, 1]), (0, [1, 1], [3, 4, 1, 1]), (1, [3, 4], [3, 4])],
)
def test_bind_guided_condition_extrapolates_from_the_null_condition(scale, expected_prediction, expected_condition):
    network = AdditiveNetwork()
    denoiser = bind_guided_condition(network, torch.tensor([3, 4]), torch.tensor([1]), scale)
    assert denoiser(torch.zeros(2), torch.zeros(2)).tolist() == expected_prediction
    assert network.conditions == [expected_condition]


@pytest.mark.parametrize("null_length", [2, 9])
def test_bind_guided_condition_matches_separate_passes_for_sequences_of_different_lengths(null_length):
    network, inputs = create_uinu(), (torch.randn(2, 8, 8, 8, 8), torch.tensor([10, 900]))
    conditional = network.bind_condition(create_token_batch(3, 5))(*inputs)
    unconditional = network.bind_condition(create_token_batch(null_length, null_length))(*inputs)
    denoiser = bind_guided_condition(network, create_token_batch(3, 5), create_token_batch(null_length), scale=3)
    torch.testing.assert_close(denoiser(*inputs), unconditional + 3 * (conditional - unconditional), atol=1e-4, rtol=0)
