"""The model that ships with the package."""

import numpy as np
import pytest
import torch
import trimesh

import shapewright
from shapewright.config.params import Params
from shapewright.config.presets import expand_preset
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.generation.model import STARTER_DIRECTORY
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.grid import compute_iou
from shapewright.metrics.attributes import read_attributes
from tests.projects import ROOT


def test_starter_is_small_and_matches_its_preset(starter):
    params = Params.model_validate(expand_preset(ROOT / "presets/starter.yaml"))
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) <= 16e6
    assert starter.text.denoiser.spec.network == params.text.network
    assert starter.text.metadata.sampler == params.sampler
    assert starter.text.autoencoder.spec == params.autoencoder.network
    assert starter.refiner.network.spec == params.refiner.network == Params().refiner.network
    assert starter.editing_settings == params.rework
    assert starter.upsampler.metadata.sampler == params.superres_sampler


def test_starter_generates_edits_and_upsamples_a_chair(starter):
    [chair] = starter.generate("a chair with no arms, a ladder back and four legs")
    assert read_attributes(chair.occupancy, "chair") == {"arms": "no", "back": "ladder", "base": "legs"}
    edits = starter.edit(chair, "an office chair", n=3, keep="top")
    assert [read_attributes(edit.occupancy, "chair")["base"] for edit in edits].count("swivel") >= 2
    assert starter.upsample(chair).to_mesh().volume == pytest.approx(chair.to_mesh().volume, rel=0.1)


def test_starter_completes_a_sofa_from_a_mesh_and_from_points(starter):
    furniture = list(generate_furniture(3, seed=11))[2]
    sofa = trimesh.Trimesh(furniture.vertices, furniture.faces, process=False)
    points = sample_surface(sofa, 4000, 0)
    from_mesh = starter.complete(sofa, keep="bottom", place="whole")
    from_points = starter.complete(points[points[:, 0] < 0.4], place=sofa.bounds.ravel())
    for [completion] in (from_mesh, from_points):
        np.testing.assert_allclose(completion.to_mesh().bounds, sofa.bounds, atol=0.15 * sofa.extents.max())


@pytest.mark.parametrize(
    "prompt", ["Two WARDROBES", "bookshelves", "a cosy reading chair by the fire", "I need a desk"]
)
def test_note_on_is_empty_for_furniture(starter, prompt):
    assert starter.note_on(prompt) == ""


@pytest.mark.parametrize("prompt", ["a red dragon", "a wooden car with four wheels", "a tall vase", "ein Stuhl"])
def test_note_on_lists_the_categories_for_other_prompts(starter, prompt):
    assert all(category in starter.note_on(prompt) for category in ("chair", "cabinet", "bunk bed"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("resolution", [64, 128])
def test_generate_with_cuda_graphs_matches_the_cpu(resolution):
    models = [shapewright.load_model("starter", device) for device in ("cuda", "cpu")]
    for seed in (0, 1):
        gpu_shapes, cpu_shapes = (model.generate("a chair", 3, seed, resolution) for model in models)
        for gpu_shape, cpu_shape in zip(gpu_shapes, cpu_shapes, strict=True):
            assert compute_iou(gpu_shape.occupancy, cpu_shape.occupancy) > 0.9


@pytest.mark.parametrize("degrees", [0, 90])
def test_starter_detects_whether_an_stl_file_is_y_up_or_z_up(starter, tmp_path, degrees):
    furniture = next(generate_furniture(1, seed=11))
    rotation = trimesh.transformations.rotation_matrix(np.radians(degrees), (1, 0, 0))
    trimesh.Trimesh(furniture.vertices, furniture.faces).apply_transform(rotation).export(tmp_path / "chair.stl")
    plan = starter.plan_editing(tmp_path / "chair.stl", "a chair", strength=0.5, place="whole")
    np.testing.assert_allclose(plan.placed_input.placement.frame.axes[1], rotation[:3, 1], atol=1e-9)
