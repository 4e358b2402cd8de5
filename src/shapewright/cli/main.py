"""The command line. Each command imports what it needs only when it runs."""

import logging
import os
import sys
from typing import Annotated

import typer

from shapewright.cli.evaluate import evaluate
from shapewright.cli.model_commands import complete, edit, generate, studio, upsample
from shapewright.cli.project_commands import init, preset, run, update
from shapewright.cli.report import report
from shapewright.cli.voxelize import voxelize
from shapewright.errors import ShapewrightError
from shapewright.runtime.process import configure_process

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (generate, complete, edit, upsample, studio, voxelize, evaluate, init, preset, update, report):
    app.command()(command)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(run)


def show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"shapewright {version('shapewright')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Turn text into closed, printable meshes."""


def main() -> None:
    configure_process()
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    logging.getLogger("trimesh").setLevel(logging.CRITICAL)  # relevant failures are raised as MeshError
    try:
        app()
    except (ShapewrightError, OSError) as error:
        sys.exit(str(error))
