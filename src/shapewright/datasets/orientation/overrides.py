"""The orientations table, in which the user names the up and front axes of single meshes."""

from collections.abc import Sequence
from pathlib import Path

from shapewright.datasets.annotations import SkippedRows, match_rows
from shapewright.datasets.sources import MeshEntry
from shapewright.datasets.tables import Row, read_table
from shapewright.errors import ShapewrightError
from shapewright.geometry.orientation import build_axes, format_up_and_front

HINT = "An orientations table has the columns id (the mesh id), up (such as z) and, optionally, front (such as -y)."

Directions = tuple[str, str]  # up and front, in the file's coordinates


def read_fronts(path: Path, up_rows: Sequence[Row]) -> dict[str, str]:
    """Return the column `front` by row location, or nothing if the table has no such column."""
    rows, (_, column), _ = read_table(path, [("id", "front"), ("id", "id")], HINT)
    # In a JSON object such as {"chair": "z"}, a plain value is returned for any column, and is the up axis.
    plain_values = {(row.location, row.value) for row in up_rows if row.location.startswith("entry")}
    return {
        row.location: row.value for row in rows if column == "front" and (row.location, row.value) not in plain_values
    }


def parse_directions(path: Path, row: Row, front: str) -> Directions:
    """A leading apostrophe, which keeps a spreadsheet from evaluating -y as a formula, is ignored."""
    axes = build_axes(row.value.lstrip("'"), front.lstrip("'") or None, f"{path}, {row.location}: ")
    return format_up_and_front(axes)


def read_orientations(path: Path, entries: Sequence[MeshEntry]) -> tuple[dict[str, Directions], SkippedRows]:
    """Return the directions by mesh id, and the skipped rows."""
    rows, skipped = match_rows(path, entries, [("id", "up")], HINT)
    fronts, orientations = read_fronts(path, rows), dict[str, Directions]()
    for row in rows:
        directions = parse_directions(path, row, fronts.get(row.location, ""))
        if orientations.setdefault(row.key, directions) != directions:
            raise ShapewrightError(f'{path}, {row.location}: an earlier row gives "{row.key}" other axes. Remove one.')
    return orientations, skipped
