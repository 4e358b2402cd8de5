import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import trimesh
from trimesh import Trimesh
from trimesh.creation import box, icosphere

from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.band import compute_band_distances
from shapewright.geometry.grid import index_to_grid_coordinates
from shapewright.geometry.reading import MESH_SUFFIXES, read_mesh
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.voxelize import compute_signed_distances, mesh_to_tsdf

SQUARE = Trimesh([[-1, 0, -1], [1, 0, -1], [1, 0, 1], [-1, 0, 1]], [[0, 1, 2], [0, 2, 3]])


def create_sample_positions(*shape):
    return np.moveaxis(np.indices(shape, dtype=float), 0, -1)


@pytest.mark.parametrize("size", [0.3, 3, 30])
def test_compute_band_distances_matches_brute_force(size):
    rng, shape = np.random.default_rng(0), (20, 23, 37)
    points = create_sample_positions(*shape).reshape(-1, 3)
    for _ in range(12):
        corners = rng.uniform(0, shape) + rng.normal(0, size, (3, 3))
        nearest = trimesh.triangles.closest_point(np.tile(corners, (len(points), 1, 1)), points)
        expected = np.minimum(np.linalg.norm(nearest - points, axis=1), 4).reshape(shape)
        assert np.abs(compute_band_distances(corners, np.array([[0, 1, 2]]), shape, 4.0) - expected).max() < 1e-3


@pytest.mark.parametrize("face", [[0, 1, 2], [0, 2, 2], [1, 1, 1]])
def test_compute_band_distances_handles_degenerate_triangle(face):
    corners, points = np.array([[2.0, 3, 4], [5, 6, 7], [11, 12, 13]]), create_sample_positions(16, 16, 16)
    start, span = corners[min(face)], corners[max(face)] - corners[min(face)]
    t = np.clip((points - start) @ span / max(span @ span, 1e-9), 0, 1)
    expected = np.minimum(np.linalg.norm(points - start - t[..., None] * span, axis=-1), 4)
    assert np.abs(compute_band_distances(corners, np.array([face]), (16, 16, 16), 4.0) - expected).max() < 1e-3


@pytest.mark.parametrize(("resolution", "offset", "truncation"), [(32, 1, 3), (45, 0.8, 6.4), (64, 2, 1)])
def test_compute_signed_distances_matches_dilated_sphere(resolution, offset, truncation):
    sphere, center, cell_size = icosphere(4, 0.6), np.array([0.1, -0.2, 0.05]), 2 / resolution
    settings = GridSettings(offset=offset, truncation=truncation)
    values = compute_signed_distances(sphere.vertices + center, sphere.faces, resolution, settings)
    radii = np.linalg.norm(
        index_to_grid_coordinates(create_sample_positions(*values.shape), resolution) - center, axis=-1
    )
    errors = np.abs(values / cell_size - np.clip((radii - 0.6) / cell_size - offset, -truncation, truncation))
    assert values.dtype == np.float32
    assert -values.min() == values.max() == np.float32(truncation * cell_size)
    assert errors[values >= 0].max() < 0.03
    assert errors.max() < 0.2 + 2 * max(1 - offset, 0)  # a thin shell has samples on both sides of the triangles
    assert errors[values < 0].mean() < 0.05


def test_mesh_to_tsdf_ignores_flipped_duplicate_and_hidden_faces():
    sphere, core = icosphere(2), icosphere(1, 0.95)
    faces = np.vstack(
        [sphere.faces[::2], sphere.faces[1::2, ::-1], sphere.faces[:50], core.faces + len(sphere.vertices)]
    )
    perturbed = Trimesh(np.vstack([sphere.vertices, core.vertices, [[50, 0, 0]]]), faces, process=False)
    assert np.allclose(mesh_to_tsdf(perturbed, 32).values, mesh_to_tsdf(sphere, 32).values, atol=1e-5)


def test_mesh_to_tsdf_captures_sheet_between_samples_at_minimum_offset():
    occupancy = mesh_to_tsdf(SQUARE, 32, GridSettings(offset=0.501)).occupancy
    assert np.flatnonzero(occupancy[16, :, 16]).tolist() == [15, 16]


def test_mesh_to_tsdf_rejects_wire_between_samples():
    wire = Trimesh([[0, 0, 0], [1, 0, 0], [1, 1e-4, 0]], [[0, 1, 2]])
    assert mesh_to_tsdf(wire, 32).pieces == 1
    with pytest.raises(MeshError, match="between the samples"):
        mesh_to_tsdf(wire, 32, GridSettings(offset=0.6))


