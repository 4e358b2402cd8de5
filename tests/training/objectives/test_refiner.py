import numpy as np
import pytest
import torch
import trimesh

from shapewright.config.networks import RefinerSettings
from shapewright.config.training import FilteredTraining, RefinerTraining
from shapewright.geometry.settings import GridSettings
from shapewright.networks.refiner import Refiner
from shapewright.training.objectives.refiner import RefinerObjective
from shapewright.training.surface_examples import FACES_PER_PATCH, ExampleGenerator, SurfaceExamples
from shapewright.training.trainer import train_network
from tests.training.cases import CPU, SMOKE_PARAMS

NETWORK = RefinerSettings(width=32, blocks=1)


def create_examples(mesh, seed=0):
    generator = ExampleGenerator(GridSettings(), None, {}, SMOKE_PARAMS.superres, 0.5, CPU)
    return SurfaceExamples.concatenate(generator.generate_examples([mesh], seed))


@pytest.mark.parametrize("is_inverted", [False, True])
def test_labels_are_outward_planes_in_the_patch_frame_whatever_the_winding(is_inverted):
    sphere = trimesh.creation.icosphere(4, radius=0.5)
    examples = create_examples(trimesh.Trimesh(sphere.vertices, sphere.faces[:, ::-1] if is_inverted else sphere.faces))
    x, y, z = examples.normals.float().mean(1).T
    assert ((x > y - 0.1) & (y > z - 0.1) & (z > -0.1)).all()
    assert examples.distances.abs().max() < 0.1


def test_training_learns_the_normals_of_unseen_boxes(tmp_path):
    train, val = (
        create_examples(trimesh.creation.box((1.5, size, 0.3)), seed) for seed, size in enumerate((0.2, 0.25))
    )
    training = FilteredTraining(steps=120, batch=64, learning_rate=0.02, warmup=5, ema=0.5, validations=1)
    objective = RefinerObjective(train, val, RefinerTraining(pretrained=False, network=NETWORK, training=training), CPU)
    _, curve = train_network(objective, training, tmp_path / "checkpoint", "")
    input_errors = (val.face_features[..., -3:] - val.normals).float().norm(dim=-1)
    assert curve[-1]["val_normal_acc"] > 100 * (input_errors < np.radians(5)).float().mean() + 10


def test_select_planes_returns_the_most_probable_component_of_forward():
    torch.manual_seed(0)
    network, examples = Refiner(NETWORK), SurfaceExamples.create_random(5)
    patch_features, face_features = examples.patch_features / 255, examples.face_features.float()
    mixture = network(patch_features, face_features)
    patch_indices = torch.arange(5).repeat_interleave(FACES_PER_PATCH)
    planes = network.select_planes(patch_features, face_features.flatten(0, 1), patch_indices)
    components = mixture.log_probabilities.argmax(-1).flatten()
    for expected, actual in zip(mixture, planes, strict=True):
        torch.testing.assert_close(actual, expected.flatten(0, 1)[torch.arange(len(components)), components])


def test_pretrained_rejects_another_network():
    with pytest.raises(ValueError, match="pretrained needs the network width=256"):
        RefinerTraining(network=NETWORK)
