import torch
import trimesh

from shapewright.config.networks import CompleterSpec
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances
from shapewright.networks.completer import Completer, encode_partial_grid
from shapewright.networks.fields import normalize_tsdf


def voxelize_mesh(mesh):
    distances = compute_signed_distances(mesh.vertices, mesh.faces, 32, GridSettings())
    return normalize_tsdf(16 * torch.from_numpy(distances)[None], 2)


def test_encode_partial_grid_is_nearly_equal_for_the_complete_and_the_partial_shape():
    leg = trimesh.creation.box(bounds=[(-0.1, -0.8, -0.1), (0.1, 0, 0.1)])
    table = leg + trimesh.creation.box(bounds=[(-0.6, 0, -0.6), (0.6, 0.1, 0.6)])
    depth = (15.5 - torch.arange(32.0))[:, None].expand(1, 32, 32, 32)
    leg_tsdf, table_tsdf = voxelize_mesh(leg), voxelize_mesh(table)
    assert (leg_tsdf - table_tsdf)[..., :16, :].abs().max() > 1
    from_leg, from_table = (encode_partial_grid(tsdf, depth, 2, 1) for tsdf in (leg_tsdf, table_tsdf))
    torch.testing.assert_close(from_leg[..., :14, :], from_table[..., :14, :], atol=0.02, rtol=0)
    torch.testing.assert_close(from_leg, from_table, atol=0.26, rtol=0)
    assert from_leg[0, :, 16, 8, 16].tolist() == [2, 0]


def test_completer_conditions_every_block_on_the_points_regardless_of_their_order():
    torch.manual_seed(0)
    unet = {"fold": 1, "widths": [8, 8, 8], "blocks": [1, 1, 1], "kernels": [3, 3, 3], "heads": 1, "dropout": 0}
    network = Completer(
        CompleterSpec(network={"backbone": "unet", **unet}, encoder={"width": 8, "blocks": 2}, truncation=1)
    )
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    points, noisy, timesteps = torch.rand(1, 200, 3) - 0.5, torch.randn(1, 1, 32, 32, 32), torch.tensor([500])
    prediction = network.bind_condition(points)(noisy, timesteps)
    torch.testing.assert_close(prediction, network.bind_condition(points.flip(1))(noisy, timesteps))
    prediction.sum().backward()
    has_gradient = [weight.grad.any() for name, weight in network.named_parameters() if name.endswith("shown.weight")]
    assert has_gradient == [True] * 11
