"""Read the names that a mesh file gives to its top-level objects."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable
from html import unescape
from pathlib import PurePosixPath

from shapewright.datasets.captioning.names import parse_embedded_names
from shapewright.datasets.source_files import SourceFile
from shapewright.errors import MeshError
from shapewright.geometry.gltf_document import Document

NameGroups = list[list[str]]  # alternatives in order of preference; each lists the names of all objects at one level

OBJ_STATEMENTS = [re.compile(rb"^%b[ \t]+([^\r\n]*)" % keyword, re.MULTILINE) for keyword in (b"o", b"g")]
STL_SOLID = re.compile(rb"^[ \t]*solid[ \t]+([^\r\n]*)\s+facet\s", re.MULTILINE)  # a binary header names the exporter
DAE_NODE = re.compile(rb'<node\s[^>]*?\bname="([^"]*)"')
THREEMF_TITLE = re.compile(rb'<metadata\s[^>]*?\bname="Title"[^>]*>([^<]*)')
THREEMF_OBJECT = re.compile(rb'<object\s[^>]*?\bname="([^"]*)"')


def find_names(pattern: re.Pattern[bytes], content: bytes) -> list[str]:
    return [unescape(match.decode(errors="replace")) for match in dict.fromkeys(pattern.findall(content))]


def list_gltf_names(content: bytes) -> NameGroups:
    """Descend from the scene while one node contains all the geometry. Below that, nodes are parts."""
    root = Document(content, None).root
    nodes, scene = root.get("nodes", []), (root.get("scenes") or [{}])[root.get("scene", 0)]
    groups, indices = [[scene.get("name")]], scene.get("nodes", [])
    for _ in nodes:  # bounds the depth
        level = [nodes[index] for index in indices if {"mesh", "children"} & nodes[index].keys()]
        groups.append([node.get("name") for node in level])
        if len(level) != 1 or "mesh" in level[0]:
            break
        indices = level[0]["children"]
    groups.append([mesh.get("name") for mesh in root.get("meshes", [])])
    return [[name if isinstance(name, str) else "" for name in group] for group in groups]


def list_3mf_names(content: bytes) -> NameGroups:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [name for name in archive.namelist() if re.fullmatch(r"(?i)3D/[^/]+\.model", name)]
        document = b"".join(map(archive.read, members))
    return [find_names(pattern, document) for pattern in (THREEMF_TITLE, THREEMF_OBJECT)]


def list_dae_names(content: bytes) -> NameGroups:
    return [[name for name in find_names(DAE_NODE, content) if name not in ("Camera", "Lamp", "Light", "SketchUp")]]


NAME_READERS: dict[str, Callable[[bytes], NameGroups]] = {
    ".3mf": list_3mf_names,
    ".dae": list_dae_names,
    ".glb": list_gltf_names,
    ".gltf": list_gltf_names,
    ".obj": lambda content: [find_names(pattern, content) for pattern in OBJ_STATEMENTS],
    ".stl": lambda content: [find_names(STL_SOLID, content)],
}


def read_embedded_name(file: SourceFile) -> str:
    """Return the noun phrase that `file` gives to its whole content, or "" if there is none."""
    if not (list_names := NAME_READERS.get(PurePosixPath(file.member_name or file.path.name).suffix.lower())):
        return ""
    try:
        groups = list_names(file.read_bytes())
    except (MeshError, LookupError, TypeError, AttributeError, ValueError, zipfile.BadZipFile, zlib.error):
        return ""  # the geometry has been read, so invalid metadata is no reason to skip the mesh
    return next(filter(None, map(parse_embedded_names, groups)), "")
