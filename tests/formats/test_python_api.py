"""Every Python name, keyword and attribute that the README and docs of release 0.1.0 show must keep working.

These calls are independent of the current docs on purpose: extend them, but never rename anything in them.
"""

import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import trimesh

import shapewright

COMPLETION_KEYWORDS = "n seed resolution keep place up front steps guidance"
DOCUMENTED_KEYWORDS = {
    "shapewright:load_model": "device",
    "shapewright:mesh_to_tsdf": "resolution",
    "shapewright:Tsdf.to_mesh": "keep_offset",
    "shapewright.geometry.reading:read_mesh": "path",
    "shapewright.geometry.reading:parse_mesh": "data suffix",
    "shapewright.geometry.render:render": "mesh size azimuth elevation",
    "shapewright.geometry.settings:GridSettings": "engine offset truncation keep_offset",
    "model:generate": "n seed resolution category run steps guidance",
    "model:upsample": "resolution seed start tiled",
    "model:complete": f"{COMPLETION_KEYWORDS} straighten",
    "model:edit": f"{COMPLETION_KEYWORDS} strength",
}


@pytest.fixture(autouse=True)
def table_mesh(tmp_path, monkeypatch):
    """Change to a directory that holds `table.obj`, and return that mesh."""
    monkeypatch.chdir(tmp_path)
    top = trimesh.creation.box(bounds=[(-0.6, 0.7, -0.4), (0.6, 0.75, 0.4)])
    legs = [trimesh.creation.box(bounds=[(x, 0, z), (x + 0.1, 0.7, z + 0.1)]) for x in (-0.6, 0.5) for z in (-0.4, 0.3)]
    mesh = trimesh.util.concatenate([top, *legs])
    mesh.export("table.obj")
    return mesh


def test_documented_functions_accept_the_documented_keywords(released_model):
    for name, keywords in DOCUMENTED_KEYWORDS.items():
        owner, _, attribute = name.partition(":")
        function = getattr(released_model, attribute) if owner == "model" else pkgutil.resolve_name(name)
        assert set(keywords.split()) <= set(inspect.signature(function).parameters), name


@pytest.mark.parametrize("name", ["band", "solid", "inset", "render_tensors:render_views", "reading:check_mesh"])
def test_documented_geometry_names_are_importable(name):
    assert pkgutil.resolve_name(f"shapewright.geometry.{name}").__name__.endswith(name.rpartition(":")[2])


def test_geometry_examples_run(table_mesh):
    from shapewright.errors import MeshError
    from shapewright.geometry.grid import Frame
    from shapewright.geometry.reading import parse_mesh, read_mesh
    from shapewright.geometry.render import render

    tsdf = shapewright.mesh_to_tsdf("table.obj", resolution=64)
    assert isinstance(tsdf, shapewright.Tsdf) and isinstance(tsdf.frame, Frame)
    assert (tsdf.values.shape, tsdf.values.dtype) == ((64, 64, 64), np.float32)
    assert (tsdf.truncation, tsdf.offset, tsdf.generated, tsdf.pieces) == (3 / 32, 1 / 32, False, 1)
    assert np.array_equal(tsdf.occupancy, tsdf.values < 0)
    for source in (table_mesh, trimesh.Scene(table_mesh)):
        np.testing.assert_allclose(shapewright.mesh_to_tsdf(source).values, tsdf.values, atol=1e-5)
    mesh = tsdf.to_mesh()
    np.testing.assert_allclose(mesh.bounds, table_mesh.bounds, atol=0.02)
    assert tsdf.to_mesh(keep_offset=True).volume > mesh.volume
    image = render(mesh)
    assert (image.shape, image.dtype) == ((256, 256, 3), np.uint8)
    for parsed in (read_mesh(Path("table.obj")), parse_mesh(Path("table.obj").read_bytes(), ".obj")):
        np.testing.assert_allclose(parsed.bounds, table_mesh.bounds)
    with pytest.raises(MeshError):
        parse_mesh(b"", ".obj")


