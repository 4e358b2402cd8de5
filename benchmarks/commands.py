"""Time each command from a cold start, with a trained project's model.

python -m benchmarks.commands PROJECT
"""

import tempfile
from pathlib import Path

import typer

from benchmarks.timing import measure_command, print_header, print_row
from shapewright.pipeline import paths

COMMANDS = (
    ["--help"],
    ["generate", "a chair", "-o", "few"],
    ["generate", "a round table", "-n", "64", "-o", "many"],
    ["generate", "--category", "chair", "--resolution", "128", "-o", "high-resolution"],
    ["generate", "a sofa", "--resolution", "128", "--max-faces", "2000", "-o", "decimated"],
    ["complete", "few/a-chair_1.glb", "--keep", "bottom", "--prompt", "a chair with arms", "-o", "completed"],
    ["edit", "few/a-chair_1.glb", "a rocking chair", "-o", "edited"],
    ["upsample", "few/a-chair_1.glb", "-o", "upsampled"],
    ["voxelize", "few/a-chair_1.glb", "-o", "one.zarr"],
    ["voxelize", "many", "-o", "many.zarr"],
    ["evaluate", "many", "few", "--cache", "cache"],
)


def main(project: Path) -> None:
    print_header("`shapewright`", "Seconds", "Peak RSS, GB")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "data").mkdir()
        Path(directory, paths.MODEL).symlink_to(project.absolute() / paths.MODEL)
        for arguments in COMMANDS:
            label = " ".join(f'"{word}"' if " " in word else word for word in arguments).partition(" -o ")[0]
            print_row(f"`{label}`", *measure_command(["shapewright", *arguments], Path(directory)))


if __name__ == "__main__":
    typer.run(main)
