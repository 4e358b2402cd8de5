import pytest

from tests.datasets.factories import write_test_store


@pytest.fixture(scope="session")
def tetrahedron_store(tmp_path_factory):
    """A store of 70 shapes, which is more than two shards, written by two worker processes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHAPEWRIGHT_WORKERS", "2")
        return write_test_store(tmp_path_factory.mktemp("store"), "grids", 70)[0]
