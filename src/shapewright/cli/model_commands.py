"""The commands that load a model: generate, complete, edit, upsample and studio.

Slow imports are inside the functions, so that `--help` and shell completion stay fast.
"""

from __future__ import annotations

import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shapewright.cli.options import (
    DeviceOption,
    FacesOption,
    InputFormatOption,
    InputOptions,
    MeshOptions,
    ModelOption,
    ModelOptions,
    OutOption,
    PlaceOption,
    ResolutionOption,
    SamplingOptions,
    SeedOption,
    UnitsOption,
    UpOption,
    collect_report,
    expand_option_groups,
)
from shapewright.config.choices import Format
from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.console import report_compilation, show_progress_bars
from shapewright.runtime.progress import track_progress

if TYPE_CHECKING:
    from shapewright.generation.model import Model
    from shapewright.geometry.grid import Tsdf

KEEP_SYNTAX = "top, bottom, left, right, front, back, or a box x0,y0,z0,x1,y1,z1 in the input's units. Repeatable."
NO_CUT_MESSAGE = "No cut was detected, so the entire input is preserved and little may be added. --keep selects a part."
MODE_DESCRIPTIONS = {
    "text": "completion with the text generator",
    "edit": "editing with the text generator",
    "voxels": "completion from a partial grid",
    "points": "completion from points",
}


def open_model(name: str | None, device: str | None, prompt: str = "") -> tuple[Model, dict[str, str]]:
    """Load a model, and print its name and any warning about `prompt`. Also return its fields of the JSON record."""
    from shapewright.generation.model import STARTER_DIRECTORY, find_model_directory, load_model

    model_directory = find_model_directory(name)
    model = load_model(model_directory, device)
    display_name = "starter" if model_directory == STARTER_DIRECTORY else name or str(model_directory)
    print(f"Model: {display_name}")
    if warning := model.note_on(prompt.strip()):
        print(warning, file=sys.stderr)
    return model, {"model": display_name, "model_digest": compute_digest(model_directory), "note": warning}


def check_any_written(report: dict[str, Any]) -> dict[str, Any]:
    if not report["files"]:
        raise ShapewrightError(f"No shape was written ({len(report['skipped'])} skipped).")
    return report


@expand_option_groups
def generate(
    out: OutOption,
    prompt: Annotated[
        str, typer.Argument(help="A description of the shape. Colors and materials have no effect.")
    ] = "",
    category: Annotated[str | None, typer.Option(help="A category of the training data, instead of a prompt.")] = None,
    resolution: Annotated[int, typer.Option(help="Grid resolution: 64 or 128; for a category also 32.")] = 64,
    file_format: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.GLB,
    run: Annotated[str | None, typer.Option(help="An entry of voxel.runs. Default: the most specific one.")] = None,
    *,
    sampling: SamplingOptions,
    mesh_options: MeshOptions,
    model_options: ModelOptions,
) -> None:
    """Generate watertight meshes from a prompt or a category. Existing files are not overwritten."""
    from shapewright.reporting.output_writer import OutputWriter

    writer = OutputWriter(out, file_format, **asdict(mesh_options))  # validates its options before torch is imported

    from shapewright.generation.routing import GenerationRequest

    request = GenerationRequest(prompt.strip(), category, resolution, run, sampling.steps, sampling.guidance)
    with collect_report(model_options.as_json) as report:
        loaded_model, model_record = open_model(model_options.model, model_options.device, prompt)
        plan = loaded_model.plan_generation(request)
        print("Generator: text" if plan.run is None else f"Generator: cascade, run {plan.run}")
        with show_progress_bars() as progress:
            shapes = loaded_model.generate(
                n=sampling.n, seed=sampling.seed, retry=sampling.retry, progress=progress, **request._asdict()
            )
        record = {
            "prompt": plan.condition if plan.run is None else None,
            "category": category,
            "run": plan.run,
            "seed": sampling.seed,
            "retry": sampling.retry,
            **model_record,
            "resolution": resolution,
            "sampler": plan.sampler.model_dump(),
        }
        report |= check_any_written(writer.write_results(plan.condition, shapes, record))


