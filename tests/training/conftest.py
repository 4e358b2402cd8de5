import numpy as np
import pandas as pd
import pytest
import trimesh

from shapewright.datasets.ingestion import DUPLICATE_DETECTION_COLUMNS, ingest_meshes
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry
from shapewright.geometry.settings import GridSettings
from shapewright.pipeline.calibration import CalibrationRun
from shapewright.runtime.progress import ignore_progress
from tests.training.cases import SMOKE_PARAMS


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    """A calibration run on six boxes, which creates the objective of any model."""
    directory = tmp_path_factory.mktemp("calibration")
    entries = [MeshEntry(str(index), "", trimesh.creation.box((1, 2, 0.3 + index / 5)).copy) for index in range(6)]
    shapes, _ = ingest_meshes(entries, directory / "meshes.zip", ignore_progress)
    return CalibrationRun(
        SMOKE_PARAMS, shapes.drop(columns=DUPLICATE_DETECTION_COLUMNS), directory, directory / "meshes.zip"
    )


@pytest.fixture
def noise_store(tmp_path):
    """Random grids, in which each 64³ grid is the nearest-neighbor upsampling of the 32³ grid."""
    table = pd.DataFrame({"category": list("abbcab"), "split": ["train"] * 4 + ["val", "test"]})
    store = ShapeStore.create(tmp_path / "grids.zarr", GridSettings(truncation=2), {32: 6, 64: 6, 128: 1})
    grids = np.random.default_rng(0).integers(-127, 128, (6, 32, 32, 32), np.int8)
    store.get_array(32)[:], store.get_array(64)[:] = grids, grids.repeat(2, 1).repeat(2, 2).repeat(2, 3)
    store.write_table(table)
    return ShapeStore.open(tmp_path / "grids.zarr")


@pytest.fixture
def float32_precision(monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")


@pytest.fixture
def asynchronous_cpu(monkeypatch):
    """Make the CPU take the code paths of a GPU: static shapes, batched grids and deferred reads."""
    monkeypatch.setattr("shapewright.runtime.devices.SYNCHRONOUS_DEVICE_TYPES", set())
