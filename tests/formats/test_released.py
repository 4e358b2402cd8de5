"""Every release must load these format 1 files. They never change: a new format gets a new directory."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.geometry.grid import compute_iou

FORMAT_1 = Path(__file__).parent / "1"


def generate_shapes(model):
    """Return the first samples of four requests that together use every network of `model`."""
    store = ShapeStore.open(FORMAT_1 / "grids.zarr")
    table_mesh = next(read_tsdfs(store, 64, store.table[:1])).to_mesh()
    return {
        "text": model.generate("a table", retry=False),
        "cascade": model.generate(category="table", resolution=128, retry=False),
        "voxels": model.complete(table_mesh, keep="bottom", place="whole", retry=False),
        "points": model.complete(np.load(FORMAT_1 / "points.npy"), straighten=False, retry=False),
    }


def test_model_generates_the_recorded_shapes(released_model):
    expected = np.load(FORMAT_1 / "shapes.npz")
    for name, [shape] in generate_shapes(released_model).items():
        assert compute_iou(shape.occupancy, expected[name]) > 0.9, name


def test_load_model_keeps_every_weight(released_model, tmp_path):
    released_model.save(tmp_path)
    for path in (FORMAT_1 / "model").glob("*.safetensors"):
        expected, actual = load_file(path), load_file(tmp_path / path.name)
        assert all(torch.equal(weights.float(), actual[key]) for key, weights in expected.items())


def test_stores_return_the_recorded_contents():
    expected, store = json.loads((FORMAT_1 / "facts.json").read_bytes()), ShapeStore.open(FORMAT_1 / "grids.zarr")
    assert store.table["id"].tolist() == expected["ids"]
    for resolution in (32, 64, 128):
        meshes = [shape.to_mesh() for shape in read_tsdfs(store, resolution, store.table, in_source_units=True)]
        np.testing.assert_allclose([mesh.bounds for mesh in meshes], expected["source_bounds"], atol=3 / resolution)
    embeddings, latents = Embeddings.open(FORMAT_1 / "embeddings.zarr"), Latents.open(FORMAT_1 / "latents.zarr")
    assert embeddings.table["caption"].tolist() == expected["captions"]
    assert np.abs(embeddings.get_sequence(1)).sum(dtype=float) == pytest.approx(expected["first_text"])
    assert np.abs(latents.posteriors[:]).sum(dtype=float) * latents.scale == pytest.approx(expected["latents"])
