from functools import cache
from pathlib import PurePath

import pytest

from shapewright.datasets.sources import list_meshes


@pytest.fixture(scope="session")
def load_real_meshes(test_data):
    """Return a function that loads the first `count` PartNet meshes of `category`."""
    entries = list_meshes(test_data / "partnet-boxes" / "meshes.zip")

    @cache
    def load_meshes(category, count):
        category_entries = [entry for entry in entries if PurePath(entry.name).parts[0] == category]
        return [entry.load() for entry in category_entries[:count]]

    return load_meshes
