"""List the files of a directory or zip, and read one of them as bytes, as a mesh or as a point cloud."""

import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import NamedTuple

import numpy as np
from trimesh import Trimesh

from shapewright.datasets.zip_files import open_zip
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.cloud_files import parse_cloud
from shapewright.geometry.limits import check_byte_count
from shapewright.geometry.reading import parse_mesh, read_mesh

SHAPENET_ZIP_NAME = re.compile(r"(?i)(\d{8}|ShapeNetCore.*)\.zip")
UNSUPPORTED_FORMAT_HINTS = {
    "convert it to GLB or OBJ, for example with Blender": (
        ".3ds .abc .amf .blend .drc .fbx .lwo .usd .usda .usdc .usdz .vox .vrm .vrml .vtk .vtp .wrl .x3d"
    ),
    "it is a CAD format; export a mesh as STL or OBJ, for example with FreeCAD": (
        ".brep .dwg .dxf .fcstd .ifc .iges .igs .scad .step .stp"
    ),
    "export it as GLB, OBJ or STL from the program that created it": (
        ".3dm .c4d .catpart .f3d .iam .ipt .jt .ma .max .mb .prt .rfa .rvt .sat .skp .sldasm .sldprt .x_b .x_t .ztl"
    ),
    "it is a point cloud; convert it to PLY, for example with CloudCompare": ".e57 .las .laz .pts",
    "it is an archive; extract any meshes that it contains": ".7z .bz2 .gz .kmz .rar .tar .tgz .xz .zip",
    "it is a Sweet Home 3D library; set data.source to sweethome3d": ".sh3f",
}


class SourceFile(NamedTuple):
    """A file on disk, or a member of the zip at `path`, or a member of a zip that is nested in that zip."""

    path: Path
    member_name: str | None = None
    nested_zip_name: str | None = None

    def read_bytes(self) -> bytes:
        try:
            if self.member_name is None:
                check_byte_count(self.path.stat().st_size)
                return self.path.read_bytes()
            archive = open_zip(self.path, self.nested_zip_name)
            check_byte_count(archive.getinfo(self.member_name).file_size)
            return archive.read(self.member_name)
        except (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            action = "opened" if self.member_name is None else "extracted"
            raise MeshError(f"the file cannot be {action} ({error})") from error

    def read_mesh(self) -> Trimesh:
        if self.member_name is None:
            return read_mesh(self.path)
        name = PurePosixPath(self.member_name)
        return parse_mesh(self.read_bytes(), name.suffix, ZipResolver(self, name.parent))

    def read_cloud(self) -> np.ndarray:
        return parse_cloud(self.read_bytes(), PurePosixPath(self.member_name or self.path.name).suffix.lower())


@dataclass(frozen=True)
class ZipResolver:
    """Resolves the decoded buffer paths of a zipped glTF file, which is in `directory`, to members of the same zip."""

    file: SourceFile
    directory: PurePosixPath

    def __getitem__(self, relative_path: str) -> bytes:
        return self.file._replace(member_name=normpath(self.directory / relative_path)).read_bytes()


def list_files(directory: Path) -> list[Path]:
    """List the files below `directory` in sorted order, following each directory symlink once."""
    files: list[Path] = []
    pending, visited = [directory], set()
    while pending:
        current = pending.pop()
        if current.resolve() not in visited:
            visited.add(current.resolve())
            for child in sorted(current.iterdir()):
                (pending if child.is_dir() else files).append(child)
    return sorted(files)


def list_zip_members(
    path: Path, prefix: PurePosixPath, nested_zip_name: str | None = None
) -> dict[PurePosixPath, SourceFile]:
    """List a zip's files below `prefix`. ShapeNet's nested zips are expanded, one level deep."""
    files: dict[PurePosixPath, SourceFile] = {}
    for info in open_zip(path, nested_zip_name).infolist():
        name = prefix / info.filename.replace("\\", "/")
        if nested_zip_name is None and SHAPENET_ZIP_NAME.fullmatch(name.name) and is_visible(name):
            files |= list_zip_members(path, name.parent, info.filename)
        elif not info.is_dir():
            files[name] = SourceFile(path, info.filename, nested_zip_name)
    return files


def is_visible(name: PurePosixPath) -> bool:
    return not any(part.startswith(".") or part == "__MACOSX" for part in name.parts)


def list_source_files(path: Path) -> dict[PurePosixPath, SourceFile]:
    """List the files of a directory, a zip or a single file by relative name, in sorted order.

    ShapeNet's zips are treated as directories. Hidden files and macOS resource forks are omitted.
    """
    files: dict[PurePosixPath, SourceFile] = {}
    if path.is_dir():
        for file_path in list_files(path):
            name = PurePosixPath(file_path.relative_to(path).as_posix())
            if SHAPENET_ZIP_NAME.fullmatch(name.name):
                files |= list_zip_members(file_path, name.parent)
            else:
                files[name] = SourceFile(file_path)
    elif not path.exists():
        raise ShapewrightError(f"{path}: no such file or directory.")
    elif path.suffix.lower() == ".zip":
        files = list_zip_members(path, PurePosixPath())
    else:
        files = {PurePosixPath(path.name): SourceFile(path)}
    return {name: files[name] for name in sorted(filter(is_visible, files), key=str)}


def explain_unsupported_format(suffix: str) -> str | None:
    """Return the reason for skipping a 3D file or archive that is not read, or None for any other suffix."""
    for hint, suffixes in UNSUPPORTED_FORMAT_HINTS.items():
        if suffix.lower() in suffixes.split():
            return f"{suffix.lower()} files are not read: {hint}"
    return None
