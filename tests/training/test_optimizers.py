import pytest
import torch

from shapewright.training.optimizers import compute_learning_rate, orthogonalize_matrices
from tests.training.cases import REGRESSION_SETTINGS


def test_compute_learning_rate_warms_up_stays_constant_and_decays():
    factors = [compute_learning_rate(step, REGRESSION_SETTINGS) / 0.05 for step in (1, 5, 31, 46, 60)]
    assert factors == pytest.approx([0.2, 1, 1, 0.5, 1 / 30])


@pytest.mark.parametrize("shape", [(3, 16, 64), (3, 64, 16)])
def test_orthogonalize_matrices_gives_singular_values_near_one(shape):
    torch.manual_seed(0)
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(1e-4 * torch.randn(shape)).float())
    assert 0.6 < singular_values.min() < singular_values.max() < 1.3
