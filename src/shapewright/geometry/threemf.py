"""Parse the build of a 3MF package: the core specification and the production extension.

trimesh loses instances of nested components and ignores `p:path` on items. lib3mf has no wheel for Linux on arm64.
"""

import io
import posixpath
import zipfile
from array import array
from dataclasses import dataclass, field
from typing import IO, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np
from trimesh.units import unit_conversion

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_byte_count, check_face_count
from shapewright.geometry.scene_graph import Instance, SceneNode
from shapewright.geometry.slicer_volumes import SLICER_CONFIG_NAMES, Role, SlicerConfig, combine_volumes

_UNITS = {
    "micron": "microns",
    "millimeter": "millimeters",
    "centimeter": "centimeters",
    "inch": "inches",
    "foot": "feet",
    "meter": "meters",
}
_SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"
_PRODUCTION = f"{_SCHEMAS}/production/2015/06"
_SLICE = f"{_SCHEMAS}/slice/2015/07"
# Materials, triangle sets and slices do not change a full-resolution mesh.
_SUPPORTED_EXTENSIONS = {
    _PRODUCTION,
    _SLICE,
    f"{_SCHEMAS}/core/2015/02",
    f"{_SCHEMAS}/material/2015/02",
    f"{_SCHEMAS}/trianglesets/2021/07",
}
# Elements of other extensions that define geometry, even if the file does not list the extension as required.
_UNSUPPORTED_ELEMENTS = {"beamlattice", "booleanshape", "displacementmesh", "levelset"}


class _Reference(NamedTuple):
    """A build item or a component."""

    part_name: str
    object_id: int
    transform: np.ndarray


@dataclass
class _Object:
    type: str = "model"
    coordinates: array = field(default_factory=lambda: array("d"))
    indices: array = field(default_factory=lambda: array("q"))
    components: list[_Reference] = field(default_factory=list)
    unsupported_feature: str = ""


def parse_3mf(data: bytes) -> tuple[list[Instance], str]:
    """Return the instances that the build places, and their unit."""
    package = _Package(zipfile.ZipFile(io.BytesIO(data)))
    root = package.read_model(package.root_name)
    if not root.items:
        raise MeshError("it has no faces: its build has no items")
    items = [item for item in root.items if package.get_object(item).type != "other"]
    if not items:
        raise MeshError('it has no faces: every item of its build is an object with type="other"')
    return SceneNode(
        children=[package.build_child(item, root) for item in items]
    ).instances, root.units or "millimeters"


def _normalize_part_name(name: str) -> str:
    """Part names are case-insensitive and may be percent-encoded."""
    return posixpath.normpath("/" + unquote(name).replace("\\", "/").lstrip("/")).lower()


