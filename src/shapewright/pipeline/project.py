"""Creating a project from the library's template, and updating it after an upgrade."""

import hashlib
import json
import subprocess
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from shapewright.config.params import validate_params
from shapewright.config.presets import (
    format_yaml,
    render_updated_params,
)
from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.pipeline.definition import list_all_outputs
from shapewright.pipeline.output_guard import list_files, raise_for_foreign_files
from shapewright.runtime.cache import compute_digest, write_atomically
from shapewright.runtime.fingerprint import LIBRARY_DIRECTORY

# A wheel contains the template. In a checkout, the repository is the template.
TEMPLATE = LIBRARY_DIRECTORY / "template" if (LIBRARY_DIRECTORY / "template").is_dir() else LIBRARY_DIRECTORY.parents[1]
CONFIGURATION_FILES = (".dvc/.gitignore", ".dvc/config", ".dvcignore", ".gitignore", "prefect.toml")  # never updated
MANAGED_FILE_PATTERNS = ("dvc.yaml", "flows/*.py", "stages/*.py", "presets/*.yaml")


def hash_text(content: bytes) -> str:
    """Line endings do not count, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:32]


def read_managed_files() -> dict[Path, bytes]:
    """Return the template's files that `update` replaces, by their path in a project."""
    files = (file for pattern in MANAGED_FILE_PATTERNS for file in TEMPLATE.glob(pattern))
    return {file.relative_to(TEMPLATE): file.read_bytes() for file in files}


def hash_files(files: Mapping[Path, bytes]) -> dict[Path, str]:
    return {path: hash_text(content) for path, content in files.items()}


def format_manifest(files: Mapping[Path, bytes]) -> bytes:
    digests = {path.as_posix(): digest for path, digest in hash_files(files).items()}
    return json.dumps(digests, indent=2, sort_keys=True).encode() + b"\n"


def read_manifest() -> dict[Path, str]:
    return {Path(name): digest for name, digest in json.loads(paths.MANIFEST.read_bytes()).items()}


def write_files(directory: Path, files: Mapping[Path, bytes]) -> None:
    for path, content in files.items():
        with write_atomically(directory / path) as temporary:
            temporary.write_bytes(content)


def back_up_files(*files: Path) -> Path:
    """Copy `files` to a new directory in `backups/`, and return it."""
    directory = paths.BACKUPS / compute_digest(*files)[:8]
    write_files(directory, {file: file.read_bytes() for file in files})
    write_files(paths.BACKUPS, {Path(".dvcignore"): b"dvc.yaml\n"})  # DVC reads every dvc.yaml in the project
    return directory


def check_project_root() -> None:
    if not (paths.PIPELINE.is_file() and paths.PARAMS.is_file()):
        raise ShapewrightError(
            f"There is no {paths.PIPELINE} with a {paths.PARAMS} here. Run this in a project's root."
        )


def check_project_version() -> None:
    """Reject a project whose stage scripts were written by another version of the library. A checkout has none."""
    if paths.MANIFEST.exists():
        recorded, installed = read_manifest(), hash_files(read_managed_files())
        for path in sorted(installed):
            if path.parts[0] != "presets" and recorded.get(path) != installed[path]:
                raise ShapewrightError(
                    f"This project's {path.as_posix()} is from another version of Shapewright than the installed one. "
                    "Run `shapewright update`, or install the earlier version."
                )


def initialize_git(directory: Path) -> None:
    try:
        subprocess.run(["git", "init", "--quiet", "--", directory], check=True, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise ShapewrightError("DVC needs git, which is not installed.") from error
    except subprocess.CalledProcessError as error:
        raise ShapewrightError(f"{directory} cannot be made a git repository: {error.stderr.strip()}") from error


def create_project(directory: Path, params_document: Any) -> None:
    """Write a project into `directory`, unless that would overwrite a file now or let DVC delete one later."""
    params_text = format_yaml(params_document)
    params = validate_params(json.loads(json.dumps(params_document)), paths.PARAMS)
    files = read_managed_files()
    files |= {paths.MANIFEST: format_manifest(files), paths.PARAMS: params_text.encode()}
    files |= {Path(name): (TEMPLATE / name).read_bytes() for name in CONFIGURATION_FILES}
    if existing := sorted(path for path in files if (directory / path).exists()):
        raise ShapewrightError(
            f"{directory / existing[0]} exists already. Choose a new directory, or use `shapewright update`."
        )
    with chdir(TEMPLATE):
        outputs = [paths.PINS, *list_all_outputs(params)]
    raise_for_foreign_files([file for output in outputs for file in list_files(directory / output)])
    initialize_git(directory)
    write_files(directory, files)


def update_managed_files(force: bool) -> list[Path]:
    """Replace the managed files that the template has changed, and return their paths."""
    recorded, files = read_manifest(), read_managed_files()
    installed = hash_files(files)
    present = {path: hash_text(path.read_bytes()) for path in {*recorded, *files} if path.exists()}
    outdated = sorted(
        path for path in {*recorded, *files} if installed.get(path) != recorded.get(path) or path not in present
    )
    edited = [path for path in outdated if present.get(path) not in (None, recorded.get(path), installed.get(path))]
    if edited and not force:
        raise ShapewrightError(
            f"You edited {', '.join(path.as_posix() for path in edited)}, which this update also changes. "
            f"Pass --force to replace that and keep a copy in {paths.BACKUPS}/."
        )
    if edited:
        print(f"Your versions are in {back_up_files(*edited)}.")
    write_files(Path(), {path: files[path] for path in outdated if path in files})
    for path in set(outdated) - files.keys():
        path.unlink(missing_ok=True)
    write_files(Path(), {paths.MANIFEST: format_manifest(files)})
    return outdated


def update_project(force: bool) -> list[Path]:
    """Bring the managed files and params.yaml up to the installed version. Return the paths that changed."""
    params_text = render_updated_params(paths.PARAMS)
    changed = update_managed_files(force) if paths.MANIFEST.exists() else []
    if params_text is not None:
        write_files(Path(), {paths.PARAMS: params_text.encode()})
        changed.append(paths.PARAMS)
    return changed