def test_mesh_to_tsdf_keeps_small_detached_components():
    scene = trimesh.Scene(
        [box(), box([1e-3] * 3).apply_translation([2, 0, 0]), SQUARE.copy().apply_translation([0, 2, 0])]
    )
    assert mesh_to_tsdf(scene, 32).pieces == 3


def test_compute_signed_distances_fills_grid_sized_cube():
    cube = box([2, 2, 2])
    assert (compute_signed_distances(cube.vertices, cube.faces, 16, GridSettings()) < 0).all()


def test_mesh_to_tsdf_indexes_xyz_and_is_scale_invariant(tmp_path):
    cuboid = box([4, 2, 1])
    tsdf = mesh_to_tsdf(cuboid, 40)
    assert (np.ptp(np.argwhere(tsdf.occupancy), axis=0) + 1).tolist() == [34, 18, 10]
    cuboid.apply_scale(250).apply_translation([1e4, 0, -7]).export(tmp_path / "brick.obj")
    assert np.allclose(mesh_to_tsdf(str(tmp_path / "brick.obj"), 40).values, tsdf.values, atol=1e-5)


def test_mesh_to_tsdf_is_thread_safe():
    meshes = [icosphere(2).apply_scale([1, k / 8, 1]) for k in range(1, 9)]
    with ThreadPoolExecutor(2) as pool:
        for mesh, tsdf in zip(meshes, pool.map(mesh_to_tsdf, meshes), strict=True):
            assert np.array_equal(tsdf.values, mesh_to_tsdf(mesh).values)


@pytest.mark.parametrize("resolution", [0, 7, 513, 64.0, "64"])
def test_mesh_to_tsdf_rejects_invalid_resolution_before_reading(resolution):
    with pytest.raises(ShapewrightError, match="from 8 to 512"):
        mesh_to_tsdf("missing.obj", resolution)


def test_voxelization_rejects_invalid_input(tmp_path):
    with pytest.raises(MeshError, match=r"missing\.obj: it cannot be opened"):
        mesh_to_tsdf(tmp_path / "missing.obj")
    with pytest.raises(MeshError, match="does not exist"):
        compute_signed_distances(SQUARE.vertices, SQUARE.faces + 1, 32, GridSettings())
    for scale in (3, np.nan):
        with pytest.raises(MeshError, match="not within"):
            compute_signed_distances(SQUARE.vertices * scale, SQUARE.faces, 32, GridSettings())


def test_missing_mesh2sdf_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mesh2sdf", None)
    with pytest.raises(ShapewrightError, match=r"shapewright\[mesh2sdf\]"):
        mesh_to_tsdf(box(), 32, GridSettings(engine="mesh2sdf"))


def test_mesh_to_tsdf_encloses_every_real_mesh(test_data):
    files = [file for file in (test_data / "awkward-meshes").iterdir() if file.suffix.lower() in MESH_SUFFIXES]
    rejected = []
    for file in files:
        try:
            mesh = read_mesh(file)
        except MeshError:
            rejected.append(file.name)
            continue
        tsdf = mesh_to_tsdf(mesh, 48)
        cells = ((tsdf.frame.to_grid(np.vstack([mesh.vertices, mesh.triangles_center])) + 1) / tsdf.cell_size).astype(
            int
        )
        assert tsdf.occupancy[tuple(cells.T)].all(), file.name
        assert tsdf.to_mesh().is_volume, file.name
    assert len(files) > 20
    assert rejected == ["assimp_point_cloud.obj"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trimesh_teapot.stl", "assimp_spider.obj", "sh3d_full-bookcase.obj"])
def test_engines_agree_on_real_meshes(test_data, name):
    path = test_data / "awkward-meshes" / name
    actual, expected = mesh_to_tsdf(path), mesh_to_tsdf(path, settings=GridSettings(engine="mesh2sdf"))
    assert (actual.occupancy & expected.occupancy).sum() / (actual.occupancy | expected.occupancy).sum() >= 0.99
    in_band = np.abs(expected.values) < expected.truncation
    assert np.abs(actual.values - expected.values)[in_band].mean() < 0.1 * actual.cell_size


@pytest.mark.slow
def test_mesh2sdf_engine_rejects_offset_beyond_the_grid():
    with pytest.raises(ShapewrightError, match="edge of the grid"):
        mesh_to_tsdf(box(), 8, GridSettings(engine="mesh2sdf"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident memory from /proc")
def test_round_trip_at_512_stays_under_2_gb():
    """A cube has the largest bounding box, and so the largest working arrays."""
    script = (
        "import shapewright, trimesh; shapewright.mesh_to_tsdf(trimesh.creation.box(), 512).to_mesh();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak_kibibytes = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert peak_kibibytes * 1024 < 2e9
