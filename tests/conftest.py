import gc
import os
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from shapewright.runtime.process import reduce_garbage_collections
from tests.installation import create_installed_project, install_wheel
from tests.projects import Project, start_prefect_server

reduce_garbage_collections()
os.environ.setdefault("SHAPEWRIGHT_WORKERS", "0")  # starting a worker takes longer than most tests
if "PYTEST_XDIST_WORKER" in os.environ:  # one core for each test process
    os.environ.setdefault("OMP_NUM_THREADS", "1")


# One test process starts with the first of these: it builds the smoke project, or compiles the geometry kernels.
# The other meanwhile runs tests that need neither, so that it does not wait or compile the same kernels.
FIRST_PATHS = "pipeline/test_smoke.py", "cli/test_voxelize.py", "networks/", "diffusion/", "config/", "runtime/"


def pytest_collection_modifyitems(items):
    smoke_files = {item.path for item in items if "smoke" in item.fixturenames}

    def get_sort_key(item):
        return *(not item.nodeid.startswith(f"tests/{path}") for path in FIRST_PATHS), item.path in smoke_files

    items.sort(key=get_sort_key)


def pytest_sessionfinish():
    gc.freeze()  # pytest runs several full collections before it exits


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("SHAPEWRIGHT_TEST_DATA"):
        pytest.skip("SHAPEWRIGHT_TEST_DATA does not name a directory of real meshes")
    return Path(os.environ["SHAPEWRIGHT_TEST_DATA"])


@pytest.fixture(scope="session")
def clip():
    from shapewright.config.networks import ClipSettings
    from shapewright.networks.clip import Clip
    from shapewright.runtime.devices import select_device

    return Clip(ClipSettings(name="ViT-B-32-quickgelu", pretrained="openai"), select_device())


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    with start_prefect_server(tmp_path_factory.mktemp("server")) as (api_url, _):
        yield api_url


@pytest.fixture(scope="session")
def installation_directory(tmp_path_factory):
    """The same for all test processes."""
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "installation"


@pytest.fixture(scope="session")
def smoke(installation_directory, prefect_api):
    """A project in which the installed wheel has run the smoke preset, once for all tests. They modify only copies."""
    with FileLock(installation_directory.with_suffix(".lock")):
        if not any(installation_directory.glob("*.whl")):
            install_wheel(installation_directory)
            project = replace(create_installed_project(installation_directory), api_url=prefect_api)
            project.run("shapewright", "init", ".", "--preset", "smoke")
            project.variables["SHAPEWRIGHT_WORKERS"] = "2"
            project.repro()
            project.commit("Run the smoke preset")
    project = Project(installation_directory / "project", prefect_api)
    project.run("git", "rev-parse", "HEAD")  # fails if another test process could not build it
    return project


@pytest.fixture
def project(smoke, tmp_path):
    """A copy of the smoke project."""
    return smoke.copy(tmp_path / "project")


@pytest.fixture
def long_training(project):
    """A copy whose autoencoder trains for long enough to be interrupted."""
    with project.edit_params() as params:
        params["autoencoder"]["training"].update(steps=150, validations=6)
    return project
