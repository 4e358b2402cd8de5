"""The wheel, installed as users install it: outside the checkout, without a compiler or development tools."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.projects import ROOT, Project


def create_installed_project(directory):
    """Return an empty project directory whose PATH has only git and the environment in `directory`."""
    variables = {"PATH": str(directory / "environment/bin"), "PYTHONPATH": None, "HF_HUB_ETAG_TIMEOUT": None}
    (directory / "project").mkdir(parents=True, exist_ok=True)
    return Project(directory / "project", variables=variables)


def install_wheel(directory):
    """SHAPEWRIGHT_TEST_PYTHON names another interpreter, and SHAPEWRIGHT_TEST_PACKAGE a git URL."""
    uv = shutil.which("uv", path=ROOT / ".tools/bin") or shutil.which("uv") or pytest.skip("`make install` installs uv")
    python, package = os.environ.get("SHAPEWRIGHT_TEST_PYTHON"), os.environ.get("SHAPEWRIGHT_TEST_PACKAGE")
    executables = directory / "environment/bin"
    subprocess.run([uv, "build", "--wheel", "--quiet", "--out-dir", directory], cwd=ROOT, check=True)
    subprocess.run([uv, "venv", "--quiet", "--python", python or sys.executable, executables.parent], check=True)
    for program in ("git", "sed", "basename", "uname"):  # git's own scripts call the last three
        (executables / program).symlink_to(shutil.which(program))
    requirements = package or next(directory.glob("*.whl")), "torch" if python else f"torch=={version('torch')}"
    create_installed_project(directory).run(uv, "pip", "install", "--python", executables / "python", *requirements)
    if not (python or package):
        site_packages = next(executables.parent.glob("lib/*/site-packages"))
        link_bytecode(site_packages)
        copy_compiled_kernels(site_packages / "shapewright")


def link_bytecode(site_packages):
    """Reuse this environment's bytecode. Python replaces a file whose source has another size or modification time."""
    own_packages = Path(sysconfig.get_path("purelib"))
    for file in own_packages.rglob("*.pyc"):
        link = site_packages / file.relative_to(own_packages)
        with suppress(OSError):  # the package is not installed there, or is on another file system
            link.parent.mkdir(exist_ok=True)
            link.hardlink_to(file)


def copy_compiled_kernels(installed_library):
    """Reuse the checkout's numba cache, which is valid for sources of the same size and modification time."""
    library = ROOT / "src/shapewright"
    for source in library.rglob("*.py"):
        shutil.copystat(source, installed_library / source.relative_to(library))
    for cache_file in library.rglob("__pycache__/*.nb[ci]"):
        (installed_library / cache_file.parent.relative_to(library)).mkdir(exist_ok=True)
        shutil.copy(cache_file, installed_library / cache_file.relative_to(library))
