"""Read point clouds. A MeshError gives only the reason; the caller adds the name of the input."""

import io
import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from trimesh.util import decode_text

from shapewright.errors import MeshError
from shapewright.geometry.grid import Frame
from shapewright.geometry.limits import check_byte_count
from shapewright.geometry.mesh_parsers import read_ply_elements
from shapewright.geometry.xyz_parser import parse_xyz

MAX_ATTRIBUTE_COUNT = 16  # coordinates, normals, colors and so on; a longer axis of an array counts points

_PLY_FACES = re.compile(rb"element\s+(face|tristrips)\s+0*[1-9]")
_PCD_DATA = re.compile(rb"^DATA[ \t]+(\w+)[ \t]*\r?\n", re.MULTILINE)


def is_cloud_file(path: Path) -> bool:
    """Return whether `path` has a point-cloud format. A PLY file is a point cloud if it declares no faces."""
    suffix = path.suffix.lower()
    if suffix != ".ply":
        return suffix in CLOUD_SUFFIXES
    return not declares_ply_faces(_read_bytes(path))


def declares_ply_faces(data: bytes) -> bool:
    return bool(_PLY_FACES.search(data.partition(b"end_header")[0]))


def read_cloud(path: Path) -> np.ndarray:
    """Return the points as float64 (n, 3), which survey coordinates need. Colors and normals are ignored."""
    suffix = path.suffix.lower()
    if suffix not in CLOUD_SUFFIXES:
        supported = ", ".join(sorted(CLOUD_SUFFIXES))
        raise MeshError(f'"{path.suffix}" is not the suffix of a point-cloud format; use one of {supported}')
    return parse_cloud(_read_bytes(path), suffix)


def parse_cloud(data: bytes, suffix: str) -> np.ndarray:
    """Apply `read_cloud` to the bytes of a file. `suffix` is one of CLOUD_SUFFIXES."""
    if not data.strip():
        raise MeshError("the file is empty")
    try:
        array = _PARSERS[suffix](data)
    except Exception as error:  # corrupt input can make the parsers raise any exception type
        reason = error if isinstance(error, MeshError) else f"{type(error).__name__}: {error}"
        raise MeshError(f"it is not a valid {suffix[1:].upper()} file ({reason})") from error
    return extract_points(array)


def extract_points(array: np.ndarray) -> np.ndarray:
    """Return the finite points of `array` as float64 (n, 3). Scanners mark a missing measurement as NaN.

    `array` has one point in each row, or in each column, or has fields x, y and z.
    """
    if {"x", "y", "z"} <= set(array.dtype.names or ()):
        array = np.column_stack([array[axis].ravel() for axis in "xyz"])
    table = array[0] if array.ndim == 3 and len(array) == 1 else array
    if table.ndim == 2 and len(table) <= MAX_ATTRIBUTE_COUNT < table.shape[1]:
        table = table.T
    if table.ndim != 2 or not 3 <= table.shape[1] <= MAX_ATTRIBUTE_COUNT or table.dtype.kind not in "fiu":
        raise MeshError(f"expected a numeric array of shape (n, 3), got shape {array.shape} and dtype {array.dtype}")
    points = table[:, :3].astype(np.float64)
    is_finite = np.isfinite(points).all(axis=1)
    if not is_finite.any():
        raise MeshError(f"all of its {len(points)} points are NaN or infinite" if len(points) else "it has no points")
    Frame.fit(points[is_finite])
    return points[is_finite]


def _read_bytes(path: Path) -> bytes:
    try:
        check_byte_count(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise MeshError(f"it cannot be opened: {error.strerror}") from error


def _check_point_count(count: int, declared_count: int) -> None:
    if count < declared_count:
        raise MeshError(f"it is truncated: it declares {declared_count} points, and has {count}")


def _parse_npy(data: bytes) -> np.ndarray:
    """The header is checked against the file size first, since NumPy allocates whatever the header declares."""
    stream = io.BytesIO(data)
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > len(data) - stream.tell():
        raise MeshError(f"it is truncated: its header declares an array of shape {shape}")
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def _parse_ply(data: bytes) -> np.ndarray:
    blocks = read_ply_elements(data).get("vertex") or []
    return np.concatenate([np.empty((0, 3)), *(np.column_stack([block[axis] for axis in "xyz"]) for block in blocks)])


def _parse_pcd(data: bytes) -> np.ndarray:
    """Parse the Point Cloud Library's format."""
    data_line = _PCD_DATA.search(data)
    if not data_line or data_line[1] not in (b"ascii", b"binary"):
        raise MeshError("its DATA must be ascii or binary, not compressed")
    lines = (line.split() for line in data[: data_line.start()].decode("latin-1").splitlines())
    header, body = {tokens[0]: tokens[1:] for tokens in lines if tokens}, data[data_line.end() :]
    counts = [int(count) for count in header.get("COUNT", "1" * len(header["FIELDS"]))]
    fields, point_count = [header["FIELDS"].index(axis) for axis in "xyz"], int(header["POINTS"][0])
    if data_line[1] == b"ascii":
        rows = [line for line in body.splitlines() if len(line.split()) >= sum(counts)]
        _check_point_count(len(rows), point_count)
        return np.loadtxt(rows, usecols=[sum(counts[:field]) for field in fields], ndmin=2)
    layout = zip(header["TYPE"], header["SIZE"], counts, strict=True)
    dtype = np.dtype([("", f"<{kind.lower()}{size}", (count,)) for kind, size, count in layout])
    _check_point_count(len(body) // dtype.itemsize, point_count)
    records = np.frombuffer(body, dtype, point_count)
    return np.hstack([records[f"f{field}"] for field in fields])


_PARSERS: dict[str, Callable[[bytes], np.ndarray]] = {
    ".npy": _parse_npy,
    ".pcd": _parse_pcd,
    ".ply": _parse_ply,
    ".xyz": lambda data: parse_xyz(decode_text(data)),
}
CLOUD_SUFFIXES = frozenset(_PARSERS)
