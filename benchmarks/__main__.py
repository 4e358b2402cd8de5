"""Run each benchmark in a separate process, and print the results as Markdown.

python -m benchmarks PROJECT MESHES [--only NAME]...

PROJECT is a project trained with the quick preset. MESHES is a directory or zip archive of real meshes. A GPU is used
if one is available.
"""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from shapewright.runtime.devices import select_device


def main(project: Path, meshes: Path, only: Annotated[list[str] | None, typer.Option()] = None) -> None:
    baseline_options = ["--batch", "8"] if select_device().type == "cuda" else ["--steps", "3"]
    arguments_by_name: dict[str, list[str | Path]] = {
        "gpu": [],
        "commands": [project],
        "studio": [],
        "starter": [],
        "cascade": [project],
        "samplers": [project],
        "baseline": [project, *baseline_options],
        "data": [meshes],
        "voxelize": [meshes],
        "distances": [meshes],
        "render": [],
        "copies": [project],
        "stages": [],
    }
    if unknown_names := set(only or ()) - arguments_by_name.keys():
        raise typer.BadParameter(f'--only must be one of {", ".join(arguments_by_name)}, got "{unknown_names.pop()}".')
    has_failed = False
    for name in only or arguments_by_name:
        print(f"\n## {name}", flush=True)
        has_failed |= bool(subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *arguments_by_name[name]]))
    raise typer.Exit(has_failed)


if __name__ == "__main__":
    typer.run(main)