def run_editing(
    source: Path,
    prompt: str,
    output_directory: Path,
    options: dict[str, Any],
    option_groups: tuple[SamplingOptions, InputOptions, MeshOptions, ModelOptions],
) -> None:
    """Plan, sample and write a completion, or an edit if `options`, which go to `plan_editing`, has a strength."""
    import numpy as np

    from shapewright.geometry.grid import LONGEST_SIDE
    from shapewright.geometry.orientation import format_direction
    from shapewright.reporting.images import render_input
    from shapewright.reporting.output_writer import OutputWriter

    sampling, input_options, mesh_options, model_options = option_groups
    file_format = input_options.file_format or Format.from_path(source)
    writer = OutputWriter(
        output_directory,
        file_format,
        in_source_coordinates=True,
        source_units=input_options.units,
        **asdict(mesh_options),
    )
    options |= {"resolution": input_options.resolution, "up": input_options.up, "front": input_options.front}
    options |= {"steps": sampling.steps, "guidance": sampling.guidance}
    with collect_report(model_options.as_json) as report:
        model, model_record = open_model(model_options.model, model_options.device, prompt)
        if "strength" in options and options["strength"] is None:
            options["strength"] = model.editing_settings.strength
        plan = model.plan_editing(source, prompt, **options)
        placed_input, frame = plan.placed_input, plan.placed_input.placement.frame
        up, front = (format_direction(np.array(axis)) for axis in frame.axes[1:])
        print(f"Mode: {MODE_DESCRIPTIONS[plan.mode]}")
        print(f"Input: --up={up} --front={front}; longest side of the complete shape: {LONGEST_SIDE / frame.scale:.4g}")
        if plan.mode != "edit" and plan.known_geometry and not plan.known_geometry.known_region.polytopes:
            print(NO_CUT_MESSAGE)
        with show_progress_bars() as progress:
            shapes = model.execute_plan(plan, sampling.n, sampling.seed, progress, sampling.retry)
        record = {"input": str(source), "mode": plan.mode, "prompt": plan.prompt, "seed": sampling.seed}
        record |= {"retry": sampling.retry, **model_record, **options, "up": up, "front": front}
        record |= {"centre": frame.center, "scale": frame.scale, "sampler": plan.sampler.model_dump()}
        input_image = render_input(placed_input.points if placed_input.mesh is None else placed_input.mesh)
        title = f"{source.stem} {plan.prompt or 'completed'}"
        report |= check_any_written(writer.write_results(title, shapes, record, [input_image]))


@expand_option_groups
def complete(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A mesh, or a point cloud (PLY, XYZ, PCD, NPY).")],
    out: OutOption,
    prompt: Annotated[str, typer.Option(help="A description of the complete shape. For meshes only.")] = "",
    keep: Annotated[list[str] | None, typer.Option(help=f"Preserve only this region: {KEEP_SYNTAX}")] = None,
    place: PlaceOption = "auto",
    straighten: Annotated[bool, typer.Option(help="Align a tilted point cloud by its planar surfaces.")] = True,
    *,
    sampling: SamplingOptions,
    input_options: InputOptions,
    mesh_options: MeshOptions,
    model_options: ModelOptions,
) -> None:
    """Complete a partial mesh or a scan. Results in the input's format keep its coordinates."""
    options = {"keep": keep, "place": place, "straighten": straighten}
    run_editing(source, prompt, out, options, (sampling, input_options, mesh_options, model_options))


@expand_option_groups
def edit(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A mesh file.")],
    prompt: Annotated[str, typer.Argument(help="A description of the shape after the edit.")],
    out: OutOption,
    strength: Annotated[
        float | None, typer.Option(help="In (0, 1]. Higher values change more. Default: the model's.")
    ] = None,
    keep: Annotated[list[str] | None, typer.Option(help=f"Preserve this region: {KEEP_SYNTAX}")] = None,
    place: PlaceOption = "whole",
    *,
    sampling: SamplingOptions,
    input_options: InputOptions,
    mesh_options: MeshOptions,
    model_options: ModelOptions,
) -> None:
    """Edit a mesh to match a prompt. Results in the input's format keep its coordinates."""
    options = {"keep": keep, "place": place, "strength": strength}
    run_editing(source, prompt, out, options, (sampling, input_options, mesh_options, model_options))


