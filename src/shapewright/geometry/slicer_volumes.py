"""Apply the roles that PrusaSlicer, Bambu Studio and OrcaSlicer give to the volumes of a 3MF object."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.scene_graph import Geometry, SceneNode, concatenate_instances

if TYPE_CHECKING:
    from manifold3d import Manifold

SLICER_CONFIG_NAMES = ("/metadata/slic3r_pe_model.config", "/metadata/model_settings.config")


class Role(Enum):
    POSITIVE = auto()
    NEGATIVE = auto()
    IGNORED = auto()  # only changes print settings


_ROLES = {
    "ModelPart": Role.POSITIVE,
    "NegativeVolume": Role.NEGATIVE,
    "ParameterModifier": Role.IGNORED,
    "SupportBlocker": Role.IGNORED,
    "SupportEnforcer": Role.IGNORED,
    "normal_part": Role.POSITIVE,
    "negative_part": Role.NEGATIVE,
    "modifier_part": Role.IGNORED,
    "support_blocker": Role.IGNORED,
    "support_enforcer": Role.IGNORED,
}


class SlicerConfig:
    """PrusaSlicer's volumes are ranges of an object's triangles. Bambu Studio's and OrcaSlicer's are its components."""

    def __init__(self, configs: Sequence[Element]) -> None:
        self._volumes: dict[int, list[Element]] = {}
        self._parts: dict[int, list[Element]] = {}
        for config in configs:
            for element in config.findall("object"):
                self._volumes.setdefault(int(element.attrib["id"]), []).extend(element.findall("volume"))
                self._parts.setdefault(int(element.attrib["id"]), []).extend(element.findall("part"))

    def split_faces(self, object_id: int, faces: np.ndarray) -> list[tuple[Role, np.ndarray]]:
        volumes = []
        for volume in self._volumes.get(object_id, []) if len(faces) else []:
            first, last = int(volume.attrib["firstid"]), int(volume.attrib["lastid"])
            if not 0 <= first <= last < len(faces):
                raise MeshError(
                    f"its slicer configuration has a volume with triangles {first} to {last}, "
                    f"but object {object_id} has {len(faces)}"
                )
            volumes.append((_parse_role(volume), faces[first : last + 1]))
        return volumes or [(Role.POSITIVE, faces)]

    def get_component_role(self, object_id: int, index: int, component_id: int) -> Role | None:
        """Components that share a mesh have the same id, so the part at the same `index` takes precedence."""
        parts = self._parts.get(object_id, [])
        matches = (part for part in parts[index : index + 1] + parts if int(part.attrib["id"]) == component_id)
        return next(map(_parse_role, matches), None)


def _parse_role(volume: Element) -> Role:
    metadata = {entry.get("key"): entry.get("value") for entry in volume.findall("metadata")}
    name = volume.get("subtype") or metadata.get("volume_type") or metadata.get("part_type")
    if not name:
        return Role.IGNORED if metadata.get("modifier") == "1" else Role.POSITIVE
    if name not in _ROLES:
        raise MeshError(f'its slicer configuration has the unknown volume type "{name}"; export it as STL')
    return _ROLES[name]


def combine_volumes(volumes: Sequence[tuple[Role, SceneNode, np.ndarray]]) -> SceneNode:
    """Return the positive volumes minus the negative ones. Each volume is a role, a node and its transform."""
    positive, negative = (
        SceneNode(children=[(node, transform) for role, node, transform in volumes if role is selected_role])
        for selected_role in (Role.POSITIVE, Role.NEGATIVE)
    )
    if not negative.face_count:
        return positive
    negatives = [concatenate_instances([instance]) for instance in negative.instances]
    return SceneNode([_subtract(concatenate_instances([instance]), negatives) for instance in positive.instances])


def _subtract(geometry: Geometry, negatives: Sequence[Geometry]) -> Geometry:
    lower, upper = geometry[0].min(axis=0), geometry[0].max(axis=0)
    overlapping = [
        (vertices, faces)
        for vertices, faces in negatives
        if (vertices.min(axis=0) < upper).all() and (vertices.max(axis=0) > lower).all()
    ]
    if not overlapping:
        return geometry
    solid = _build_solid(*geometry)
    for negative in overlapping:
        solid -= _build_solid(*negative)
    result = solid.to_mesh64()
    return np.array(result.vert_properties), np.array(result.tri_verts, dtype=np.int64)


def _build_solid(vertices: np.ndarray, faces: np.ndarray) -> Manifold:
    from manifold3d import Manifold, ManifoldError, Mesh64, OpType

    corners = (vertices - vertices.mean(axis=0))[faces]
    if np.linalg.det(corners).sum() < 0:
        faces = faces[:, ::-1]
    try:
        solid = Manifold(Mesh64(np.ascontiguousarray(vertices), np.ascontiguousarray(faces, dtype=np.uint64)).merge())
    except ManifoldError as error:
        raise MeshError(
            "its negative volume cannot be subtracted, because that volume or its part is not a closed manifold; "
            "repair it in the slicer"
        ) from error
    shells = solid.decompose()
    # Boolean operations require that shells do not overlap. An inverted shell is a cavity, not a solid.
    return Manifold.batch_boolean(shells, OpType.Add) if all(shell.volume() > 0 for shell in shells) else solid
