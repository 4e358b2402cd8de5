"""Read the triangles of the default scene of a glTF 2.0 or GLB file, posed as a viewer shows them before animation."""

import functools
import re

import numpy as np
from scipy.spatial.transform import Rotation

from shapewright.errors import MeshError
from shapewright.geometry.gltf_document import MESHOPT_EXTENSIONS, Document, JsonObject, Resolver, get_extension
from shapewright.geometry.gltf_primitives import DRACO_EXTENSION, Primitive, count_faces
from shapewright.geometry.limits import check_face_count

Triangles = tuple[np.ndarray, np.ndarray]  # vertices (n, 3) and faces (m, 3)
Instance = tuple[np.ndarray, np.ndarray, np.ndarray]  # vertices, faces and a 4 × 4 transform

INSTANCING_EXTENSION = "EXT_mesh_gpu_instancing"
VISIBILITY_EXTENSION = "KHR_node_visibility"
SUPPORTED_EXTENSIONS = frozenset(
    {DRACO_EXTENSION, *MESHOPT_EXTENSIONS, INSTANCING_EXTENSION, VISIBILITY_EXTENSION, "KHR_mesh_quantization"}
)
# Extensions for appearance, metadata and behavior, which do not affect the triangles.
IGNORED_EXTENSION_PATTERN = re.compile(
    r"[A-Z0-9]+_(materials|texture|lights)_\w+"
    r"|KHR_(animation_pointer|interactivity|node_hoverability|node_selectability|techniques_webgl|xmp|xmp_json_ld)"
)
# The identity value and the accessor type of each part of a transform.
TRANSFORM_PARTS = {
    "translation": ((0, 0, 0), "VEC3"),
    "rotation": ((0, 0, 0, 1), "VEC4"),
    "scale": ((1, 1, 1), "VEC3"),
}


def parse_gltf(data: bytes, resolver: Resolver | None) -> list[Instance]:
    """Return (vertices, faces, transform) for each node with triangles. `resolver` provides external buffers."""
    try:
        document = Document(data, resolver)
        _check_required_extensions(document)
        instances = _read_scene(document)
    except MeshError:
        raise
    except KeyError as error:
        raise MeshError(f"it is not a valid glTF file: the property {error} is missing") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise MeshError(f"it is not a valid glTF file ({type(error).__name__}: {error})") from error
    if not instances:
        raise MeshError("it has no faces in its default scene")
    return instances


def _check_required_extensions(document: Document) -> None:
    unsupported_names = [
        name
        for name in document.root.get("extensionsRequired", [])
        if name not in SUPPORTED_EXTENSIONS and not IGNORED_EXTENSION_PATTERN.fullmatch(name)
    ]
    if unsupported_names:
        raise MeshError(f"it requires unsupported glTF extensions: {', '.join(unsupported_names)}; export it without")


def _read_scene(document: Document) -> list[Instance]:
    nodes = document.root.get("nodes", [])
    if not nodes:
        return []
    parents = _find_parents(document, nodes)
    world_transforms = _compute_world_transforms(nodes, parents)

    @functools.cache
    def count_mesh_faces(mesh_index: int) -> int:
        primitives = document.get_item("meshes", mesh_index)["primitives"]
        return sum(count_faces(document, primitive) for primitive in primitives)

    @functools.cache
    def decode_mesh(mesh_index: int) -> list[Primitive]:
        primitives = document.get_item("meshes", mesh_index)["primitives"]
        return [Primitive(document, primitive) for primitive in primitives if count_faces(document, primitive)]

    @functools.cache
    def morph_mesh(mesh_index: int, weights: tuple[float, ...]) -> Triangles:
        return _merge_triangles([(part.compute_positions(weights), part.faces) for part in decode_mesh(mesh_index)])

    declared_face_counts = {
        index: count_mesh_faces(nodes[index]["mesh"]) * _count_instances(document, nodes[index])
        for index in _list_visible_nodes(document, parents)
        if "mesh" in nodes[index]
    }
    check_face_count(sum(declared_face_counts.values()))

    instances, face_count = [], 0
    for index in filter(declared_face_counts.get, declared_face_counts):
        node, transform = nodes[index], world_transforms[index]
        primitives = decode_mesh(node["mesh"])
        # Draco data may hold more faces than its accessors declare.
        face_count += sum(len(primitive.faces) for primitive in primitives) * _count_instances(document, node)
        check_face_count(face_count)
        weights = tuple(node.get("weights", document.get_item("meshes", node["mesh"]).get("weights", ())))
        if "skin" in node and any(primitive.has_joints for primitive in primitives):
            joint_matrices = _compute_joint_matrices(document, node["skin"], world_transforms)
            parts = [_skin_primitive(primitive, weights, joint_matrices, transform) for primitive in primitives]
            triangles, transform = _merge_triangles(parts), np.eye(4)  # only the joints place a skinned mesh
        else:
            triangles = morph_mesh(node["mesh"], weights)
        if _get_instance_attributes(node):
            triangles = _replicate_triangles(triangles, _read_instance_transforms(document, node))
        if len(triangles[1]):
            instances.append((*triangles, transform))
    return instances


def _find_parents(document: Document, nodes: list[JsonObject]) -> dict[int, int]:
    """Map each node that is a child to its parent."""
    parents: dict[int, int] = {}
    for index, node in enumerate(nodes):
        for child in node.get("children", []):
            document.get_item("nodes", child)
            if child in parents:
                raise MeshError(f"its nodes do not form a tree: node {child} is listed as a child more than once")
            parents[child] = index
    return parents


