"""Flatten transformed instances of triangle meshes into one vertex array and one face array."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shapewright.errors import MeshError
from shapewright.geometry.limits import check_face_count
from shapewright.geometry.mesh_parsers import check_indices

Geometry = tuple[np.ndarray, np.ndarray]  # vertices and faces
Instance = tuple[np.ndarray, np.ndarray, np.ndarray]  # vertices, faces and a 4 × 4 transform


class SceneNode:
    """A node of an acyclic graph in which children may be shared. Its face count is checked before any is copied."""

    def __init__(
        self, geometries: Sequence[Geometry] = (), children: Sequence[tuple[SceneNode, np.ndarray]] = ()
    ) -> None:
        self.geometries = [(vertices, faces) for vertices, faces in geometries if len(faces)]
        self.children = [(child, transform) for child, transform in children if child.face_count]
        self.face_count: int = sum(len(faces) for _, faces in geometries)
        self.face_count += sum(child.face_count for child, _ in children)
        check_face_count(self.face_count)

    @cached_property
    def instances(self) -> list[Instance]:
        """The instances below this node, in its coordinates. Those of a child with several are concatenated."""
        instances: list[Instance] = [(*geometry, np.eye(4)) for geometry in self.geometries]
        for child, transform in self.children:
            vertices, faces, child_transform = child.merged_instance
            instances.append((vertices, faces, transform @ child_transform))
        return instances

    @cached_property
    def merged_instance(self) -> Instance:
        return self.instances[0] if len(self.instances) == 1 else (*concatenate_instances(self.instances), np.eye(4))


def concatenate_instances(instances: Sequence[Instance]) -> Geometry:
    """Return float64 vertices and faces, without unreferenced vertices. A mirrored instance keeps its orientation."""
    if not instances:
        raise MeshError("it has no faces")
    check_face_count(sum(len(faces) for _, faces, _ in instances))
    vertex_blocks, face_blocks, vertex_count = [], [], 0
    for vertices, faces, transform in instances:
        is_referenced = find_referenced(vertices, faces)
        if not is_referenced.all():
            vertices, faces = vertices[is_referenced], (np.cumsum(is_referenced) - 1)[faces]
        is_mirrored = np.linalg.det(transform[:3, :3]) < 0
        vertex_blocks.append(apply_transform(vertices, transform))
        face_blocks.append((faces[:, ::-1] if is_mirrored else faces).astype(np.int64, copy=False) + vertex_count)
        vertex_count += len(vertices)
    return np.concatenate(vertex_blocks), np.concatenate(face_blocks)


def apply_transform(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    points = np.asarray(points, dtype=np.float64)
    return points if np.array_equal(transform, np.eye(4)) else points @ transform[:3, :3].T + transform[:3, 3]


def check_faces(vertices: np.ndarray, faces: np.ndarray) -> None:
    """Raise MeshError unless `faces` is non-empty and each face has three valid vertex indices."""
    if not faces.size:
        raise MeshError("it has no faces")
    if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,):
        raise MeshError(f"vertices and faces must have shape (n, 3), got {vertices.shape} and {faces.shape}")
    check_indices(faces, len(vertices))


def find_referenced(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return a mask of the vertices that `faces` references."""
    check_faces(vertices, faces)
    is_referenced = np.zeros(len(vertices), dtype=bool)
    is_referenced[faces] = True
    return is_referenced
