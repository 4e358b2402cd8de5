"""Validating and hashing what params.yaml refers to: the user's files and the models in `init_from`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest

if TYPE_CHECKING:
    from shapewright.config.params import Params


def check_user_paths(params: Params, outputs: Sequence[Path]) -> None:
    """Check that each path in `params` exists and does not overlap any of `outputs`."""
    user_paths = {f"data.files.{key}": path for key, path in params.data.files.items()}
    user_paths |= {f"init_from.{kind}": path for kind, path in params.init_from.items()}
    for key, path in user_paths.items():
        if not path.exists():
            hint = " Write the full path instead of ~." if str(path).startswith("~") else ""
            raise ShapewrightError(f"{key}: {path.absolute()} does not exist.{hint}")
        for output in outputs:
            if path.resolve().is_relative_to(output.resolve()) or output.resolve().is_relative_to(path.resolve()):
                raise ShapewrightError(
                    f"{key}: {path} overlaps {output}, which the pipeline deletes and rewrites. "
                    "Keep your files in a separate directory."
                )


def check_no_directory_links(key: str, path: Path) -> None:
    for link in (entry for entry in path.rglob("*") if entry.is_symlink() and entry.is_dir()):
        raise ShapewrightError(
            f"{key}: {link} is a link to a directory, and DVC would miss changes inside it. "
            "Replace it with a real directory of links to the files, as `cp -rs` makes."
        )


def write_digest(output: Path, source: Path) -> None:
    output.write_text(compute_digest(source) + "\n", encoding="utf-8")
