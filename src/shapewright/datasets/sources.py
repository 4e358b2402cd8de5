"""List the shapes of a directory, zip, single file or Sweet Home 3D library, with the metadata that it implies."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os.path import normpath
from pathlib import Path, PurePosixPath

import numpy as np
from jproperties import Properties
from trimesh import Trimesh

from shapewright.datasets.naming import (
    SYNSET_NAMES,
    extract_head_noun,
    format_caption,
    infer_categories,
    is_shapenet_path,
    match_public_layout,
    parse_directories,
)
from shapewright.datasets.occupancy import OCCUPANCY_SUFFIXES, read_binvox_mesh, read_npz_grids, read_npz_mesh
from shapewright.datasets.source_files import SourceFile, explain_unsupported_format, list_files, list_source_files
from shapewright.datasets.tables import decode_text, normalize_whitespace
from shapewright.datasets.zip_files import open_zip
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.cloud_files import CLOUD_SUFFIXES, declares_ply_faces
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.reading import MESH_SUFFIXES

SWEETHOME_INDEX_NAME = "PluginFurnitureCatalog.properties"
MIN_SWEETHOME_CATEGORY_SIZE = 10
UNUSED_CLOUD_REASON = "point clouds are read only from a source without meshes or occupancy grids"

MeshLoader = Callable[[], Trimesh | np.ndarray]  # returns a mesh, or the points (n, 3) of a point cloud


@dataclass(frozen=True)
class MeshEntry:
    """A picklable reference to a mesh or point cloud that has not been read yet."""

    id: str
    name: str  # the path within the source
    load: MeshLoader
    category: str = ""
    captions: tuple[str, ...] = ()
    split: str = ""
    up: str = ""  # set by the user or by a known layout; otherwise estimated, from the file's declared axis or +y
    front: str | None = None
    root: str = ""  # the absolute POSIX path of the directory that `name` is relative to, or that contains its zip
    skip_reason: str = ""  # set if the file is not to be read
    file: SourceFile | None = None  # None for a Sweet Home 3D model and for a grid of a stack

    @property
    def has_known_axes(self) -> bool:
        return bool(self.up or self.front)

    @property
    def axes(self) -> np.ndarray:
        return build_axes(self.up or "+y", self.front)


def list_occupancy_loaders(name: PurePosixPath, file: SourceFile) -> dict[PurePosixPath, MeshLoader]:
    """Return a loader for each grid of a binvox or NPZ file. The grids of a stack are named STEM_0, STEM_1, ..."""
    if name.suffix.lower() == ".binvox":
        return {name: partial(read_binvox_mesh, file)}
    grid_count = 1
    with suppress(MeshError):  # the loader raises it again, and the file is then listed as skipped
        grid_count = len(read_npz_grids(file))
    names = [name] if grid_count == 1 else [name.with_stem(f"{name.stem}_{index}") for index in range(grid_count)]
    return {grid_name: partial(read_npz_mesh, file, index) for index, grid_name in enumerate(names)}


def contains_surface(name: PurePosixPath, file: SourceFile) -> bool:
    """Return whether a mesh or occupancy file is one. A PLY file may be a point cloud, and an NPZ file anything."""
    try:
        if name.suffix.lower() == ".npz":
            read_npz_grids(file)
        return name.suffix.lower() != ".ply" or declares_ply_faces(file.read_bytes())
    except MeshError:
        return False


def list_loaders(files: Mapping[PurePosixPath, SourceFile]) -> dict[PurePosixPath, MeshLoader]:
    """Return loaders for the meshes, else the occupancy grids, else the point clouds.

    Only one kind is read, because grids and point clouds next to meshes are usually derived from them.
    """
    meshes, grids, clouds = (
        {name: file for name, file in files.items() if name.suffix.lower() in suffixes}
        for suffixes in (MESH_SUFFIXES, OCCUPANCY_SUFFIXES, CLOUD_SUFFIXES)
    )
    if clouds and not any(contains_surface(name, file) for name, file in (meshes or grids).items()):
        return {name: file.read_cloud for name, file in clouds.items()}
    if meshes:
        return {name: file.read_mesh for name, file in meshes.items()}
    return {key: loader for name, file in grids.items() for key, loader in list_occupancy_loaders(name, file).items()}


def list_entries(path: Path) -> list[MeshEntry]:
    """List the 3D files at `path`. Only those in a public dataset's layout have an id and a category so far."""
    files = list_source_files(path)
    loaders = list_loaders(files)
    caption_files = {name.with_suffix(""): file for name, file in files.items() if name.suffix.lower() == ".txt"}
    root = Path(normpath(path.absolute() if path.is_dir() else path.absolute().parent)).as_posix()
    entries = []
    for name, loader in loaders.items():
        caption_file = caption_files.get(name.with_suffix("")) or caption_files.get(name)
        text = decode_text(caption_file.read_bytes(), f"The caption file of {name}") if caption_file else ""
        captions = tuple(filter(None, map(normalize_whitespace, text.splitlines())))
        entry = MeshEntry("", str(name), loader, captions=captions, root=root, file=files.get(name))
        layout = match_public_layout(f"{root}/{name}")
        entries.append(replace(entry, **layout._asdict()) if layout else entry)
    for name, file in files.items():
        reason = (
            UNUSED_CLOUD_REASON if name.suffix.lower() in CLOUD_SUFFIXES else explain_unsupported_format(name.suffix)
        )
        if reason and name not in loaders:
            entries.append(MeshEntry("", str(name), file.read_mesh, skip_reason=reason))
    if not entries:
        suffixes = ", ".join(sorted(MESH_SUFFIXES | OCCUPANCY_SUFFIXES | CLOUD_SUFFIXES))
        raise ShapewrightError(
            f"{path} contains no meshes, occupancy grids or point clouds. Supported suffixes: {suffixes}."
        )
    return entries


