"""Parse the scene of a COLLADA (DAE) file, with skins and morphs in the pose that the scene stores.

pycollada is not used because it rounds coordinates to float32, replaces NaN by 0, and does not apply joints.
"""

from functools import cached_property
from xml.etree.ElementTree import Element

import numpy as np
from trimesh.transformations import rotation_matrix, translation_matrix

from shapewright.errors import MeshError
from shapewright.geometry.collada_geometry import (
    Document,
    get_child,
    parse_floats,
    parse_indices,
    parse_integers,
    read_geometry,
    read_source,
)
from shapewright.geometry.scene_graph import Geometry, Instance, SceneNode, apply_transform

_UNITS = {1.0: "meters", 0.01: "centimeters", 0.001: "millimeters", 0.0254: "inches", 0.3048: "feet"}
_UP_AXES = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}


def parse_dae(data: bytes) -> tuple[list[Instance], str, str]:
    """Return the instances in the scene, their unit and the up axis."""
    document = Document(data)
    units, up = _parse_asset(document.root.find("asset"), "meters", "y")
    for tag in ("library_geometries", "geometry", "library_nodes", "library_visual_scenes", "visual_scene", "node"):
        if any(_parse_asset(asset, units, up) != (units, up) for asset in document.root.iterfind(f".//{tag}/asset")):
            raise MeshError(f"a <{tag}> element overrides the unit or up axis of the file, which is unsupported")
    if (reference := document.root.find("scene/instance_visual_scene")) is not None:
        return _Scene(document, document.resolve_url(reference.attrib["url"], "visual_scene")).flatten(), units, up
    if (scene := document.root.find("library_visual_scenes/visual_scene")) is not None:
        return _Scene(document, scene).flatten(), units, up
    geometries = document.root.findall("library_geometries/geometry")
    return SceneNode([read_geometry(document, geometry) for geometry in geometries]).instances, units, up


def _parse_asset(asset: Element | None, units: str, up: str) -> tuple[str, str]:
    """Return the unit and up axis that `asset` declares, with `units` and `up` as defaults."""
    if asset is None:
        return units, up
    if (unit := asset.find("unit")) is not None:
        meters = parse_floats(unit.get("meter", "1")).item()
        if not 0 < meters < np.inf:
            raise MeshError(f"its <unit> must be a positive number of meters, got {meters}")
        units = _UNITS.get(float(f"{meters:.6g}"), f"{meters} * meters")  # exporters write float32 values
    if name := asset.findtext("up_axis", "").strip().upper():
        if name not in _UP_AXES:
            raise MeshError(f'its <up_axis> must be one of {", ".join(_UP_AXES)}, got "{name}"')
        up = _UP_AXES[name]
    return units, up


def _parse_transform(node: Element) -> np.ndarray:
    transform = np.eye(4)
    for element in node:
        if element.tag == "matrix":
            transform = transform @ parse_floats(element.text).reshape(4, 4)
        elif element.tag == "translate":
            transform = transform @ translation_matrix(parse_floats(element.text).reshape(3))
        elif element.tag == "scale":
            transform = transform * [*parse_floats(element.text), 1]
        elif element.tag == "rotate":
            *axis, degrees = parse_floats(element.text).reshape(4)
            transform = transform @ rotation_matrix(np.radians(degrees), axis) if any(axis) else transform
        elif element.tag in ("lookat", "skew"):
            raise MeshError(f"it transforms a mesh by <{element.tag}>, which is unsupported; export it with matrices")
    return transform


