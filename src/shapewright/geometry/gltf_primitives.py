"""The triangles of one glTF mesh primitive: topology, Draco decompression, morph targets and skinning."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.gltf_document import COMPONENT_COUNTS, Document, JsonObject, get_extension

TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN = 4, 5, 6
DRACO_EXTENSION = "KHR_draco_mesh_compression"


def count_faces(document: Document, primitive: JsonObject) -> int:
    """Return the number of triangles that `primitive` declares, without reading a buffer. Points and lines have 0."""
    mode = primitive.get("mode", TRIANGLES)
    if mode not in (TRIANGLES, TRIANGLE_STRIP, TRIANGLE_FAN) or "POSITION" not in primitive["attributes"]:
        return 0
    index_count = document.get_count(primitive.get("indices", primitive["attributes"]["POSITION"]))
    return index_count // 3 if mode == TRIANGLES else max(index_count - 2, 0)


class Primitive:
    """A decoded primitive with at least one declared triangle. `faces` indexes the rows of `compute_positions`."""

    def __init__(self, document: Document, primitive: JsonObject) -> None:
        self._document = document
        self._attributes = primitive["attributes"]
        self._targets = primitive.get("targets", [])
        self._draco_attributes: dict[str, np.ndarray] = {}
        if compression := get_extension(primitive, DRACO_EXTENSION):
            self.faces, self._draco_attributes = _decode_draco(document, compression)
        else:
            self.faces = _triangulate_indices(_read_indices(document, primitive), primitive.get("mode", TRIANGLES))
        positions = self._draco_attributes.get("POSITION")
        self._vertex_count = document.get_count(self._attributes["POSITION"]) if positions is None else len(positions)
        if self.faces.size and not 0 <= self.faces.min() <= self.faces.max() < self._vertex_count:
            raise MeshError(f"a face has a vertex index that is out of range for {self._vertex_count:,} vertices")
        # Many primitives may share one large accessor. Each then converts only the rows that it references.
        self._rows: slice | np.ndarray = slice(None)
        if self._vertex_count > self.faces.size:
            self._rows, inverse = np.unique(self.faces, return_inverse=True)
            self.faces = inverse.reshape(-1, 3)

    @property
    def has_joints(self) -> bool:
        return "JOINTS_0" in self._attributes

    def compute_positions(self, morph_weights: Sequence[float]) -> np.ndarray:
        """Return the positions (n, 3) with the weighted displacements of the morph targets added."""
        positions = self._read_attribute("POSITION", "VEC3")
        for weight, target in zip(morph_weights, self._targets, strict=False):
            if weight and "POSITION" in target:
                positions += weight * self._read_rows(target["POSITION"], "VEC3")
        return positions

    def apply_skin(self, positions: np.ndarray, joint_matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return world positions and faces by linear blend skinning with `joint_matrices` (joints, 4, 4)."""
        set_indices = list(itertools.takewhile(lambda index: f"JOINTS_{index}" in self._attributes, itertools.count()))
        joints = np.hstack([self._read_attribute(f"JOINTS_{index}", "VEC4") for index in set_indices]).astype(np.int64)
        weights = np.hstack([self._read_attribute(f"WEIGHTS_{index}", "VEC4") for index in set_indices])
        weights[~weights.any(axis=1), 0] = 1  # as viewers do, bind an unweighted vertex to its first joint
        weights /= weights.sum(axis=1, keepdims=True)
        joints[weights == 0] = 0
        if ((joints < 0) | (joints >= len(joint_matrices))).any():
            raise MeshError(f"a vertex has a joint index that is out of range for {len(joint_matrices)} joints")
        skinned_positions = np.zeros_like(positions)
        for joint, weight in zip(joints.T, weights.T, strict=True):
            if weight.any():
                rotated = np.einsum("nij,nj->ni", joint_matrices[joint, :3, :3], positions)
                skinned_positions += weight[:, None] * (rotated + joint_matrices[joint, :3, 3])
        handedness = (weights * np.sign(np.linalg.det(joint_matrices))[joints]).sum(axis=1)
        return skinned_positions, np.where(handedness[self.faces[:, :1]] < 0, self.faces[:, ::-1], self.faces)

    def _read_attribute(self, name: str, element_type: str) -> np.ndarray:
        return self._read_rows(self._attributes[name], element_type, self._draco_attributes.get(name))

    def _read_rows(self, accessor_index: int, element_type: str, values: np.ndarray | None = None) -> np.ndarray:
        """Return the referenced rows of an accessor as float64. `values` is its data if Draco has decoded that."""
        if values is None:
            values = self._document.read_accessor(accessor_index, element_type)
        expected_shape = (self._vertex_count, COMPONENT_COUNTS[element_type])
        if values.shape != expected_shape:
            raise MeshError(f"accessor {accessor_index} must have shape {expected_shape}, got {values.shape}")
        return self._document.dequantize_values(accessor_index, values[self._rows])


def _read_indices(document: Document, primitive: JsonObject) -> np.ndarray:
    if "indices" not in primitive:
        return np.arange(document.get_count(primitive["attributes"]["POSITION"]), dtype=np.int64)
    return document.read_accessor(primitive["indices"], "SCALAR")[:, 0].astype(np.int64)


def _triangulate_indices(indices: np.ndarray, mode: int) -> np.ndarray:
    if mode == TRIANGLES:
        return indices[: len(indices) // 3 * 3].reshape(-1, 3)
    faces = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    if mode == TRIANGLE_FAN:
        faces[:, 0] = indices[0]
    else:
        faces[1::2] = faces[1::2, ::-1]
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]  # repeated indices only join strips


def _decode_draco(document: Document, compression: JsonObject) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the faces, and the attributes by their glTF names."""
    import DracoPy

    data = bytes(document.read_view(compression["bufferView"]))
    try:
        mesh: Any = DracoPy.decode(data)
    except (DracoPy.FileTypeException, ValueError, TypeError) as error:
        raise MeshError(f"its Draco data is corrupt ({error})") from error
    values_by_id = {attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes}
    attributes = {
        name: values_by_id[unique_id]
        for name, unique_id in compression["attributes"].items()
        if name.startswith(("POSITION", "JOINTS_", "WEIGHTS_"))
    }
    return np.asarray(mesh.faces, dtype=np.int64).reshape(-1, 3), attributes
