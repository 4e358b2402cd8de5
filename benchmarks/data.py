"""Time `shapewright run` from source files to Zarr at three resolutions, and the voxelization of one large mesh.

python -m benchmarks.data MESHES...
"""

import tempfile
from pathlib import Path

import numpy as np
import trimesh
import typer

from benchmarks.timing import measure_command, print_header, print_row
from shapewright.config.presets import create_round_trip_yaml
from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline import paths


def time_source(meshes: Path, project: Path) -> None:
    measure_command(["shapewright", "init", project, "--meshes", meshes])
    yaml = create_round_trip_yaml()
    params = yaml.load(project / paths.PARAMS)
    params["voxelize"]["shapes_at_128"] = 10**9
    yaml.dump(params, project / paths.PARAMS)
    cost = measure_command(["shapewright", "run", "voxelize"], project)
    shape_count = len(ShapeStore.open(project / paths.GRIDS).table)
    print_row(meshes.name, shape_count, *cost, 1000 * cost.seconds / shape_count)


def time_large_mesh(directory: Path) -> None:
    torus = trimesh.creation.torus(1, 0.4, major_sections=1000, minor_sections=1000)
    torus.vertices *= 1 + 0.03 * np.sin(20 * torus.vertices[:, :1])
    for suffix in ("stl", "obj"):
        mesh_path, output_path = directory / f"torus.{suffix}", directory / f"{suffix}.zarr"
        torus.export(mesh_path)
        cost = measure_command(["shapewright", "voxelize", mesh_path, "--resolution", "128", "-o", output_path])
        print_row(f"{len(torus.faces):,} faces as {suffix.upper()}, at 128³", 1, *cost, "")


def main(meshes: list[Path]) -> None:
    print_header("Source", "Shapes", "Seconds", "Peak RSS, GB", "ms per shape")
    for source in meshes:
        with tempfile.TemporaryDirectory() as directory:
            time_source(source, Path(directory))
    with tempfile.TemporaryDirectory() as directory:
        time_large_mesh(Path(directory))


if __name__ == "__main__":
    typer.run(main)