def read_stored_shapes(store_path: Path, start: int | None, resolution: int) -> Iterator[tuple[str, Tsdf | Path]]:
    """Yield the id and the grid of each shape of a store, at `start` or else the next resolution below `resolution`."""
    from shapewright.datasets.shapes import ShapeStore
    from shapewright.datasets.tsdfs import read_tsdfs

    store = ShapeStore.open(store_path)
    start = start or max((stored for stored in store.resolutions if stored < resolution), default=store.resolutions[0])
    if "centre" not in store.table or start not in store.resolutions:
        raise ShapewrightError(
            f"{store_path} has no voxelized meshes at {start}³. Run `shapewright voxelize --resolution {start}`."
        )
    rows = store.filter_by_resolution(start, store.table)
    with show_progress_bars() as progress:
        shapes = track_progress(read_tsdfs(store, start, rows, in_source_units=True), len(rows), "Upsampling", progress)
        yield from zip(rows["id"], shapes, strict=True)


@expand_option_groups
def upsample(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A mesh file, or a store that `shapewright voxelize` wrote.")
    ],
    out: OutOption,
    resolution: ResolutionOption = 128,
    start: Annotated[
        int | None, typer.Option("--from", help="Initial resolution: 32 or 64. Default: half of --resolution.")
    ] = None,
    seed: SeedOption = 0,
    file_format: InputFormatOption = None,
    units: UnitsOption = None,
    up: UpOption = None,
    whole: Annotated[
        bool, typer.Option("--whole", help="Compute the entire volume, not only tiles near the surface.")
    ] = False,
    max_faces: FacesOption = None,
    *,
    model_options: ModelOptions,
) -> None:
    """Refine a coarse shape by super-resolution. A result in the input's format keeps its coordinates."""
    from shapewright.geometry.orientation import parse_direction
    from shapewright.reporting.output_writer import OutputWriter

    file_format = file_format or Format.from_path(source)
    writer = OutputWriter(out, file_format, None, max_faces, True, units, prepare=False)  # all of the input is kept
    if up is not None:
        parse_direction(up, "--up")  # rejects an invalid direction before sampling
    with collect_report(model_options.as_json) as report:
        loaded_model, model_record = open_model(model_options.model, model_options.device)
        record = {"input": str(source), "seed": seed, **model_record}
        record |= {"resolution": resolution, "from": start, "whole": whole, "up": up}
        inputs = read_stored_shapes(source, start, resolution) if source.is_dir() else [(source.stem, source)]
        file_names, skipped = [], []
        print_reports: dict[str, Any] = {}
        for name, shape in inputs:
            result = loaded_model.upsample(shape, resolution, seed, start=start, tiled=False if whole else None)
            if up is not None:
                result = replace(result, source=result.source._replace(up=up))
            shape_record = writer.write_results(f"{name} {resolution}", [result], record | {"shape": name})
            file_names += shape_record["files"]
            skipped += shape_record["skipped"]
            print_reports |= shape_record["printing"]
        record |= {"files": file_names, "skipped": skipped, "printing": print_reports}
        report |= check_any_written({"folder": str(out), **record})


def studio(
    model: ModelOption = None,
    device: DeviceOption = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free port from 7860.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Generate, complete and edit in a browser. The server listens on the loopback interface only."""
    if not find_spec("gradio"):
        raise ShapewrightError('The studio needs the extra "studio". Reinstall Shapewright with [studio] added.')
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="shapewright-") as temporary_directory:
        # Gradio serves its temporary directory, which by default all users share, and any path in its variables.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ.update(GRADIO_TEMP_DIR=temporary_directory, GRADIO_ANALYTICS_ENABLED="False")

        from shapewright.studio.backend import StudioBackend
        from shapewright.studio.page import serve_page

        backend = StudioBackend(open_model(model, device)[0], Path(temporary_directory))
        with report_compilation():
            backend.warm_up()
        serve_page(backend, port, browser)
