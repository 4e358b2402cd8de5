"""Meshes and model variants for the tests of generation and of the commands."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh

from shapewright.networks.voxel import VoxelDenoiser

STORED_MODEL_DIRECTORY = Path(__file__).parents[1] / "formats/1/model"
CHAIR_OFFSET = np.array([4000.0, -300, 20])  # millimeters
CHAIR_BOX = np.add([-220, 0, -220, 220, 900, 220], np.tile(CHAIR_OFFSET, 2))
Y_UP_TO_Z_UP = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))


def create_boxes(*all_bounds):
    boxes = [trimesh.creation.box(bounds=np.reshape(bounds, (2, 3)) + CHAIR_OFFSET) for bounds in all_bounds]
    return trimesh.util.concatenate(boxes)


def create_legs():
    return create_boxes(*((x, 0, z, x + 50, 340, z + 50) for x in (-220, 170) for z in (-220, 170)))


def create_chair():
    return create_legs() + create_boxes((-220, 340, -220, 220, 420, 220), (-220, 420, -220, 220, 900, -170))


def create_offset_box():
    return trimesh.creation.box((40, 90, 60)).apply_translation((1000, -300, 20))


def remove_superres(model, *resolutions):
    networks = {key: network for key, network in model.upsampler.networks.items() if key not in resolutions}
    return replace(model, upsampler=replace(model.upsampler, networks=networks))


def create_voxel_generator(model, category_sizes, clusters=()):
    """Return an untrained generator with these categories."""
    generator = model.voxel_generators["all"]
    spec = generator.denoiser.spec.model_copy(update={"categories": category_sizes, "clusters": clusters})
    return replace(generator, denoiser=VoxelDenoiser(spec))


def load_merged_mesh(*arguments):
    """Merge vertices by position only: GLB files repeat them at sharp edges, and trimesh does so for OBJ files."""
    mesh = trimesh.load_mesh(*arguments)
    return trimesh.Trimesh(mesh.vertices, mesh.faces)
