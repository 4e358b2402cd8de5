import shutil

import numpy as np
import pytest

import shapewright
from shapewright import ShapewrightError, mesh_to_tsdf
from shapewright.generation.model import STARTER_DIRECTORY, find_model_directory
from shapewright.geometry.settings import GridSettings
from tests.generation.examples import STORED_MODEL_DIRECTORY, create_offset_box


def compute_distance(first, second):
    return np.abs(first.values - second.values).mean() / first.truncation


def test_generate_depends_on_prompt_seed_and_index_but_not_on_count(model):
    first, second = model.generate("a chair", n=2, seed=5)
    rounding_error = compute_distance(first, model.generate("a chair", seed=5)[0])
    other_shapes = second, *model.generate("a chair", seed=6), *model.generate("a wide bed", seed=5)
    assert 3 * rounding_error < min(compute_distance(first, shape) for shape in other_shapes)
    assert first.values.shape == (64, 64, 64)
    assert first.to_mesh().is_volume


def test_generate_upsamples_a_prompt_to_128(model):
    [shape] = model.generate("a wide bed", resolution=128)
    assert (shape.resolution, shape.to_mesh().is_volume) == (128, True)


@pytest.mark.parametrize(
    ("grid_resolution", "grid_settings", "arguments", "message"),
    [
        (48, {}, {}, "not from 48³ to 128³"),
        (64, {}, {"resolution": 64}, "not from 64³ to 64³"),
        (64, {}, {"start": 32}, "start=32 does not match"),
        (64, {"offset": 2}, {}, "offset of 2"),
        (64, {"truncation": 1}, {}, "truncation of 1 "),
    ],
)
def test_upsample_rejects_incompatible_grids(model, grid_resolution, grid_settings, arguments, message):
    shape = mesh_to_tsdf(create_offset_box(), grid_resolution, GridSettings(**grid_settings))
    with pytest.raises(ShapewrightError, match=message):
        model.upsample(shape, **arguments)


def test_upsample_names_a_missing_file(model):
    with pytest.raises(ShapewrightError, match=r"missing\.obj"):
        model.upsample("missing.obj")


def test_save_writes_only_json_and_safetensors(model, tmp_path):
    model.save(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_find_model_directory_prefers_the_enclosing_project(tmp_path, monkeypatch):
    shutil.copytree(STORED_MODEL_DIRECTORY, tmp_path / "project/data/model")
    (tmp_path / "project/reports").mkdir()
    monkeypatch.chdir(tmp_path / "project/reports")
    assert find_model_directory() == tmp_path / "project/data/model"
    monkeypatch.chdir(tmp_path)
    assert find_model_directory() == STARTER_DIRECTORY


@pytest.mark.parametrize("name", ["data/model", "models/frist"])
def test_load_model_does_not_download_a_mistyped_local_path(tmp_path, monkeypatch, name):
    monkeypatch.setattr("shapewright.generation.model.download_model", lambda *_: pytest.fail("started a download"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    with pytest.raises(ShapewrightError, match="not a model"):
        shapewright.load_model(name)


def test_load_model_rejects_a_newer_format(tmp_path):
    (tmp_path / "model.json").write_text('{"format_version": 99, "unknown_key": 1}')
    with pytest.raises(ShapewrightError, match="Upgrade"):
        shapewright.load_model(tmp_path)