def is_shapenet(entries: Sequence[MeshEntry]) -> bool:
    """Return whether any of `entries`, which come from one path, is in one of ShapeNet's layouts."""
    return any(is_shapenet_path(f"{entry.root}/{entry.name}") for entry in entries)


def skip_repeated_models(entries: Sequence[MeshEntry], preferred_categories: Collection[str]) -> list[MeshEntry]:
    """Mark all but one occurrence of a ShapeNet or Objaverse id.

    ShapeNet has some models in two classes: most telephones are also cellphones, whose synset comes first. The first in
    `preferred_categories` is kept, else the first in one of the papers' classes, else the first.
    """

    def get_rank(entry: MeshEntry) -> tuple[bool, bool]:
        return entry.category not in preferred_categories, entry.category not in SYNSET_NAMES.values()

    kept_names: dict[str, str] = {}
    for entry in sorted(entries, key=get_rank):
        if entry.id and not entry.name.endswith(".off"):  # a ModelNet id is only a file name
            kept_names.setdefault(entry.id, entry.name)
    return [
        entry
        if kept_names.get(entry.id, entry.name) == entry.name
        else replace(entry, skip_reason=f'the same model as "{kept_names[entry.id]}"')
        for entry in entries
    ]


def list_meshes(*paths: Path, preferred_categories: Collection[str] = ()) -> list[MeshEntry]:
    """List the meshes at `paths`, followed by the 3D files that are skipped.

    An id is the public dataset's id or the file stem or, if several meshes share that, the path.
    """
    entries_by_name: dict[str, MeshEntry] = {}
    for path in paths:
        prefix = PurePosixPath((path if path.is_dir() or path.suffix.lower() == ".zip" else path.parent).as_posix())
        for entry in list_entries(path):
            name = str(prefix / entry.name) if len(paths) > 1 else entry.name
            entries_by_name.setdefault(name, replace(entry, name=name))
    all_entries = skip_repeated_models(list(entries_by_name.values()), preferred_categories)
    entries, skipped = partition_entries(all_entries)
    if not entries:
        raise ShapewrightError(f"No input is in a supported format. {skipped[0][0]}: {skipped[0][1]}.")
    names = [PurePosixPath(entry.name) for entry in entries]
    ids = [entry.id or name.stem for entry, name in zip(entries, names, strict=True)]
    id_counts, (splits, directories) = Counter(ids), parse_directories(names)
    return [
        replace(
            entry,
            id=shape_id if id_counts[shape_id] == 1 else entry.name,
            category=entry.category if entry.id else category,
            split=split,
        )
        for entry, shape_id, split, category in zip(entries, ids, splits, infer_categories(directories), strict=True)
    ] + [replace(entry, id=entry.name) for entry in all_entries if entry.skip_reason]


