"""Parse STL files.

trimesh rejects a binary file unless its length matches its header, and drops an unterminated ASCII solid silently.
"""

import codecs
import re

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_face_count
from shapewright.geometry.scene_graph import Geometry

_ASCII_VERTEX = re.compile(r"\n[ \t]*vertex[ \t]([^\n]*)")
_HEADER_SIZE = 84
_RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def parse_stl(data: bytes) -> list[Geometry]:
    """Return blocks of triangles. A binary header may also begin with "solid", so the length is tested first."""
    has_utf16_bom = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if has_utf16_bom and "facet" in data[:2048].decode("utf-16", "replace").lower():
        return _parse_ascii(data.decode("utf-16", "replace"))
    face_count = _read_face_count(data, 0)
    if len(data) >= _HEADER_SIZE + face_count * _RECORD.itemsize:
        return _parse_binary(data)
    start = data[:1024].lower()
    if b"solid" in start and (b"facet" in start or b"\0" not in start):
        return _parse_ascii(data.decode("latin-1"))
    raise MeshError(
        f"it is truncated, or not an STL file: its header declares {face_count:,} faces, and its size is "
        f"{len(data):,} bytes"
    )


def _parse_ascii(text: str) -> list[Geometry]:
    text = text.lower().replace("\r", "\n")
    body, terminator, remainder = text.rpartition("endsolid")
    remainder = remainder.partition("\n")[2]
    if not terminator or ("\0" not in remainder and "solid" in remainder):
        raise MeshError('it is truncated: its last solid has no "endsolid"')
    if not (lines := _ASCII_VERTEX.findall(body)):
        raise MeshError("it has no faces")
    vertices = np.loadtxt(lines, ndmin=2)
    loop_count = body.count("endloop") or len(lines) // 3
    if vertices.shape != (3 * loop_count, 3):
        raise MeshError(f"each facet must have 3 vertices with 3 coordinates, got {len(lines)} for {loop_count} facets")
    return [(vertices, np.arange(len(vertices)).reshape(-1, 3))]


def _parse_binary(data: bytes) -> list[Geometry]:
    """Ignore trailing bytes unless they are triangles: those of a concatenated file, or beyond a wrong face count."""
    blocks: list[np.ndarray] = []
    offset = 0
    while not blocks or _is_binary_solid(data, offset):
        blocks.append(np.frombuffer(data, _RECORD, _read_face_count(data, offset), offset + _HEADER_SIZE))
        offset += _HEADER_SIZE + blocks[-1].nbytes
    check_face_count(sum(map(len, blocks)))
    remainder = np.frombuffer(data, _RECORD, (len(data) - offset) // _RECORD.itemsize, offset)
    blocks.append(remainder[: np.flatnonzero(_find_triangles(remainder)).max(initial=-1) + 1])
    if _find_triangles(blocks[-1]).sum() < 0.9 * len(blocks[-1]):  # a few chance matches in other data
        blocks.pop()
    check_face_count(sum(map(len, blocks)))
    return [(block["corners"].reshape(-1, 3), np.arange(3 * len(block)).reshape(-1, 3)) for block in blocks]


def _read_face_count(data: bytes, offset: int) -> int:
    return int.from_bytes(data[offset + _HEADER_SIZE - 4 : offset + _HEADER_SIZE], "little")


def _is_binary_solid(data: bytes, offset: int) -> bool:
    face_count = _read_face_count(data, offset)
    if not 0 < face_count * _RECORD.itemsize <= len(data) - offset - _HEADER_SIZE:
        return False
    return bool(_find_triangles(np.frombuffer(data, _RECORD, face_count, offset + _HEADER_SIZE)).mean() >= 0.9)


def _find_triangles(records: np.ndarray) -> np.ndarray:
    """Return a mask of the records that have a unit or zero normal and distinct, finite corners."""
    normals, corners = records["normal"].astype(np.float64), records["corners"]
    has_normal = (np.abs(np.linalg.norm(normals, axis=1) - 1) < 0.01) | ~normals.any(axis=1)
    has_distinct_corners = (corners != np.roll(corners, 1, axis=1)).any(axis=2).all(axis=1)
    return has_normal & has_distinct_corners & np.isfinite(corners).all(axis=(1, 2))
