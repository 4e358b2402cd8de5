"""The command `report`, and the summary that ends a run."""

import json
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.reporting.summary import format_comparison, format_summary

RESULT_PATHS = paths.EVALUATION, paths.CASCADE_RESULTS, paths.SURFACE_RESULTS


def read_results(read_file: Callable[[Path], bytes | None]) -> dict[str, Any]:
    """A file for which `read_file` returns None has no scores."""
    results = {}
    for path in RESULT_PATHS:
        try:
            results[path.stem] = json.loads(read_file(path) or b"{}")
        except ValueError as error:
            raise ShapewrightError(f"{path} is not valid JSON ({error}). `dvc repro` writes it again.") from error
    return results


def read_current_results() -> dict[str, Any]:
    return read_results(lambda path: path.read_bytes() if path.exists() else None)


def read_committed_results(revision: str) -> dict[str, Any]:
    def run_git(*arguments: str) -> bytes | None:
        process = subprocess.run(["git", *arguments], capture_output=True)
        return None if process.returncode else process.stdout

    if not (commit := run_git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")):
        raise ShapewrightError(f'REV must name a git commit, such as HEAD or a tag, got "{revision}".')
    results = read_results(lambda path: run_git("cat-file", "blob", f"{commit.decode().strip()}:./{path.as_posix()}"))
    if not any(results.values()):
        raise ShapewrightError(f"The commit {revision} has no scores. Commit {paths.REPORTS} after each run.")
    return results


def suggest_command() -> str | None:
    """Return a command that samples from the exported model, or None if it has no generator."""
    from shapewright.config.model import read_model_metadata
    from shapewright.datasets.naming import format_caption

    metadata = read_model_metadata(paths.MODEL)
    if not ((prompts := metadata.cascade_text or metadata.text) or metadata.voxel):
        return None
    caption = format_caption(prompts.categories[0]) if prompts and prompts.categories else ""
    return shlex.join(["shapewright", "generate", *filter(None, [caption]), "-o", "out"])


def print_summary() -> None:
    """Print the main scores, and the paths and commands to continue with."""
    for line in format_summary(read_current_results()):
        print(line)
    if paths.PAGE.exists():
        print(f"Report: {paths.PAGE.resolve()}")
    if paths.MODEL.exists() and (command := suggest_command()):
        print(f"Try: {command}")


def report(
    revision: Annotated[
        str | None, typer.Argument(metavar="[REV]", help="A git commit to compare with, such as HEAD.")
    ] = None,
) -> None:
    """Print the main scores of the last run, with their intervals, or compare them with those of a commit."""
    from shapewright.pipeline.project import check_project_root

    check_project_root()
    if not any((results := read_current_results()).values()):
        raise ShapewrightError(f"{paths.REPORTS} has no scores yet. Run `shapewright run`.")
    if revision is None:
        print_summary()
    else:
        print(*format_comparison(read_committed_results(revision), results, revision), sep="\n")