def partition_entries(entries: Sequence[MeshEntry]) -> tuple[list[MeshEntry], list[tuple[str, str]]]:
    """Return the entries to read, and (name, reason) for those that are skipped without reading."""
    skipped = [(entry.name, entry.skip_reason) for entry in entries if entry.skip_reason]
    return [entry for entry in entries if not entry.skip_reason], skipped


def override_orientation(entries: Sequence[MeshEntry], up: str, front: str, prefix: str) -> list[MeshEntry]:
    """Apply the user's `up` and `front` axes, if either is set. `prefix` precedes both names in error messages."""
    if not (up or front):
        return list(entries)
    build_axes(up or "+y", front or None, prefix)  # validate once, instead of failing for every mesh
    return [replace(entry, up=up or entry.up, front=front or None) for entry in entries]


def read_sweethome_mesh(library_path: Path, properties: dict[str, str]) -> Trimesh:
    """Read a model, rotated and scaled by its `properties` to +Y up, front +Z and centimeters."""
    mesh = SourceFile(library_path, properties["model"].lstrip("/")).read_mesh()
    try:
        rotation = np.array(properties.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), dtype=float).reshape(3, 3)
        size = np.array([properties["width"], properties["height"], properties["depth"]], dtype=float)
    except (KeyError, ValueError) as error:
        raise MeshError(f"its width, height, depth or modelRotation in the library is invalid ({error})") from error
    vertices = np.asarray(mesh.vertices) @ (rotation @ build_axes(mesh.metadata.get("up", "+y"), None)).T
    extents = np.ptp(vertices, axis=0)
    scale = np.divide(size, extents, out=np.ones(3), where=extents > 1e-6 * extents.max())
    return Trimesh(vertices * scale, mesh.faces, process=False)


def list_sweethome_entries(library_path: Path) -> list[MeshEntry]:
    """List the models of one .sh3f library, with captions and categories derived from their names."""
    archive = open_zip(library_path)
    if SWEETHOME_INDEX_NAME not in archive.namelist():
        raise ShapewrightError(f"{library_path} has no {SWEETHOME_INDEX_NAME}, so it is not a Sweet Home 3D library.")
    index = Properties()
    index.load(archive.read(SWEETHOME_INDEX_NAME), "iso-8859-1")
    models: dict[str, dict[str, str]] = {}
    for key, value in index.properties.items():
        field, _, model_number = key.partition("#")
        models.setdefault(model_number, {})[field] = value.strip()
    return [
        MeshEntry(
            id=properties.get("id", f"{library_path.stem}#{model_number}"),
            name=f"{library_path.name}/{properties['model'].lstrip('/')}",
            load=partial(read_sweethome_mesh, library_path, properties),
            category=extract_head_noun(properties.get("name", "")),
            captions=tuple(filter(None, [format_caption(properties.get("name", ""))])),
            up="+y",
        )
        for model_number, properties in models.items()
        if "model" in properties
    ]


def list_sweethome_meshes(path: Path) -> list[MeshEntry]:
    """List the models of an .sh3f library or a directory of them. Only frequent head nouns become categories."""
    libraries = [file for file in list_files(path) if file.suffix.lower() == ".sh3f"] if path.is_dir() else [path]
    entries = list({entry.id: entry for library in libraries for entry in list_sweethome_entries(library)}.values())
    if not entries:
        raise ShapewrightError(f"{path} contains no Sweet Home 3D library (.sh3f) with models.")
    category_sizes = Counter(entry.category for entry in entries)
    return [
        entry if category_sizes[entry.category] >= MIN_SWEETHOME_CATEGORY_SIZE else replace(entry, category="")
        for entry in entries
    ]