class _Model:
    """The objects and build items of one model part. The XML is streamed, because a tree takes far more memory.

    Prefixes are resolved here and not by expat, because some official samples use an undeclared one for materials.
    """

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name = name
        self.units: str | None = None
        self.objects: dict[int, _Object] = {}
        self.items: list[_Reference] = []
        self._namespaces: dict[str, str] = {}  # by prefix
        self._core_prefix = self._vertex_tag = self._triangle_tag = ""
        self._object = _Object()
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._handle_element
        while chunk := file.read(1 << 20):
            parser.Parse(chunk)
            check_face_count(len(self._object.indices) // 3)
        parser.Parse(b"", True)

    def _handle_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == self._triangle_tag:
            self._object.indices.fromlist([int(attributes["v1"]), int(attributes["v2"]), int(attributes["v3"])])
        elif tag == self._vertex_tag:
            self._object.coordinates.fromlist([float(attributes["x"]), float(attributes["y"]), float(attributes["z"])])
        else:
            self._handle_structure(tag, attributes)

    def _handle_structure(self, tag: str, attributes: dict[str, str]) -> None:
        self._namespaces |= {key[6:]: value for key, value in attributes.items() if key.partition(":")[0] == "xmlns"}
        prefix, _, name = tag.rpartition(":")
        if not self._vertex_tag:
            self._start_model(prefix, attributes)
        elif name in _UNSUPPORTED_ELEMENTS:
            self._object.unsupported_feature = f"<{name}> of the extension {self._namespaces.get(prefix, prefix)}"
        elif prefix == self._core_prefix and name == "object":
            self._start_object(attributes)
        elif prefix == self._core_prefix and name in ("component", "item"):
            references = self.items if name == "item" else self._object.components
            references.append(self._parse_reference(attributes))

    def _get_attribute(self, attributes: dict[str, str], namespace: str, name: str) -> str | None:
        keys = (f"{prefix}:{name}" for prefix, value in self._namespaces.items() if value == namespace)
        return next((attributes[key] for key in keys if key in attributes), None)

    def _start_model(self, core_prefix: str, attributes: dict[str, str]) -> None:
        self._core_prefix = core_prefix
        self._vertex_tag, self._triangle_tag = (f"{core_prefix}:{name}".lstrip(":") for name in ("vertex", "triangle"))
        for prefix in attributes.get("requiredextensions", "").split():
            if (extension := self._namespaces.get(prefix, prefix)) not in _SUPPORTED_EXTENSIONS:
                raise MeshError(f"it requires the unsupported 3MF extension {extension}; export it as a plain mesh")
        if (unit := attributes.get("unit")) is not None:
            if unit not in _UNITS:
                raise MeshError(f'its unit must be one of {", ".join(_UNITS)}, got "{unit}"')
            self.units = _UNITS[unit]

    def _start_object(self, attributes: dict[str, str]) -> None:
        if (object_id := int(attributes["id"])) in self.objects:
            raise MeshError(f"{self.name} has two objects with id {object_id}")
        self._object = self.objects[object_id] = _Object(attributes.get("type", "model"))
        if self._get_attribute(attributes, _SLICE, "meshresolution") == "lowres":
            self._object.unsupported_feature = f"slices of the extension {_SLICE} instead of a full-resolution mesh"

    def _parse_reference(self, attributes: dict[str, str]) -> _Reference:
        transform = np.eye(4)
        if values := attributes.get("transform", "").split():
            if len(values) != 12:
                raise MeshError(f"a transform must have 12 numbers, got {len(values)}")
            transform[:3] = np.array(values, dtype=float).reshape(4, 3).T
        part_name = _normalize_part_name(self._get_attribute(attributes, _PRODUCTION, "path") or self.name)
        return _Reference(part_name, int(attributes["objectid"]), transform)


class _Package:
    """Resolves references between the parts of a package. Each part and each object is built once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {_normalize_part_name(member.filename): member for member in archive.infolist()}
        check_byte_count(sum(member.file_size for member in archive.infolist()))
        self._models: dict[str, _Model] = {}
        self._nodes: dict[tuple[str, int], SceneNode | None] = {}  # None while the object is being built
        self.root_name = self._find_root_name()
        self._slicer_config = SlicerConfig(
            [self._read_xml(name) for name in SLICER_CONFIG_NAMES if name in self._members]
        )

    def read_model(self, name: str) -> _Model:
        if name not in self._models:
            if name not in self._members:
                raise MeshError(f"its model part {name} is missing")
            with self._archive.open(self._members[name]) as file:
                self._models[name] = _Model(name, file)
        return self._models[name]

    def get_object(self, reference: _Reference) -> _Object:
        objects = self.read_model(reference.part_name).objects
        if reference.object_id not in objects:
            raise MeshError(f"it references object {reference.object_id}, which {reference.part_name} does not define")
        return objects[reference.object_id]

    def build_child(self, reference: _Reference, parent: _Model) -> tuple[SceneNode, np.ndarray]:
        """Return the referenced object, and its transform into the coordinates and the unit of `parent`."""
        key, model = (reference.part_name, reference.object_id), self.read_model(reference.part_name)
        if key not in self._nodes:
            self._nodes[key] = None
            self._nodes[key] = self._build_node(reference, model)
        if (node := self._nodes[key]) is None:
            raise MeshError(f"object {reference.object_id} is a component of itself")
        root_units = self.read_model(self.root_name).units or "millimeters"
        scale = unit_conversion(model.units or root_units, parent.units or root_units)
        return node, reference.transform * [scale, scale, scale, 1]

    def _build_node(self, reference: _Reference, model: _Model) -> SceneNode:
        resource = self.get_object(reference)
        if resource.unsupported_feature:
            raise MeshError(
                f"object {reference.object_id} uses {resource.unsupported_feature}, which is unsupported; "
                "export it as a plain mesh"
            )
        config = self._slicer_config if model.name == self.root_name else SlicerConfig([])
        vertices, faces = np.asarray(resource.coordinates).reshape(-1, 3), np.asarray(resource.indices).reshape(-1, 3)
        volumes = [
            (role, SceneNode([(vertices, volume_faces)]), np.eye(4))
            for role, volume_faces in config.split_faces(reference.object_id, faces)
        ]
        for index, component in enumerate(resource.components):
            role = config.get_component_role(reference.object_id, index, component.object_id)
            role = role or (Role.IGNORED if self.get_object(component).type == "other" else Role.POSITIVE)
            if role is not Role.IGNORED:
                volumes.append((role, *self.build_child(component, model)))
        return combine_volumes(volumes)

    def _find_root_name(self) -> str:
        for relationship in self._read_xml("/_rels/.rels") if "/_rels/.rels" in self._members else ():
            if relationship.get("Type", "").endswith("/3dmodel"):
                return _normalize_part_name(relationship.attrib["Target"])
        return "/3d/3dmodel.model"

    def _read_xml(self, name: str) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(self._archive.read(self._members[name]))
        except ElementTree.ParseError as error:
            raise MeshError(f"its part {self._members[name].filename} is not valid XML ({error})") from error
