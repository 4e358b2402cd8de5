"""Properties that must hold for any mesh, checked on seeded random meshes."""

import numpy as np
import pytest
import trimesh
from trimesh import Trimesh

from shapewright import mesh_to_tsdf
from shapewright.errors import MeshError
from shapewright.geometry.reading import MESH_SUFFIXES, parse_mesh, read_mesh

SEEDS = range(16)


def create_random_mesh(seed):
    """Return rotated solids with holes, plus isolated triangles, at a random scale and far from the origin."""
    rng = np.random.default_rng(seed)
    components = [Trimesh(rng.normal(0, 0.5, (3, 3)), [[0, 1, 2]]) for _ in range(rng.integers(4))]
    for _ in range(rng.integers(1, 4)):
        solid = trimesh.creation.box() if rng.random() < 0.5 else trimesh.creation.icosphere(1, 0.5)
        rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        vertices = solid.vertices * rng.uniform(0.01, 1, 3) @ rotation + rng.normal(0, 0.4, 3)
        components.append(Trimesh(vertices, solid.faces[rng.random(len(solid.faces)) < rng.choice([0.8, 1])]))
    mesh = trimesh.util.concatenate(components)
    return Trimesh((mesh.vertices + rng.normal(0, 100, 3)) * 10 ** rng.uniform(-4, 4), mesh.faces, process=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_to_mesh_is_watertight_and_matches_source_bounds(seed):
    mesh = create_random_mesh(seed)
    tsdf = mesh_to_tsdf(mesh, 24 + seed)
    result, cell_size = tsdf.to_mesh(), tsdf.cell_size / tsdf.frame.scale
    assert result.is_watertight
    assert result.volume > 0
    assert np.abs(result.bounds - mesh.bounds).max() < 1.1 * cell_size
    cells = ((tsdf.frame.to_grid(mesh.triangles_center) + 1) / tsdf.cell_size).astype(int)
    assert tsdf.occupancy[tuple(cells.T)].all()


@pytest.mark.parametrize("seed", SEEDS)
def test_mesh_to_tsdf_ignores_face_winding_duplicates_and_order(seed):
    mesh, rng = create_random_mesh(seed), np.random.default_rng(seed)
    faces = rng.permuted(np.vstack([mesh.faces, mesh.faces[::2]]), axis=1)
    order = rng.permutation(len(mesh.vertices))
    perturbed = Trimesh(mesh.vertices[order], np.argsort(order)[rng.permutation(faces)], process=False)
    actual, expected = mesh_to_tsdf(mesh, 32), mesh_to_tsdf(perturbed, 32)
    assert actual.frame == expected.frame
    assert np.abs(actual.values - expected.values).max() < 0.01 * actual.cell_size


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
def test_parse_mesh_with_wrong_suffix_raises_or_is_correct(tmp_path, suffix):
    mesh = trimesh.creation.icosphere(1).apply_scale([1, 2, 3])
    mesh.export(tmp_path / f"ball{suffix}")
    content = (tmp_path / f"ball{suffix}").read_bytes()
    for other in MESH_SUFFIXES - {suffix}:
        try:
            read = parse_mesh(content, other)
        except MeshError:
            continue
        assert read.volume == pytest.approx(mesh.volume, rel=1e-4), other


@pytest.mark.parametrize("suffix", sorted(MESH_SUFFIXES))
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, 0])
def test_read_mesh_rejects_non_finite_or_coincident_vertices(tmp_path, suffix, invalid_value):
    mesh = trimesh.creation.box()
    vertices = np.array(mesh.vertices)
    vertices[slice(None) if invalid_value == 0 else 3] = invalid_value
    with np.errstate(all="ignore"):
        Trimesh(vertices, mesh.faces, process=False).export(tmp_path / f"bad{suffix}")
    with pytest.raises(MeshError):
        read_mesh(tmp_path / f"bad{suffix}")
