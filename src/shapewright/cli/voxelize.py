"""The `shapewright voxelize` command."""

from pathlib import Path
from typing import Annotated

import typer

from shapewright.cli.options import JsonOption, collect_report
from shapewright.errors import ShapewrightError


def voxelize(
    inputs: Annotated[list[Path], typer.Argument(help="Meshes or dense point clouds, or directories or zips of them.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The Zarr store to create.")],
    resolution: Annotated[int, typer.Option(help="Cells along each side of the grid, 8 to 512.")] = 64,
    meshes: Annotated[
        Path | None, typer.Option(help="Also write watertight meshes, in source coordinates, to this directory.")
    ] = None,
    up: Annotated[str, typer.Option(help="The meshes' up axis, such as z. Default: estimated for each mesh.")] = "",
    front: Annotated[str, typer.Option(help="The meshes' front axis, such as -y.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Make meshes watertight and store their truncated signed distances. Unusable files are listed and skipped."""
    from shapewright.datasets.conversion import convert_meshes
    from shapewright.datasets.sources import list_meshes, override_orientation
    from shapewright.geometry.voxelize import check_resolution
    from shapewright.runtime.console import show_progress_bars

    check_resolution(resolution)
    entries = override_orientation(list_meshes(*inputs), up, front, "--")
    with collect_report(as_json) as report, show_progress_bars() as progress:
        ids, skipped, warnings, rotated = convert_meshes(entries, out, resolution, meshes, progress)
        for shape_id, up_axis, front_axis in rotated:
            print(f"Rotated {shape_id}: its up axis is {up_axis}, and its front {front_axis}.")
        for name, message in warnings:
            print(f"Warning: {name}: {message}")
        for name, reason in skipped:
            print(f"Skipped {name}: {reason}")
        if not ids:
            raise ShapewrightError("No mesh is usable, so nothing was written.")
        report |= {"store": str(out), "resolution": resolution, "shapes": ids}
        report["warnings"] = [{"name": name, "message": message} for name, message in warnings]
        report["rotated"] = [dict(zip(("id", "up", "front"), row, strict=True)) for row in rotated]
        report["skipped"] = [{"name": name, "reason": reason} for name, reason in skipped]
        print(f"{len(ids)} of {len(entries)} meshes are in {out} at {resolution}³.")