def test_generation_examples_run(released_model):
    from shapewright.geometry.writing import write_shape

    shapes = released_model.generate("a round table", n=1, seed=0, resolution=64)
    upsampled = released_model.upsample(shapes[0], resolution=128)
    assert upsampled.values.shape == (128, 128, 128)
    write_shape(Path("table.stl"), shapewright.mesh_to_tsdf("table.obj"), size_mm=60, max_faces=5000)
    mesh = trimesh.load_mesh("table.stl")
    assert mesh.extents.max() == pytest.approx(60, rel=0.01) and len(mesh.faces) <= 5000
    assert released_model.note_on("a dragon") and not released_model.note_on("a round table")
    with pytest.raises(shapewright.ShapewrightError):
        released_model.generate("a table", n=0)


def test_completion_examples_run(released_model, table_mesh):
    points = trimesh.sample.sample_surface(table_mesh, 1000, seed=0)[0][:, [0, 2, 1]] * (1, -1, 1)
    completed = released_model.complete("table.obj", "a table", n=1)
    from_points = released_model.complete(points, n=1, up="z")
    edited = released_model.edit(completed[0], "a round table", strength=0.7, keep="top")
    for [shape] in (completed, from_points, edited):
        assert shape.to_mesh().is_watertight


def test_catalogue_examples_run():
    from shapewright.datasets.furniture.catalogue import write_catalogue
    from shapewright.metrics.attributes import attribute_hits, read_attributes

    write_catalogue(Path("catalogue"), count=12, seed=0)
    shutil.unpack_archive("catalogue/meshes.zip", "meshes")
    path = min(Path("meshes/chair").iterdir())
    tsdf = shapewright.mesh_to_tsdf(path)
    assert set(read_attributes(tsdf.occupancy, "chair")) == {"arms", "back", "base"}
    captions, mentions = (pd.read_csv(f"catalogue/{name}.csv") for name in ("captions", "mentions"))
    prompt = max(captions.loc[captions["id"] == path.stem, "caption"], key=len)
    hits = attribute_hits([tsdf.occupancy], [prompt], mentions)
    assert {"sample", "attribute", "hit"} <= set(hits.columns)
    assert 100 * hits.groupby("attribute").hit.mean().mean() == 100


def test_store_example_runs():
    from shapewright.datasets.shapes import ShapeStore
    from shapewright.datasets.tsdfs import read_tsdfs

    store = ShapeStore.open(str(Path(__file__).parent / "1" / "grids.zarr"))
    widths = [tsdf.to_mesh().extents[0] for tsdf in read_tsdfs(store, 64, store.table[:3], in_source_units=True)]
    assert widths == pytest.approx([1.043, 1.112], abs=0.03)


def test_set_metric_examples_run():
    from shapewright.metrics import chamfer_matrix, distance_matrix
    from shapewright.metrics.copies import find_copies
    from shapewright.metrics.sets import CloudSet, score_sets
    from shapewright.metrics.settings import SetSettings

    a, b, val, train = np.random.default_rng(0).random((4, 3, 64, 3))
    assert chamfer_matrix(a, b[:2]).shape == distance_matrix(a, b[:2], "emd").shape == (3, 2)
    assert chamfer_matrix(a).diagonal().tolist() == [0, 0, 0]
    samples, categories = [train[1], train[0], None], ["chair"] * 3
    settings = SetSettings(distances=["cd", "emd"], emd_points=256)
    report = score_sets(
        CloudSet(samples, categories),
        CloudSet(list(val), categories),
        settings,
        training=CloudSet(list(train), categories),
        cache=Path("distance-cache"),
    )
    assert re.fullmatch(r"\d+\.\d \[\d+\.\d, \d+\.\d\]", f"{report.row('cd', 'chair').nna:.1f}")
    copies = find_copies(samples, list(val), list(train), settings)
    assert (copies.share.value, copies.flagged.tolist(), copies.nearest.tolist()) == (100, [True] * 3, [1, 0, -1])
    assert np.isnan(copies.distances).tolist() == [False, False, True]
