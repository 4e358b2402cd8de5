"""The commands that manage a project: `init`, `preset`, `update` and `run`."""

import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from shapewright.cli.report import print_summary
from shapewright.errors import ShapewrightError

DVC_COMMAND = sys.executable, "-m", "dvc"


def fill_data_section(data: Any, project_directory: Path, files: Mapping[str, Path]) -> None:
    """Point `data` at the user's `files`. The tables are read now, so that an error in one is reported at once."""
    from shapewright.config.data import CaptionColumns
    from shapewright.datasets.annotations import read_captions, read_splits
    from shapewright.datasets.source_files import list_files
    from shapewright.datasets.sources import (
        is_shapenet,
        list_meshes,
        list_sweethome_meshes,
        override_orientation,
        partition_entries,
    )

    meshes = files["meshes"]
    if project_directory.resolve().is_relative_to(meshes.resolve()):
        raise ShapewrightError(
            f"{project_directory} would be inside --meshes {meshes}, and change it with every run. Put it elsewhere."
        )
    is_sweethome = any(file.suffix.lower() == ".sh3f" for file in (list_files(meshes) if meshes.is_dir() else [meshes]))
    entries = list_sweethome_meshes(meshes) if is_sweethome else list_meshes(meshes)
    entries = override_orientation(entries, data["up"], data["front"], "--")
    readable_entries, skipped = partition_entries(entries)
    if "captions" in files:
        read_captions(files["captions"], entries, CaptionColumns(**data["captions"]))
    if "splits" in files:
        read_splits(files["splits"], entries)
    if data["source"] == "shapenet" and not is_shapenet(entries):  # the preset's categories are ShapeNet's
        data.update(source="folder", categories=[])
    if data["source"] != "shapenet":
        data["source"] = "sweethome3d" if is_sweethome else "folder"
    data["files"].clear()
    root = Path(os.path.abspath(project_directory))  # noqa: PTH100 (removes "..", but does not resolve links)
    for key, path in files.items():
        path = Path(os.path.abspath(path))  # noqa: PTH100
        data["files"][key] = (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
    print(f"Found {len(readable_entries)} meshes in {meshes}.")
    if skipped:
        print(f"{len(skipped)} other files will be skipped, such as {': '.join(skipped[0])}")


def print_missing_files(data: Any, project_directory: Path) -> None:
    for key, path in (data.get("files") or {}).items():
        if not (project_directory / str(path)).exists():
            print(f"Missing: {project_directory / str(path)}. Put it there, or set data.files.{key} in params.yaml.")


def init(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The project directory. It may exist.")],
    preset: Annotated[
        str, typer.Option(help="quick, full, starter, smoke, shapenet-chairs, paper-text or paper-cascade.")
    ] = "quick",
    meshes: Annotated[
        Path | None,
        typer.Option(help="A directory or zip of meshes or dense point clouds. Default: the preset's data."),
    ] = None,
    captions: Annotated[Path | None, typer.Option(help="A table with the columns id and caption.")] = None,
    splits: Annotated[Path | None, typer.Option(help="A table with the columns id and split.")] = None,
    id_column: Annotated[str, typer.Option(help="The column of --captions with mesh ids.")] = "id",
    text_column: Annotated[str, typer.Option(help="The column of --captions with the text.")] = "caption",
    up: Annotated[str, typer.Option(help="The meshes' up axis, such as z. Default: estimated for each mesh.")] = "",
    front: Annotated[str, typer.Option(help="The axis that the meshes face, such as -y.")] = "",
) -> None:
    """Create a project that trains on your meshes. They are not moved, and no file is overwritten."""
    from shapewright.config.presets import expand_preset, find_preset
    from shapewright.pipeline.project import TEMPLATE, create_project

    params = expand_preset(find_preset(TEMPLATE, preset))
    files = {key: path for key, path in (("meshes", meshes), ("captions", captions), ("splits", splits)) if path}
    if not meshes and (files or up or front):
        raise ShapewrightError("--captions, --splits, --up and --front describe your own meshes. Add --meshes.")
    if meshes:
        params["data"].update(up=up, front=front)
        params["data"]["captions"].update(id_column=id_column, text_column=text_column)
        fill_data_section(params["data"], directory, files)
    create_project(directory, params)
    print_missing_files(params["data"], directory)
    print(f'The project is ready, with the preset "{preset}". Next:')
    print(f"  cd {shlex.quote(str(directory))}\n  shapewright run")


def preset(name: Annotated[str, typer.Argument(help="A file in presets/, such as quick or smoke.")]) -> None:
    """Switch params.yaml to a preset, keeping your data and init_from."""
    from shapewright.pipeline.preset_switching import apply_preset
    from shapewright.pipeline.project import check_project_root

    check_project_root()
    data, backup = apply_preset(name)
    source = data.get("source", "builtin")
    print(f'params.yaml now holds the preset "{name}", with data.source "{source}". The previous file is {backup}.')
    print_missing_files(data, Path())


def update(
    force: Annotated[bool, typer.Option("--force", help="Also replace files that you edited, keeping copies.")] = False,
) -> None:
    """Bring a project up to the installed Shapewright. Your params, data and results are preserved."""
    from shapewright.pipeline.project import check_project_root, update_project

    check_project_root()
    changed = update_project(force)
    print(f"Updated {len(changed)} files." if changed else "The project is up to date.")


def is_pipeline_current() -> bool:
    """Return whether `dvc repro` would run nothing but the check stage, which always runs."""
    from shapewright.pipeline.definition import CHECK_STAGE
    from shapewright.pipeline.pins import write_pins

    write_pins()
    status = subprocess.run([*DVC_COMMAND, "status", "--json"], capture_output=True)
    return not status.returncode and json.loads(status.stdout).keys() <= {CHECK_STAGE}


def run(context: typer.Context) -> None:
    """Run `dvc repro` with the Prefect UI. Further arguments go to DVC, such as the name of a stage."""
    from shapewright.pipeline.orchestration.server import start_prefect_server
    from shapewright.pipeline.project import check_project_root, check_project_version

    check_project_root()
    check_project_version()
    search_path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])  # stages call `python`
    environment = os.environ | {"PATH": search_path}
    with ExitStack() as stack:
        if not environment.get("PREFECT_API_URL") and (context.args or not is_pipeline_current()):
            environment |= stack.enter_context(start_prefect_server(environment))
        repro = subprocess.Popen([*DVC_COMMAND, "repro", *context.args], env=environment)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to DVC too
        for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
            signal.signal(signal.Signals[name], lambda number, _: repro.send_signal(number))
        if exit_code := repro.wait():
            raise typer.Exit(exit_code)
    if not context.args:  # a partial run may leave scores that are out of date
        print_summary()
