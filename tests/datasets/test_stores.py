import numpy as np
import pytest
import zarr

from shapewright.datasets import stores
from shapewright.datasets.stores import create_store, open_store, read_rows
from shapewright.errors import ShapewrightError


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "no Zarr store"), ("foreign", "not a Shapewright store"), ("newer", "format version 99")],
)
def test_open_store_rejects_missing_foreign_and_newer_stores(tmp_path, name, message):
    zarr.create_group(tmp_path / "foreign")
    zarr.create_group(tmp_path / "newer", attributes={"kind": "shapes", "format_version": 99})
    with pytest.raises(ShapewrightError, match=message):
        open_store(tmp_path / name, "shapes")


def test_open_store_applies_a_registered_migration_without_modifying_the_store(tmp_path, monkeypatch):
    create_store(tmp_path / "store", "latents", deviation=4.0)
    version = stores.FORMAT_VERSION

    def replace_deviation_with_scale(attributes):
        attributes["scale"] = 1 / attributes.pop("deviation")

    monkeypatch.setattr(stores, "FORMAT_VERSION", version + 1)
    monkeypatch.setitem(stores.MIGRATIONS, version, replace_deviation_with_scale)
    assert open_store(tmp_path / "store", "latents")[1] == {
        "kind": "latents",
        "format_version": version + 1,
        "scale": 0.25,
    }
    assert zarr.open_group(tmp_path / "store").attrs["format_version"] == version


@pytest.mark.parametrize("rows", [[], [99, 0, 31, 32, 33, 5, 5, 70]])
def test_read_rows_matches_numpy_indexing(rows):
    values = np.arange(200).reshape(100, 2)
    assert np.array_equal(read_rows(zarr.array(values), rows), values[rows])