def _compute_world_transforms(nodes: list[JsonObject], parents: dict[int, int]) -> np.ndarray:
    """Return the transform of every node, (nodes, 4, 4). A skin may use joints that are outside the scene."""
    parts = ([node.get(name, identity) for node in nodes] for name, (identity, _) in TRANSFORM_PARTS.items())
    transforms = _compose_transforms(*(np.array(part, dtype=np.float64) for part in parts))
    order = [index for index in range(len(nodes)) if index not in parents]
    for index in order:  # breadth-first: the list grows during the loop
        if "matrix" in nodes[index]:
            transforms[index] = np.reshape(nodes[index]["matrix"], (4, 4)).T
        if index in parents:
            transforms[index] = transforms[parents[index]] @ transforms[index]
        order += nodes[index].get("children", [])
    if len(order) < len(nodes):
        raise MeshError("its nodes do not form a tree: a node is its own ancestor")
    return transforms


def _compose_transforms(translations: np.ndarray, quaternions: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the matrices T·R·S, (n, 4, 4). As in viewers, a zero quaternion is the identity."""
    quaternions = np.where(quaternions.any(axis=1, keepdims=True), quaternions, [0, 0, 0, 1])
    transforms = np.tile(np.eye(4), (len(translations), 1, 1))
    transforms[:, :3, :3] = Rotation.from_quat(quaternions).as_matrix() * scales[:, None, :]
    transforms[:, :3, 3] = translations
    return transforms


def _list_visible_nodes(document: Document, parents: dict[int, int]) -> list[int]:
    """List the nodes of the default scene, else of the first scene, else of the whole file, depth-first."""
    if document.root.get("scenes"):
        roots = document.get_item("scenes", document.root.get("scene", 0)).get("nodes", [])
    else:
        roots = [index for index in range(len(document.root["nodes"])) if index not in parents]
    pending, visited = roots[::-1], {}
    while pending:
        index = pending.pop()
        node = document.get_item("nodes", index)
        if index not in visited and get_extension(node, VISIBILITY_EXTENSION).get("visible", True):
            visited[index] = node
            pending += node.get("children", [])[::-1]
    return list(visited)


def _compute_joint_matrices(document: Document, skin_index: int, world_transforms: np.ndarray) -> np.ndarray:
    skin = document.get_item("skins", skin_index)
    for joint in skin["joints"]:
        document.get_item("nodes", joint)
    matrices = world_transforms[skin["joints"]]
    if "inverseBindMatrices" not in skin:
        return matrices
    inverse_bind_matrices = document.read_accessor(skin["inverseBindMatrices"], "MAT4")[: len(matrices)]
    return matrices @ inverse_bind_matrices.reshape(len(matrices), 4, 4).transpose(0, 2, 1)


def _skin_primitive(
    primitive: Primitive, weights: tuple[float, ...], joint_matrices: np.ndarray, node_transform: np.ndarray
) -> Triangles:
    """Return `primitive` in world coordinates. If it has no joints, `node_transform` places it."""
    positions = primitive.compute_positions(weights)
    if primitive.has_joints:
        return primitive.apply_skin(positions, joint_matrices)
    return _replicate_triangles((positions, primitive.faces), node_transform[None])


def _get_instance_attributes(node: JsonObject) -> dict[str, int]:
    return get_extension(node, INSTANCING_EXTENSION).get("attributes", {})


def _count_instances(document: Document, node: JsonObject) -> int:
    counts = {document.get_count(index) for index in _get_instance_attributes(node).values()}
    if len(counts) > 1:
        raise MeshError(f"the attributes of {INSTANCING_EXTENSION} must have equal counts, got {sorted(counts)}")
    return counts.pop() if counts else 1


def _read_instance_transforms(document: Document, node: JsonObject) -> np.ndarray:
    attributes, count = _get_instance_attributes(node), _count_instances(document, node)
    parts = (
        document.read_floats(attributes[name.upper()], element_type)
        if name.upper() in attributes
        else np.tile(identity, (count, 1))
        for name, (identity, element_type) in TRANSFORM_PARTS.items()
    )
    return _compose_transforms(*parts)


def _replicate_triangles(triangles: Triangles, transforms: np.ndarray) -> Triangles:
    """Concatenate one copy for each of `transforms` (n, 4, 4), reversing the faces of mirrored copies."""
    vertices, faces = triangles
    all_vertices = vertices @ transforms[:, :3, :3].transpose(0, 2, 1) + transforms[:, None, :3, 3]
    all_faces = np.where(np.linalg.det(transforms)[:, None, None] < 0, faces[:, ::-1], faces)
    all_faces += len(vertices) * np.arange(len(transforms))[:, None, None]
    return all_vertices.reshape(-1, 3), all_faces.reshape(-1, 3)


def _merge_triangles(parts: list[Triangles]) -> Triangles:
    if len(parts) == 1:
        return parts[0]
    offsets = np.cumsum([0] + [len(vertices) for vertices, _ in parts[:-1]])
    face_blocks = [faces + offset for (_, faces), offset in zip(parts, offsets, strict=True)]
    return np.concatenate([vertices for vertices, _ in parts]), np.concatenate(face_blocks)