class _Scene:
    """Builds each node and reads each geometry of a <visual_scene> once, however often it is instanced."""

    def __init__(self, document: Document, root: Element) -> None:
        self._document, self._root = document, root
        self._geometries: dict[Element, Geometry] = {}
        self._nodes: dict[Element, SceneNode | None] = {}  # None while the node is being built
        self._skins = SceneNode()  # their joints place them, so they do not inherit the transforms of their nodes

    def flatten(self) -> list[Instance]:
        return self._build_node(self._root).instances + self._skins.instances

    def _build_node(self, element: Element) -> SceneNode:
        if element in self._nodes:
            if (node := self._nodes[element]) is None:
                raise MeshError(f'node "{element.get("id")}" is an instance of itself')
            return node
        self._nodes[element] = None
        geometries, children = [], []
        for child in element:
            if child.tag in ("instance_geometry", "instance_controller"):
                target = self._document.resolve_url(child.attrib["url"], child.tag.removeprefix("instance_"))
                if (skin := target.find("skin")) is not None:
                    self._skins = SceneNode([*self._skins.geometries, self._apply_skin(skin, child)])
                else:
                    geometries.append(self._read_geometry(target))
            elif child.tag in ("node", "instance_node"):
                target = child if child.tag == "node" else self._document.resolve_url(child.attrib["url"], "node")
                if (child_node := self._build_node(target)).face_count:
                    children.append((child_node, _parse_transform(target)))
        node = self._nodes[element] = SceneNode(geometries, children)
        return node

    def _read_geometry(self, element: Element) -> Geometry:
        """Return the mesh of a <geometry> or of a morph <controller>."""
        if element not in self._geometries:
            self._geometries[element] = (
                read_geometry(self._document, element)
                if element.tag == "geometry"
                else self._apply_morph(get_child(element, "morph"))
            )
        return self._geometries[element]

    def _apply_morph(self, morph: Element) -> Geometry:
        base, faces = self._read_geometry(self._document.resolve_url(morph.attrib["source"], "geometry"))
        targets = get_child(morph, "targets")
        names = _read_names(self._document.get_source(targets, "MORPH_TARGET", morph))
        weights = read_source(self._document.get_source(targets, "MORPH_WEIGHT", morph), 1)[:, 0]
        vertices = base * (1 if morph.get("method") == "RELATIVE" else 1 - weights.sum())
        for name, weight in zip(names, weights, strict=True):
            if weight:
                target = self._document.resolve_url(name, "geometry")
                positions = self._document.get_source(get_child(target, "mesh/vertices"), "POSITION", target)
                vertices += weight * read_source(positions, 3)
        return vertices, faces

    def _apply_skin(self, skin: Element, instance: Element) -> Geometry:
        """Return the mesh in world coordinates, by linear blend skinning. Joint index -1 is the bind shape."""
        document = self._document
        if instance not in self._parents:
            raise MeshError("it instances a node that contains a skin, which is unsupported; export it as GLB")
        vertices, faces = self._read_geometry(document.resolve_url(skin.attrib["source"], "geometry", "controller"))
        if bind_shape := skin.findtext("bind_shape_matrix"):
            vertices = apply_transform(vertices, parse_floats(bind_shape).reshape(4, 4))
        joints, influences = get_child(skin, "joints"), get_child(skin, "vertex_weights")
        names = _read_names(document.get_source(joints, "JOINT", skin))
        inverse_binds = read_source(document.get_source(joints, "INV_BIND_MATRIX", skin), 16).reshape(-1, 4, 4)
        joint_indices = parse_indices(influences.findtext("v"), influences, "JOINT")
        transforms = np.tile(np.eye(4), (len(names) + 1, 1, 1))
        for index in np.unique(joint_indices[joint_indices >= 0]):
            transforms[index] = self._compute_joint_transform(names[index], instance) @ inverse_binds[index]
        weights = read_source(document.get_source(influences, "WEIGHT", skin), 1)[:, 0]
        weights = weights[parse_indices(influences.findtext("v"), influences, "WEIGHT")]
        vertex_indices = np.repeat(np.arange(len(vertices)), parse_integers(influences.findtext("vcount")))
        blended = np.zeros((len(vertices), 4, 4))
        np.add.at(blended, vertex_indices, weights[:, None, None] * transforms[joint_indices])
        blended[blended[:, 3, 3] == 0] = np.eye(4)
        return (np.einsum("vij,vj->vi", blended[:, :3, :3], vertices) + blended[:, :3, 3]) / blended[:, 3:, 3], faces

    def _compute_joint_transform(self, name: str, instance: Element) -> np.ndarray:
        """Return the world transform of a joint, preferring the skeletons that `instance` names."""
        urls = [(element.text or "").strip() for element in instance.findall("skeleton")]
        roots = [*(self._document.resolve_url(url, "node") for url in urls), self._root]
        matches = (
            node
            for attribute in ("sid", "id", "name")
            for root in roots
            for node in root.iter("node")
            if node.get(attribute) == name and node in self._parents
        )
        if (joint := next(matches, None)) is None:
            raise MeshError(f'its skin uses the joint "{name}", which is not in its scene')
        transform = np.eye(4)
        while joint is not self._root:
            transform, joint = _parse_transform(joint) @ transform, self._parents[joint]
        return transform

    @cached_property
    def _parents(self) -> dict[Element, Element]:
        return {child: parent for parent in self._root.iter() for child in parent}


def _read_names(source: Element) -> list[str]:
    return (source.findtext("Name_array") or source.findtext("IDREF_array") or "").split()
