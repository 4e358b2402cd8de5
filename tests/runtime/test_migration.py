import json
import shutil

import pytest

from shapewright.config import model
from shapewright.errors import ShapewrightError
from shapewright.runtime.migration import migrate_metadata
from tests.projects import ROOT

MIGRATIONS = {1: lambda values: values.update(width=values.pop("size")), 2: lambda values: values.update(depth=1)}


def test_migrate_metadata_applies_each_later_migration_in_order():
    migrated = migrate_metadata("file", {"format_version": 1, "size": 8}, 3, MIGRATIONS)
    assert migrated == {"format_version": 3, "width": 8, "depth": 1}


@pytest.mark.parametrize("version", [4, None, "1"])
def test_migrate_metadata_rejects_an_unknown_version(version):
    with pytest.raises(ShapewrightError, match=f"file has format version {version}"):
        migrate_metadata("file", {"format_version": version}, 3, MIGRATIONS)


def test_read_model_metadata_applies_registered_migrations(tmp_path, monkeypatch):
    stored = json.loads(shutil.copy(ROOT / "tests/formats/1/model/model.json", tmp_path / "model.json").read_bytes())
    monkeypatch.setattr(model, "FORMAT_VERSION", 2)
    monkeypatch.setitem(model.MODEL_MIGRATIONS, 1, lambda values: values["rework"].update(steps=999))
    assert model.read_model_metadata(tmp_path).rework.steps == 999 != stored["rework"]["steps"]
