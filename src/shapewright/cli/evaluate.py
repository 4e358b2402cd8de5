"""`shapewright evaluate`: set metrics of one directory of shapes against another."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shapewright.cli.options import DeviceOption, JsonOption
from shapewright.config.choices import (
    DEFAULT_POINT_COUNT,
    DEFAULT_TRAINING_SUBSET_COUNT,
    MAX_POINTS_PER_SHAPE,
    Distance,
    Normalization,
)

if TYPE_CHECKING:
    from shapewright.evaluation.directories import DirectoryReport
    from shapewright.evaluation.directory_axes import Alignment
    from shapewright.metrics.sets import SetScores
    from shapewright.metrics.settings import SetSettings

_MAX_LISTED_FILE_COUNT = 10


def evaluate(
    generated: Annotated[Path, typer.Argument(help="A directory of generated meshes or point clouds.")],
    reference: Annotated[Path, typer.Argument(help="A directory of real shapes that the model was not trained on.")],
    distances: Annotated[
        list[Distance] | None,
        typer.Option("--distance", help="The distance between point clouds; repeat for several.", show_default="cd"),
    ] = None,
    training: Annotated[
        Path | None, typer.Option(help="A directory of training shapes: adds their scores and the copies metric.")
    ] = None,
    by_category: Annotated[bool, typer.Option("--by-category", help="Also score each subdirectory.")] = False,
    up_options: Annotated[
        list[str] | None,
        typer.Option(
            "--up",
            metavar="[SET=]AXIS",
            help="The up axis of the generated shapes, such as z. Repeat it as reference=AXIS or training=AXIS; "
            "all=y rotates nothing.",
            show_default="estimated",
        ),
    ] = None,
    front_options: Annotated[
        list[str] | None,
        typer.Option(
            "--front",
            metavar="[SET=]AXIS",
            help="The front axis of a set that --up names.",
            show_default="z, or -y if z is up",
        ),
    ] = None,
    point_count: Annotated[
        int, typer.Option("--points", min=2, max=MAX_POINTS_PER_SHAPE, help="Points per shape.")
    ] = DEFAULT_POINT_COUNT,
    emd_point_count: Annotated[
        int | None, typer.Option("--emd-points", min=1, help="A lower point count for EMD, which is slow.")
    ] = None,
    normalization: Annotated[
        Normalization,
        typer.Option("--normalise", help="Center each shape and scale its longest side to 1.6 (grid) or 2 (cube)."),
    ] = Normalization.GRID,
    training_subset_count: Annotated[
        int, typer.Option("--draws", min=0, help="Random subsets of the training shapes to average.")
    ] = DEFAULT_TRAINING_SUBSET_COUNT,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the points, the training subsets and the intervals.")] = 0,
    device: DeviceOption = None,
    cache_directory: Annotated[
        Path | None,
        typer.Option("--cache", help="Cache directory for distances among real shapes.", show_default="user cache"),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score generated shapes against real ones: MMD, COV and 1-NNA, with confidence intervals."""
    from platformdirs import user_cache_path

    from shapewright.evaluation.directories import score_directories
    from shapewright.evaluation.directory_axes import parse_axis_options
    from shapewright.metrics.settings import SetSettings
    from shapewright.runtime.console import report_compilation, show_progress_bars

    settings = SetSettings(
        distances=tuple(distances or [Distance.CD]),
        points=point_count,
        emd_points=emd_point_count,
        normalise=normalization,
        draws=training_subset_count,
        seed=seed,
    )
    with report_compilation(), show_progress_bars() as progress:
        report = score_directories(
            generated,
            reference,
            settings,
            training=training,
            by_category=by_category,
            declared_axes=parse_axis_options(up_options or [], front_options or []),
            cache=cache_directory or user_cache_path("shapewright") / "distances",
            device=device,
            progress=progress,
        )
    typer.echo(json.dumps(report.as_dict(), indent=2) if as_json else "\n".join(_format_report(report, settings)))


