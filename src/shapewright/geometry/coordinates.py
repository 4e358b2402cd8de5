"""The length unit and up axis of a source, which the writer needs in order to convert it to another file format."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapewright.errors import ShapewrightError

if TYPE_CHECKING:
    from trimesh import Trimesh

# The conventions of each output format. They also apply to inputs, except OBJ and PLY, whose producers follow none.
FORMAT_UNITS = {"glb": "meters", "stl": "millimeters", "3mf": "millimeters", "obj": "millimeters", "ply": "millimeters"}
FORMAT_UP_AXES = {"glb": "y", "stl": "z", "3mf": "z", "obj": "y", "ply": "y"}
FORMATS_WITHOUT_CONVENTION = ("obj", "ply")


class CoordinateSystem(NamedTuple):
    file_format: str = ""  # such as "stl"; empty if the source is not a file
    units: str | None = None  # a unit name of trimesh, such as "meters" or "inch"; None if unknown
    up: str | None = None  # an axis or direction, as `parse_direction` accepts; None if unknown


UNKNOWN_COORDINATE_SYSTEM = CoordinateSystem()


def parse_file_format(suffix: str) -> str:
    """Return the format name for a file suffix. Text and binary glTF are one format."""
    name = suffix.lower().removeprefix(".")
    return "glb" if name == "gltf" else name


def get_source_suffix(source: object) -> str:
    """Return the suffix of a path or of the file that trimesh loaded `source` from, or else ""."""
    from trimesh.parent import Geometry

    if isinstance(source, str | PathLike):
        return Path(source).suffix
    return (source.source.file_type or "") if isinstance(source, Geometry) else ""


def get_coordinate_system(mesh: Trimesh, suffix: str = "") -> CoordinateSystem:
    """Return what the file of `mesh` declares, or else the convention of its format.

    Without `suffix`, the format is the one that the reader recorded on `mesh`.
    """
    file_format = parse_file_format(suffix or mesh.metadata.get("file_format") or "")
    units, up = mesh.units, mesh.metadata.get("up")
    if file_format not in FORMATS_WITHOUT_CONVENTION:
        units, up = units or FORMAT_UNITS.get(file_format), up or FORMAT_UP_AXES.get(file_format)
    return CoordinateSystem(file_format, units, up)


def get_meters_per_unit(units: str) -> float:
    from trimesh.units import unit_conversion

    try:
        return unit_conversion(units, "meters")
    except (KeyError, ValueError) as error:
        raise ShapewrightError(
            f'units must be a length unit such as mm, cm, m, inch or foot, got "{units}".'
        ) from error


def needs_conversion(source: CoordinateSystem, file_format: str) -> bool:
    """Return whether a result in `file_format` must use that format's unit and up axis instead of the source's."""
    if source.file_format == file_format:
        return False
    return source.units is not None or (bool(source.file_format) and file_format not in FORMATS_WITHOUT_CONVENTION)


def describe_conversion(source: CoordinateSystem, file_format: str) -> str:
    """Return a message about the conversion to `file_format`, or "" if the coordinates are unchanged."""
    if not needs_conversion(source, file_format):
        return ""
    units = FORMAT_UNITS[file_format]
    message = f"The {file_format.upper()} file is in {units} with +{FORMAT_UP_AXES[file_format].upper()} up."
    if source.units is None:
        return f"{message} The input declares no unit, so its coordinates were taken as {units}."
    return f"{message} The input's unit was taken as {source.units}."
