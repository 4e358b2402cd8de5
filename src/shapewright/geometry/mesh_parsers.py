"""Parse and triangulate OBJ, OFF and PLY files.

trimesh's parsers are not used for these formats because they:

- triangulate concave polygons as fans, which covers their concavities;
- resolve negative OBJ indices from the end of the file, and spend most of their time on normals and materials;
- accept truncated OFF and ASCII PLY files;
- reject binary PLY files with mixed face sizes, which Blender writes.
"""

import re
from typing import NamedTuple

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_face_count

_MAX_EAR_CLIPPING_CORNERS = 2048  # ear clipping takes quadratic time, so larger polygons are always fans

_OBJ_VERTEX = re.compile(r"\n[ \t]*v[ \t]([^\n]*)")
_OBJ_FACE = re.compile(r"\n[ \t]*f[ \t]([^\n#]*)")
_OBJ_KEYWORD = re.compile(r"\n[ \t]*([vf])[ \t]")
_OBJ_TEXTURE_AND_NORMAL = re.compile(r"/\S*")

_OFF_KEYWORD = re.compile(r"\A\s*(ST)?C?N?OFF")  # ModelNet omits the separator after it: "OFF490 518 0"

_PLY_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_PLY_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_PLY_HEADER_END = re.compile(rb"end_header[ \t]*\r?\n")


def check_indices(indices: np.ndarray, vertex_count: int) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= vertex_count):
        raise MeshError(f"a face references a vertex that does not exist (there are {vertex_count})")


