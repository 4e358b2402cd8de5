import numpy as np
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.generation.text import extract_head_nouns, is_out_of_domain
from shapewright.geometry.clouds import sample_surface
from shapewright.metrics.copies import find_copies
from shapewright.metrics.settings import SetSettings


def test_is_out_of_domain_compares_head_nouns_of_arbitrary_captions():
    head_nouns = extract_head_nouns(["A tall vase with two handles.", "blue jugs, glazed", "a standing figure"])
    prompts = "a jug", "figures", "", "a tall handle"
    assert [is_out_of_domain(prompt, head_nouns) for prompt in prompts] == [False, False, False, True]


def test_reconstruct_shape_outputs_are_detected_as_copies(starter):
    meshes = [trimesh.Trimesh(item.vertices, item.faces, process=False) for item in generate_furniture(36, seed=3)]
    shapes = [mesh_to_tsdf(mesh, 64, starter.grid) for mesh in meshes]
    training_shapes, held_out_shapes = shapes[:24], shapes[24:]

    def sample_clouds(shapes):
        return [sample_surface(shape.to_mesh(), 2048, seed) for seed, shape in enumerate(shapes)]

    reconstructions = map(starter.text.reconstruct_shape, training_shapes)
    copies = find_copies(*map(sample_clouds, (reconstructions, held_out_shapes, training_shapes)), SetSettings())
    assert copies.share.value >= 90
    assert (copies.nearest == np.arange(len(training_shapes))).mean() >= 0.9
