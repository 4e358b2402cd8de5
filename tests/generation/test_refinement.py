from dataclasses import replace

import numpy as np
import pytest
import trimesh

import shapewright
from shapewright import ShapewrightError, mesh_to_tsdf
from shapewright.evaluation.sharpness import OutputPath, score_surfaces
from shapewright.geometry.intersections import find_intersecting_faces
from shapewright.runtime.progress import ignore_progress
from tests.generation.examples import create_offset_box


def create_bench():
    """In grid coordinates."""
    bounds = [[(-0.8, 0.1, -0.3), (0.8, 0.25, 0.3)], *([(x, -0.25, -0.2), (x + 0.15, 0.1, 0.2)] for x in (-0.7, 0.55))]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=np.array(box)) for box in bounds])


def test_refiner_sharpens_a_reconstruction(starter):
    scores = score_surfaces(OutputPath(starter, 64, 128), [create_bench()], ignore_progress)
    final, unrefined = scores["final"], scores["unrefined"]
    assert final["normal_acc"].value > max(85, unrefined["normal_acc"].value + 10)
    assert final["edge_fscore"].value > unrefined["edge_fscore"].value + 0.4


def test_refiner_keeps_a_sphere_round_and_ignores_other_resolutions(starter):
    sphere = trimesh.creation.icosphere(4)
    mesh = starter.attach_refiner(mesh_to_tsdf(sphere, 64)).to_mesh()
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices, axis=1), 1, atol=0.02)  # half a cell
    assert np.quantile(mesh.face_adjacency_angles, 0.99) < np.radians(10)
    coarse_shape = mesh_to_tsdf(sphere, 32)
    assert np.array_equal(starter.attach_refiner(coarse_shape).to_mesh().vertices, coarse_shape.to_mesh().vertices)


def test_every_method_returns_a_refined_shape_without_self_intersections(starter):
    [table], box = starter.generate("a table"), create_offset_box()
    for shape in (
        table,
        starter.upsample(box, 64),
        starter.reconstruct(box, 64),
        *starter.edit(table, "a desk", steps=2),
    ):
        mesh = shape.to_mesh()
        assert mesh.is_volume
        assert not np.allclose(mesh.vertices, replace(shape, refiner=None).to_mesh().vertices)
        assert not np.any(find_intersecting_faces(mesh.vertices, mesh.faces))


def test_reconstruct_keeps_source_coordinates(starter, tmp_path):
    mesh = create_bench().apply_scale(500).apply_translation((100, 2000, -300))
    mesh.export(tmp_path / "bench.obj")
    shape = starter.reconstruct(str(tmp_path / "bench.obj"))
    assert shape.resolution == 128
    np.testing.assert_allclose(shape.to_mesh().bounds, mesh.bounds, atol=0.02 * 800)


def test_reconstruct_rejects_what_it_cannot_serve(model):
    with pytest.raises(ShapewrightError, match="64 or 128, got 32"):
        model.reconstruct(create_offset_box(), 32)
    with pytest.raises(ShapewrightError, match="got 32³"):
        model.reconstruct(mesh_to_tsdf(create_offset_box(), 32))
    with pytest.raises(ShapewrightError, match="no autoencoder"):
        replace(model, text=None).reconstruct(create_offset_box())


def test_saved_model_keeps_its_refiner_and_a_format_1_model_has_none(starter, model, tmp_path):
    starter.save(tmp_path)
    meshes = [copy.reconstruct(create_bench(), 64).to_mesh() for copy in (starter, shapewright.load_model(tmp_path))]
    assert np.array_equal(meshes[0].vertices, meshes[1].vertices)
    assert model.generate("a chair")[0].refiner is None