def triangulate_polygons(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (n, 3) triangles for the polygons whose vertex indices are concatenated in `corners`."""
    check_face_count(int(np.maximum(sizes - 2, 0).sum()))
    check_indices(corners, len(vertices))
    if (sizes == 3).all():
        return corners.reshape(-1, 3).astype(np.int64)
    offsets = np.cumsum(sizes) - sizes
    triangles = [np.empty((0, 3), dtype=np.int64)]
    for size in np.unique(sizes[sizes >= 3]).tolist():
        polygons = corners[offsets[sizes == size, None] + np.arange(size)]
        fans = polygons[:, [(0, corner, corner + 1) for corner in range(1, size - 1)]]
        if 3 < size <= _MAX_EAR_CLIPPING_CORNERS:
            diagonals = vertices[polygons[:, 1:]] - vertices[polygons[:, :1]]
            triangle_normals = np.cross(diagonals[:, :-1], diagonals[:, 1:])
            polygon_normals = triangle_normals.sum(axis=1)
            # A fan covers its polygon exactly unless one of its triangles is flipped.
            signed_areas = np.einsum("pti,pi->pt", triangle_normals, polygon_normals)
            is_flipped = signed_areas.min(axis=1) < -1e-6 * signed_areas.sum(axis=1)
            if size == 4:
                fans[is_flipped] = polygons[is_flipped][:, [(1, 2, 3), (1, 3, 0)]]
            else:
                for index in np.flatnonzero(is_flipped):
                    fans[index] = polygons[index][_clip_ears(vertices[polygons[index]], polygon_normals[index])]
        triangles.append(fans.reshape(-1, 3))
    return np.concatenate(triangles)


def triangulate_strips(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (n, 3) triangles for the strips concatenated in `corners`, without the degenerate ones that join them."""
    check_face_count(int(np.maximum(sizes - 2, 0).sum()))
    positions = np.arange(len(corners)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    ends = np.flatnonzero(positions >= 2)
    parities = positions[ends] % 2
    triangles = corners[np.column_stack([ends - 2 + parities, ends - 1 - parities, ends])]
    return triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]


def _clip_ears(points: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangulate by removing convex corners whose triangle contains no other corner (Meisters 1975)."""
    axis = int(np.abs(normal).argmax())
    planar = points[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * points[:, (axis + 2) % 3]  # counterclockwise
    ring, triangles, position, failure_count = list(range(len(points))), [], 0, 0
    while len(ring) > 3 and failure_count < len(ring):
        ear = ring[position - 1], ring[position], ring[(position + 1) % len(ring)]
        if _is_ear(planar[ear[0]], planar[ear[1]], planar[ear[2]], planar[ring]):
            triangles.append(ear)
            ring.pop(position)
            failure_count = 0
        else:
            failure_count += 1
        position = (position + 1) % len(ring)
    # More than three corners remain only if the polygon is self-intersecting.
    return np.array(triangles + [(ring[0], ring[k], ring[k + 1]) for k in range(1, len(ring) - 1)])


def _is_ear(a: complex, b: complex, c: complex, corners: np.ndarray) -> bool:
    signed_area = ((b - a).conjugate() * (c - b)).imag
    if signed_area <= 0:
        return signed_area == 0
    is_inside = (corners != a) & (corners != b) & (corners != c)
    for start, end in ((a, b), (b, c), (c, a)):
        is_inside &= ((end - start).conjugate() * (corners - start)).imag >= 0
    return not is_inside.any()


def parse_obj(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and triangles from the `v` and `f` lines. A malformed number raises ValueError."""
    text = "\n" + text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", " ")
    vertex_lines, face_lines = _OBJ_VERTEX.findall(text), _OBJ_FACE.findall(text)
    if not vertex_lines or not face_lines:
        raise MeshError("it has no vertices" if face_lines else "it has no faces")
    vertices = np.loadtxt(vertex_lines, usecols=(0, 1, 2), ndmin=2)
    if len(vertices) != len(vertex_lines):
        raise MeshError("one of its vertices has no coordinates")

    # Indices are 1-based, so 0 can terminate each face.
    indices = np.loadtxt([_OBJ_TEXTURE_AND_NORMAL.sub("", " 0 ".join([*face_lines, ""]))], dtype=np.int64, ndmin=1)
    sizes = np.diff(np.flatnonzero(indices == 0), prepend=-1) - 1
    if len(sizes) != len(face_lines):
        raise MeshError("a face references vertex 0, but OBJ indices start at 1")
    corners = indices[indices != 0]
    if (corners < 0).any():
        is_vertex = np.array(_OBJ_KEYWORD.findall(text)) == "v"
        preceding_vertex_counts = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
        corners = np.where(corners < 0, corners + preceding_vertex_counts + 1, corners)
    triangles = triangulate_polygons(vertices, corners - 1, sizes)
    _check_obj_ending(text, len(vertices), corners)
    return vertices, triangles


def _check_obj_ending(text: str, vertex_count: int, corners: np.ndarray) -> None:
    """Detect truncation from the last line, because OBJ declares no element counts."""
    if not text.rstrip(" \t").endswith("\n") and (unreferenced_count := vertex_count - len(np.unique(corners))) >= 3:
        raise MeshError(
            f"it seems truncated: its last line is unterminated, and {unreferenced_count} vertices have no face"
        )
    keyword, *tokens = text[text.rindex("\n") :].partition("#")[0].split() or [""]
    slash_counts = [token.count("/") for token in tokens]
    if keyword == "f" and (
        len(tokens) < 3 or tokens[-1].endswith("/") or slash_counts[-1] < min(slash_counts[:-1]) == max(slash_counts)
    ):
        raise MeshError("it is truncated within its last face")


def parse_off(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and triangles, ignoring colors and normals. A malformed number raises ValueError."""
    text = _OFF_KEYWORD.sub("", re.sub(r"#[^\r\n]*", "", text.removeprefix("\ufeff")))
    count_line, *lines = filter(str.strip, text.splitlines())
    vertex_count, face_count = map(int, count_line.split()[:2])
    if min(vertex_count, face_count) <= 0:
        raise MeshError("it has no faces")
    check_face_count(face_count)
    faces = [line.split() for line in lines[vertex_count : vertex_count + face_count]]
    sizes = np.array([tokens[0] for tokens in faces], dtype=np.int64)
    corners = np.array([token for tokens in faces for token in tokens[1 : int(tokens[0]) + 1]], dtype=np.int64)
    if len(faces) < face_count or len(corners) != sizes.sum():
        raise MeshError(f"it is truncated or corrupt: its header declares {face_count} faces")
    vertices = np.loadtxt(lines[:vertex_count], usecols=(0, 1, 2), ndmin=2)
    return vertices, triangulate_polygons(vertices, corners, sizes)


class _PlyProperty(NamedTuple):
    name: str
    item_dtype: np.dtype
    length_dtype: np.dtype | None  # None for a scalar property


def read_ply_elements(data: bytes) -> dict[str, list[np.ndarray]]:
    """Return each element's blocks of records. An ASCII body is converted to float64 and parsed like a binary one."""
    header_end = _PLY_HEADER_END.search(data)
    if not header_end:
        raise MeshError("it has no PLY header")
    header, body = data[: header_end.start()].decode("latin-1"), data[header_end.end() :]
    byte_order = _PLY_BYTE_ORDERS[re.findall(r"(?m)^format\s+(\w+)", header)[0]]
    check_face_count(sum(map(int, re.findall(r"(?m)^element\s+face\s+(\d+)", header))))
    if not byte_order:
        body = np.array(body.split(), dtype=float).tobytes()
    elements, offset = {}, 0
    for section in re.split(r"(?m)^element\s+", header)[1:]:
        (name, count), *lines = (line.split() for line in section.splitlines())
        properties = [_parse_ply_property(tokens, byte_order) for tokens in lines if tokens[:1] == ["property"]]
        try:
            elements[name], offset = _read_element(body, offset, int(count), properties) if properties else ([], offset)
        except ValueError as error:
            raise MeshError(f'it is truncated or corrupt within the {count} records of element "{name}"') from error
    return elements


def parse_ply(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and the triangles of the elements "face" and "tristrips"."""
    elements = read_ply_elements(data)
    if not elements.get("face") and not elements.get("tristrips"):
        raise MeshError("it has no faces")
    vertices = np.column_stack([np.concatenate([block[axis] for block in elements["vertex"]]) for axis in "xyz"])
    vertices, triangles = vertices.astype(np.float64), []
    if elements.get("face"):
        triangles.append(triangulate_polygons(vertices, *_concatenate_index_lists(elements["face"])))
    if elements.get("tristrips"):
        corners, sizes = _concatenate_index_lists(elements["tristrips"])
        corners = np.insert(corners, np.cumsum(sizes), -1)
        is_separator = (corners == -1) | (corners == 0xFFFFFFFF)  # the latter is -1 in an unsigned list
        triangles.append(
            triangulate_strips(corners[~is_separator], np.diff(np.flatnonzero(is_separator), prepend=-1) - 1)
        )
    return vertices, triangles[0] if len(triangles) == 1 else np.concatenate(triangles)


def _concatenate_index_lists(blocks: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertex indices of all records, and the number in each record."""
    key = "vertex_index" if "vertex_index" in (blocks[0].dtype.names or ()) else "vertex_indices"
    corners, sizes = (
        np.concatenate([block[name].ravel() for block in blocks]).astype(np.int64) for name in (key, f"{key} length")
    )
    return corners, sizes


def _parse_ply_property(tokens: list[str], byte_order: str) -> _PlyProperty:
    def parse_dtype(name: str) -> np.dtype:
        return np.dtype(byte_order + np.dtype(_PLY_TYPES.get(name, name)).str[1:] if byte_order else float)

    return _PlyProperty(tokens[-1], parse_dtype(tokens[-2]), parse_dtype(tokens[2]) if tokens[1] == "list" else None)


def _infer_record_dtype(body: bytes, offset: int, properties: list[_PlyProperty]) -> np.dtype:
    """Return the layout of the record at `offset`, which depends on the lengths of its lists."""
    fields: list[tuple[str, np.dtype] | tuple[str, np.dtype, tuple[int]]] = []
    for name, item_dtype, length_dtype in properties:
        if length_dtype is None:
            fields.append((name, item_dtype))
        else:
            length = int(np.frombuffer(body, length_dtype, 1, offset + np.dtype(fields).itemsize)[0])
            fields += [(f"{name} length", length_dtype), (name, item_dtype, (length,))]
    return np.dtype(fields)


def _read_element(body: bytes, offset: int, count: int, properties: list[_PlyProperty]) -> tuple[list[np.ndarray], int]:
    """Return blocks of consecutive records with the same layout, and the offset of the next element."""
    blocks, lookahead = [], count
    length_fields = [f"{name} length" for name, _, length_dtype in properties if length_dtype]
    while count:
        dtype = _infer_record_dtype(body, offset, properties)
        block = np.frombuffer(
            body, dtype, min(count, lookahead, max((len(body) - offset) // dtype.itemsize, 1)), offset
        )
        for name in length_fields:
            block = block[: (block[name] != block[name][0]).argmax() or len(block)]
        blocks.append(block)
        offset, count, lookahead = offset + block.nbytes, count - len(block), 2 * len(block) + 64
    return blocks, offset
