import numpy as np
import pytest
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.errors import MeshError
from shapewright.geometry.decimation import decimate_mesh
from shapewright.geometry.intersections import find_intersecting_faces


@pytest.mark.parametrize(
    "furniture", [*generate_furniture(13, seed=4, everyday=True)][::2], ids=lambda furniture: furniture.id
)
def test_decimate_mesh_preserves_topology_volume_and_bounds(furniture):
    mesh = mesh_to_tsdf(trimesh.Trimesh(furniture.vertices, furniture.faces, process=False)).to_mesh()
    decimated = decimate_mesh(mesh, 1001)
    welded = trimesh.Trimesh(decimated.vertices.astype(np.float32), decimated.faces)  # as a slicer reads an STL
    assert (len(welded.faces), welded.is_volume, welded.euler_number) == (1000, True, mesh.euler_number)
    assert not find_intersecting_faces(welded.vertices, welded.faces).any()
    assert welded.volume == pytest.approx(mesh.volume, rel=0.05)
    np.testing.assert_allclose(welded.bounds, mesh.bounds, atol=0.02 * mesh.extents.max())


def test_decimate_mesh_keeps_sharp_edges():
    mesh = trimesh.creation.box((4, 1, 2)).subdivide_to_size(0.2)
    decimated = decimate_mesh(trimesh.Trimesh(mesh.vertices, mesh.faces), 100)
    assert decimated.volume == pytest.approx(8, rel=0.005)
    assert decimated.area_faces[np.abs(decimated.face_normals).max(axis=1) > 0.999].sum() > 0.99 * decimated.area


def test_decimate_mesh_keeps_the_sides_of_a_thin_shell_apart():
    outer, inner = trimesh.creation.icosphere(3), trimesh.creation.icosphere(3, radius=0.97)
    inner.apply_transform(trimesh.transformations.euler_matrix(0.3, 0.5, 0.7)).invert()
    decimated = decimate_mesh(outer + inner, 400)
    assert not find_intersecting_faces(decimated.vertices, decimated.faces).any()


def test_decimate_mesh_rejects_unreachable_max_faces():
    with pytest.raises(MeshError, match="cannot stay closed"):
        decimate_mesh(trimesh.creation.torus(1, 0.3), 8)