def _format_report(report: DirectoryReport, settings: SetSettings) -> Iterator[str]:
    for alignment in report.alignments:
        yield from _format_alignment(alignment)
    rows = report.sets.rows
    for distance, category in ((row.distance, row.category) for row in rows if row.source == "generated"):
        yield from _format_table([row for row in rows if (row.distance, row.category) == (distance, category)])
    if report.copies is not None:
        title = "Copies of training shapes" + (" and failed samples" if rows[0].failed else "")
        yield f"{title} (%): {report.copies.share:.1f}; real shapes score 5"
        yield from _format_file_list({name: f"nearest to {source}" for name, source in report.list_copies().items()})
        yield ""
    yield from _format_protocol(report, settings)
    for set_name, directory in report.directories.items():
        if directory.read_errors:
            handling = "counted as failed samples" if set_name == "generated" else "skipped"
            yield f"\nUnreadable {set_name} files, {handling}: {len(directory.read_errors)}"
            yield from _format_file_list(directory.read_errors)
        if directory.skip_reasons:
            yield f"\nSkipped {set_name} files in unsupported formats: {len(directory.skip_reasons)}"
            yield from _format_file_list(directory.skip_reasons)


def _format_alignment(alignment: Alignment) -> Iterator[str]:
    set_name, shape_count = alignment.set_name, len(alignment.indices)
    if alignment.is_rotated:
        axes = alignment.describe_axes(alignment.rotation)
        source = "estimated; --up overrides it" if alignment.is_estimated else "from --up"
        yield (
            f"Rotated {shape_count} {set_name} shapes from up axis {axes['up']}, front {axes['front']} to the "
            f"references' up axis {axes['reference_up']}, front {axes['reference_front']} ({source}).\n"
        )
    if alignment.suggestion is not None:
        axes = alignment.describe_axes(alignment.suggestion)
        yield (
            f"Warning: {shape_count} {set_name} shapes match the references better with another up or front axis. "
            f"If that is their orientation, pass\n  --up {set_name}={axes['up']} --front {set_name}={axes['front']} "
            f"--up reference={axes['reference_up']} --front reference={axes['reference_front']}\n"
        )


def _format_protocol(report: DirectoryReport, settings: SetSettings) -> Iterator[str]:
    yield "Protocol"
    yield "  brackets: 95% confidence intervals"
    yield f"  normalization: {settings.normalise} ({settings.normalise.definition})"
    yield "  points: on the outer surface of each mesh"
    yield f"  seed: {settings.seed}"
    for distance in dict.fromkeys(settings.distances):
        yield f"  {distance}: {distance.definition}"
    for set_name, directory in report.directories.items():
        yield f"  {set_name}: {len(directory.names)} shapes in {_escape_unprintable(str(directory.path))}"
        if count := directory.sparse_cloud_count:
            yield f"    {count} have fewer than {settings.points} points, which inflates distances: lower --points"
    if report.copies is not None and settings.draws:
        yield f"  training set: the mean of {settings.draws} random subsets"


def _format_table(rows: list[SetScores]) -> Iterator[str]:
    """Format the `rows` of one distance and category as columns: the generated set and, if scored, the training set."""
    first = rows[0]
    max_coverage = 100 * min(1, first.samples / first.references)
    cells = [
        ["", *("generated" if row.source == "generated" else "training set" for row in rows), "ideal"],
        ["shapes", *(f"{row.samples}" + (f" ({row.failed} failed)" if row.failed else "") for row in rows), ""],
        [f"MMD (x{first.distance.mmd_scale})", *(f"{row.mmd:.3f}" for row in rows), "lower"],
        ["COV (%)", *(f"{row.cov:.1f}" for row in rows), f"higher; at most {max_coverage:.0f}"],
        ["1-NNA (%)", *(f"{row.nna:.1f}" for row in rows), "50"],
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    title = "All shapes" if first.category is None else _escape_unprintable(first.category)
    yield f"{title}: {first.distance.upper()} on {first.points} points, against {first.references} references"
    for line in cells:
        yield "  " + "   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
    yield ""


def _format_file_list(messages: Mapping[str, str]) -> Iterator[str]:
    for name, message in list(messages.items())[:_MAX_LISTED_FILE_COUNT]:
        yield f"  {_escape_unprintable(name)}: {_escape_unprintable(message)}"
    if len(messages) > _MAX_LISTED_FILE_COUNT:
        yield f"  and {len(messages) - _MAX_LISTED_FILE_COUNT} more; --json lists all"


def _escape_unprintable(text: str) -> str:
    """Escape control characters and surrogates, which a terminal would interpret or fail to encode."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
