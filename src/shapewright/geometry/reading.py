"""Read and validate triangle meshes. A MeshError gives only the reason; the caller adds the name of the mesh."""

from pathlib import Path

import numpy as np
from trimesh import Scene, Trimesh
from trimesh.util import decode_text

from shapewright.errors import MeshError
from shapewright.geometry.collada import parse_dae
from shapewright.geometry.gltf import parse_gltf
from shapewright.geometry.gltf_document import DirectoryResolver, Resolver
from shapewright.geometry.grid import Frame
from shapewright.geometry.limits import check_byte_count
from shapewright.geometry.mesh_parsers import parse_obj, parse_off, parse_ply
from shapewright.geometry.scene_graph import Instance, SceneNode, concatenate_instances, find_referenced
from shapewright.geometry.stl import parse_stl
from shapewright.geometry.threemf import parse_3mf

MESH_SUFFIXES = frozenset({".obj", ".ply", ".stl", ".off", ".glb", ".gltf", ".3mf", ".dae"})


def read_mesh(path: Path) -> Trimesh:
    """Return all triangles of a file, with scene transforms applied and nothing merged or repaired.

    Coordinates stay in the file's unit and axes, which `mesh.units` and `mesh.metadata["up"]` give if it declares them.
    """
    suffix = _normalize_suffix(path.suffix)
    try:
        check_byte_count(path.stat().st_size)
        data = path.read_bytes()
    except OSError as error:
        raise MeshError(f"it cannot be opened: {error.strerror}") from error
    return _parse_bytes(data, suffix, DirectoryResolver(path))


def parse_mesh(data: bytes, suffix: str, resolver: Resolver | None = None) -> Trimesh:
    """Apply `read_mesh` to the bytes of a file. `resolver[name]` returns the bytes of an external glTF buffer."""
    return _parse_bytes(data, _normalize_suffix(suffix), resolver)


def check_mesh(mesh: Trimesh) -> None:
    """Raise MeshError unless `mesh` has triangles that can be fitted to the grid."""
    Frame.fit(get_referenced_vertices(mesh))


def get_referenced_vertices(mesh: Trimesh) -> np.ndarray:
    """Return the vertices that faces reference. An unreferenced vertex must not affect the frame."""
    vertices = np.asarray(mesh.vertices)
    is_referenced = find_referenced(vertices, np.asarray(mesh.faces))
    return vertices if is_referenced.all() else vertices[is_referenced]


def flatten_scene(scene: Scene) -> Trimesh:
    """Concatenate every instance of every mesh in `scene`. Points and lines are ignored."""
    instances = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        geometry = scene.geometry.get(name)
        if isinstance(geometry, Trimesh) and len(geometry.faces):
            instances.append((np.asarray(geometry.vertices), np.asarray(geometry.faces), transform))
    return _build_mesh(instances, scene.units)


def _normalize_suffix(suffix: str) -> str:
    normalized = "." + suffix.lower().removeprefix(".")
    if normalized not in MESH_SUFFIXES:
        raise MeshError(f'"{suffix}" is not the suffix of a mesh format; use one of {", ".join(sorted(MESH_SUFFIXES))}')
    return normalized


def _build_mesh(instances: list[Instance], units: str | None = None, up: str | None = None) -> Trimesh:
    metadata = {key: value for key, value in {"units": units, "up": up}.items() if value}
    return Trimesh(*concatenate_instances(instances), metadata=metadata, process=False)


def _parse_bytes(data: bytes, suffix: str, resolver: Resolver | None) -> Trimesh:
    if not data:
        raise MeshError("the file is empty")
    try:
        with np.errstate(all="ignore"):
            mesh = _parse_format(data, suffix, resolver)
    except MeshError:
        raise
    except RecursionError as error:
        raise MeshError("its scene graph is nested too deeply; export it as a single mesh") from error
    except Exception as error:  # corrupt input can make the parsers raise any exception type
        raise MeshError(f"it is not a valid {suffix[1:].upper()} file ({type(error).__name__}: {error})") from error
    check_mesh(mesh)
    mesh.metadata["file_format"] = suffix[1:]
    return mesh


def _parse_format(data: bytes, suffix: str, resolver: Resolver | None) -> Trimesh:
    if suffix == ".3mf":
        return _build_mesh(*parse_3mf(data))
    if suffix == ".dae":
        return _build_mesh(*parse_dae(data))
    if suffix == ".stl":
        return _build_mesh(SceneNode(parse_stl(data)).instances)
    if suffix == ".ply":
        return _build_mesh([(*parse_ply(data), np.eye(4))])
    if parse_text := {".obj": parse_obj, ".off": parse_off}.get(suffix):
        return _build_mesh([(*parse_text(decode_text(data)), np.eye(4))])
    return _build_mesh(parse_gltf(data, resolver), "meters")
