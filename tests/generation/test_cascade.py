from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.config.networks import GridNetworkSettings, SuperresSpec
from shapewright.generation.voxel import VoxelRequest, sample_label
from shapewright.geometry.grid import compute_iou
from shapewright.networks.superres import Superres
from tests.generation.examples import create_offset_box, create_voxel_generator


def test_cascade_gives_the_same_shape_at_every_resolution(model):
    shapes = [model.generate(category="Sofa", seed=1, resolution=resolution)[0] for resolution in (32, 64, 128)]
    assert [shape.resolution for shape in shapes] == [32, 64, 128]
    assert all(shape.to_mesh().is_volume for shape in shapes)
    [other_shape] = model.generate(category="sofa", seed=2, resolution=32)
    assert not np.array_equal(other_shape.values, shapes[0].values)
    downsampled = shapes[2].occupancy.reshape(32, 4, 32, 4, 32, 4).any(axis=(1, 3, 5))
    assert (downsampled & shapes[0].occupancy).sum() > 0.9 * downsampled.sum()


@pytest.mark.parametrize(
    ("clusters", "category", "expected"),
    [
        ((), None, [0.75, 0.25]),
        (((4,), (1, 3)), "a", [1, 0, 0]),
        (((4,), (1, 3)), "b", [0, 0.25, 0.75]),
        (((4,), (1, 3)), None, [0.5, 0.125, 0.375]),
    ],
)
def test_sample_label_matches_training_frequencies(model, clusters, category, expected):
    generator = create_voxel_generator(model, {"a": 3, "b": 1}, clusters)
    labels = [sample_label(generator.label_spec, VoxelRequest(category, (0, index))) for index in range(400)]
    assert np.bincount(labels, minlength=len(expected)) / 400 == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("start", [32, 64])
def test_tiled_upsampling_matches_the_full_volume(model, start):
    torus = mesh_to_tsdf(trimesh.creation.torus(1, 0.15), start)
    assert compute_iou(*(model.upsample(torus, 2 * start, tiled=tiled).occupancy for tiled in (True, False))) >= 0.98


@pytest.mark.parametrize(("tiled", "expected_size"), [(True, 32), (False, 64)])
def test_upsampler_runs_a_unet_backbone_on_tiles_or_the_full_volume(model, tiled, expected_size):
    settings = GridNetworkSettings(
        backbone="unet", fold=2, widths=(8,) * 3, blocks=(0,) * 3, kernels=(3,) * 3, heads=1, dropout=0
    )
    network, input_sizes = Superres(SuperresSpec(network=settings, truncation=2, resolution=64)).eval(), set()
    network.register_forward_pre_hook(lambda _, arguments: input_sizes.add(arguments[0].shape[-1]))
    upsampler = replace(model.upsampler, networks={64: network.to(model.upsampler.device)})
    assert upsampler(mesh_to_tsdf(create_offset_box(), 32), 64, (0,), tiled).resolution == 64
    assert input_sizes == {expected_size}


def test_upsampler_conditions_on_degradation_only_for_generated_grids(model, monkeypatch):
    levels, network = [], model.upsampler.networks[64]
    bind_condition = network.bind_condition

    def bind_and_record(condition):
        levels.append(float(condition.degradation[0]))
        return bind_condition(condition)

    monkeypatch.setattr(network, "bind_condition", bind_and_record)
    for shape in (mesh_to_tsdf(create_offset_box(), 32), *model.generate(resolution=32)):
        model.upsample(shape, 64)
    assert [levels[0], levels[-1]] == pytest.approx([0, model.upsampler.metadata.sampler.damage])


def test_a_shape_does_not_depend_on_the_batch_in_which_it_is_decoded_and_upsampled(model, monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")
    box = mesh_to_tsdf(create_offset_box(), 32)
    shapes, seeds = (
        [box, replace(box, values=np.abs(box.values) + 1), *model.generate(resolution=32)],
        [(0,), (1,), (2,)],
    )
    latents = torch.randn(2, model.text.denoiser.spec.channels, 8, 8, 8, device=model.text.device)
    expected = [*map(model.upsampler, shapes, [64] * 3, seeds), *map(model.text.decode, latents)]
    monkeypatch.setattr("shapewright.runtime.devices.SYNCHRONOUS_DEVICE_TYPES", set())
    batched = [*model.upsampler.upsample_shapes(shapes, seeds, 64), *model.text.decode_latents(latents)]
    np.testing.assert_allclose([shape.values for shape in batched], [shape.values for shape in expected], atol=1e-5)
