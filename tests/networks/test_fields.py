import torch

from shapewright.networks.fields import clamp_straight_through, denormalize_tsdf, normalize_tsdf


def test_denormalize_tsdf_inverts_normalize_tsdf_within_the_truncation():
    tsdf = normalize_tsdf(torch.tensor([-5, -1.5, 0, 0.5, 9]).view(1, 5, 1, 1), truncation=2)
    assert tsdf.flatten().tolist() == [2, 1.75, 1, 0.75, 0]
    assert denormalize_tsdf(tsdf, truncation=2).flatten().tolist() == [-2, -1.5, 0, 0.5, 2]


def test_clamp_straight_through_has_a_gradient_only_where_the_clamped_value_is_wrong():
    prediction = torch.tensor([-1.0, -1.0, 3.0], requires_grad=True)
    (clamp_straight_through(prediction * 1) - torch.tensor([0.0, 0.5, 2.0])).abs().sum().backward()
    assert prediction.grad.tolist() == [0, -1, 0]
