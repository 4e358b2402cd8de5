"""Read the arrays and triangulate the primitives of a COLLADA document."""

from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_face_count
from shapewright.geometry.mesh_parsers import triangulate_polygons, triangulate_strips
from shapewright.geometry.scene_graph import Geometry

_SURFACE_PRIMITIVES = ("triangles", "polylist", "polygons", "tristrips", "trifans")


class Document:
    """An XML tree without namespaces. Exporters reuse an id for different tags, so elements are indexed by both."""

    def __init__(self, data: bytes) -> None:
        self.root = ElementTree.fromstring(data.lstrip())
        self._elements: dict[tuple[str, str | None], list[Element]] = {}
        for element in self.root.iter():
            element.tag = element.tag.rpartition("}")[2]
            if "id" in element.attrib:
                self._elements.setdefault((element.tag, element.get("id")), []).append(element)
        if self.root.tag != "COLLADA":
            raise MeshError(f"its root element must be <COLLADA>, got <{self.root.tag}>")

    def resolve_url(self, url: str, *tags: str, scope: Element | None = None) -> Element:
        """Return the element with one of `tags` that `url` identifies. A duplicate id must be unique in `scope`."""
        if url.find("#") > 0:
            raise MeshError(f'it references "{url}" in another file; export it as a single file')
        identifier = url.removeprefix("#")
        for tag in tags:
            matches = self._elements.get((tag, identifier)) or self._elements.get((tag, unquote(identifier)), [])
            if len(matches) > 1 and scope is not None:
                matches = [element for element in scope.iter(tag) if element.get("id") == matches[0].get("id")]
            if len(matches) > 1:
                raise MeshError(f'it has {len(matches)} <{tag}> elements with id "{identifier}"')
            if matches:
                return matches[0]
        raise MeshError(f'it references the <{tags[0]}> "{url}", which it does not define')

    def get_source(self, parent: Element, semantic: str, scope: Element) -> Element:
        return self.resolve_url(get_input(parent, semantic).attrib["source"], "source", scope=scope)


def get_child(parent: Element, path: str) -> Element:
    if (child := parent.find(path)) is None:
        raise MeshError(f"a <{parent.tag}> element has no <{path}>")
    return child


def get_input(parent: Element, semantic: str) -> Element:
    return get_child(parent, f"input[@semantic='{semantic}']")


def parse_floats(text: str | None) -> np.ndarray:
    """Some exporters write the decimal comma of their locale."""
    return np.array((text or "").replace(",", ".").split(), dtype=np.float64)


def parse_integers(text: str | None) -> np.ndarray:
    return np.array((text or "").split(), dtype=np.int64)


def parse_indices(text: str | None, parent: Element, semantic: str) -> np.ndarray:
    """Return the indices of the input `semantic` from `text`, which interleaves those of all inputs of `parent`."""
    stride = 1 + max(int(element.get("offset", 0)) for element in parent.findall("input"))
    indices = parse_integers(text)
    if len(indices) % stride:
        raise MeshError(f"a <{parent.tag}> element has {len(indices)} indices, which is not a multiple of {stride}")
    return indices[int(get_input(parent, semantic).get("offset", 0)) :: stride]


def read_source(source: Element, width: int) -> np.ndarray:
    """Return `width` values for each record. An accessor skips the columns whose <param> has no name."""
    values = parse_floats(get_child(source, "float_array").text)
    accessor = get_child(source, "technique_common/accessor")
    count, stride = int(accessor.attrib["count"]), int(accessor.get("stride", 1))
    columns = [index for index, param in enumerate(accessor.findall("param")) if param.get("name")]
    columns = columns[:width] if len(columns) >= width else list(range(width))
    offset = int(accessor.get("offset", 0))
    if stride < width or offset < 0 or (count and offset + (count - 1) * stride + columns[-1] >= len(values)):
        raise MeshError(
            f'source "{source.get("id")}" has {len(values)} numbers, but declares count={count} and stride={stride} '
            f"for records of {width}"
        )
    return values[offset + stride * np.arange(count)[:, None] + columns]


def read_geometry(document: Document, geometry: Element) -> Geometry:
    """Return the vertices and triangles of a <geometry>. Lines and splines have no triangles."""
    for tag in ("brep", "convex_mesh"):
        if geometry.find(tag) is not None:
            raise MeshError(f'geometry "{geometry.get("id")}" is a <{tag}>, which is unsupported; export it as a mesh')
    vertices, faces = np.empty((0, 3)), [np.empty((0, 3), dtype=np.int64)]
    if primitives := [element for element in geometry.findall("mesh/*") if element.tag in _SURFACE_PRIMITIVES]:
        check_face_count(sum(int(primitive.get("count", 0)) for primitive in primitives))
        vertices = read_source(document.get_source(get_child(geometry, "mesh/vertices"), "POSITION", geometry), 3)
        faces += [_triangulate_primitive(primitive, vertices) for primitive in primitives]
    return vertices, np.concatenate(faces)


def _triangulate_primitive(primitive: Element, vertices: np.ndarray) -> np.ndarray:
    index_lists = [parse_indices(element.text, primitive, "VERTEX") for element in primitive.findall("p")]
    corners = np.concatenate([np.empty(0, dtype=np.int64), *index_lists])
    sizes = np.array([len(indices) for indices in index_lists], dtype=np.int64)
    if primitive.tag == "tristrips":
        return triangulate_strips(corners, sizes)
    if primitive.tag == "trifans":
        centers = np.repeat(np.cumsum(sizes) - sizes, sizes)
        ends = np.flatnonzero(np.arange(len(corners)) - centers >= 2)
        return corners[np.column_stack([centers[ends], ends - 1, ends])]
    if primitive.tag == "polygons":
        with_holes = [_triangulate_with_holes(element, primitive, vertices) for element in primitive.findall("ph")]
        return np.concatenate([triangulate_polygons(vertices, corners, sizes), *with_holes])
    sizes = parse_integers(primitive.findtext("vcount"))
    declared_count = 3 * int(primitive.get("count", 0)) if primitive.tag == "triangles" else int(sizes.sum())
    if primitive.tag == "triangles" and len(corners) >= declared_count and not len(corners) % 3:
        return corners.reshape(-1, 3)
    if len(corners) != declared_count:
        raise MeshError(f"a <{primitive.tag}> element declares {declared_count} corners, but has {len(corners)}")
    return triangulate_polygons(vertices, corners, sizes)


def _triangulate_with_holes(polygon: Element, primitive: Element, vertices: np.ndarray) -> np.ndarray:
    from manifold3d import triangulate

    loops = [parse_indices(element.text, primitive, "VERTEX") for element in polygon]
    points = [vertices[loop] - vertices[loops[0][0]] for loop in loops]
    normals = [np.cross(loop_points, np.roll(loop_points, -1, axis=0)).sum(axis=0) for loop_points in points]
    # The outline must be counterclockwise in the projection, and the holes clockwise.
    for index in range(1, len(loops)):
        if normals[index] @ normals[0] > 0:
            loops[index] = loops[index][::-1]
    axis = int(np.abs(normals[0]).argmax())
    plane_axes = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normals[0][axis] > 0 else -1]
    return np.concatenate(loops)[triangulate([np.ascontiguousarray(vertices[loop][:, plane_axes]) for loop in loops])]
