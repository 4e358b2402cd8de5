"""Convert mesh files to a shape store and to watertight meshes, outside a project."""

import gc
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from filelock import FileLock

from shapewright.datasets.ingestion import SHAPE_COLUMNS, list_warnings
from shapewright.datasets.orientation.reorientation import ORIENTATION_COLUMNS, ingest_oriented_meshes
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry, partition_entries
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.datasets.voxelization import write_grids
from shapewright.errors import ShapewrightError
from shapewright.geometry.orientation import format_up_and_front
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.writing import write_mesh
from shapewright.runtime.progress import Progress, track_progress

SCRATCH_PREFIX = ".voxelizing-"
SCRATCH_NAME = re.compile(re.escape(SCRATCH_PREFIX) + "[0-9a-f]{32}")
LOCK_NAME, WORK_NAME = "shapewright.lock", "shapewright-work"  # the only entries of a scratch directory


class ConversionResult(NamedTuple):
    ids: list[str]  # of the stored shapes
    skipped: list[tuple[str, str]]  # name, reason
    warnings: list[tuple[str, str]]  # name, message
    rotated: list[tuple[str, str, str]]  # id, and the estimated up and front axes in its file


def remove_scratch_directory(directory: Path) -> None:
    """Remove what `create_scratch_directory` put in `directory`, and then `directory` if it is empty.

    Do nothing while a process holds its lock. The operating system releases the lock of a killed process.
    """
    with suppress(OSError):  # includes the lock's TimeoutError
        if (directory / LOCK_NAME).exists():
            with FileLock(directory / LOCK_NAME, timeout=0):
                shutil.rmtree(directory / WORK_NAME, ignore_errors=True)
            (directory / LOCK_NAME).unlink(missing_ok=True)
        directory.rmdir()


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory below `parent`, after removing those that killed processes left there."""
    parent.mkdir(parents=True, exist_ok=True)
    for path in parent.iterdir():
        if SCRATCH_NAME.fullmatch(path.name) and not path.is_symlink():
            remove_scratch_directory(path)
    directory = parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"
    try:
        with FileLock(directory / LOCK_NAME):  # creates `directory`
            (directory / WORK_NAME).mkdir()
            yield directory / WORK_NAME
    finally:
        remove_scratch_directory(directory)


def get_mesh_paths(output_directory: Path, entries: Sequence[MeshEntry]) -> dict[str, Path]:
    """Return the PLY path for each id. An id that is an absolute path or contains ".." stays in `output_directory`."""
    paths = {}
    for entry in entries:
        parts = [part for part in PurePosixPath(entry.id).parts if part not in ("/", "..")]
        paths[entry.id] = output_directory.joinpath(*parts[:-1], f"{parts[-1]}.ply")
    return paths


def check_outputs_absent(paths: Iterable[Path]) -> None:
    checked_paths = set()
    for path in paths:
        if path.exists() or path.is_symlink():
            raise ShapewrightError(f"{path} already exists. Delete it, or choose another output path.")
        if path in checked_paths:
            raise ShapewrightError(f"Two outputs have the path {path}. Rename one input, or convert it separately.")
        checked_paths.add(path)


def write_meshes(store: ShapeStore, resolution: int, paths: Mapping[str, Path], progress: Progress) -> None:
    """Write the surface of each stored shape, in source coordinates, to `paths[id]`."""
    tsdfs = read_tsdfs(store, resolution, store.table, in_source_units=True)
    for shape_id in track_progress(store.table["id"], len(store.table), "Meshing", progress):
        write_mesh(paths[shape_id], next(tsdfs).to_mesh())
        if resolution > 128:
            gc.collect()  # a Trimesh has reference cycles, and two such meshes would exceed 2 GB at 512³


def convert_meshes(
    entries: Sequence[MeshEntry], store_path: Path, resolution: int, mesh_directory: Path | None, progress: Progress
) -> ConversionResult:
    """Write a shape store and, if `mesh_directory` is set, a watertight PLY of each shape. No file is overwritten.

    Outputs are moved to their paths only once all are complete. There are none if every entry is skipped.
    """
    mesh_paths = get_mesh_paths(mesh_directory, partition_entries(entries)[0]) if mesh_directory else {}
    check_outputs_absent([store_path, *mesh_paths.values()])
    with ExitStack() as stack:
        scratch_directory = stack.enter_context(create_scratch_directory(store_path.parent))
        archive_path, partial_store_path = scratch_directory / "meshes.zip", scratch_directory / "grids.zarr"
        meshes, skipped = ingest_oriented_meshes(entries, {}, archive_path, progress)
        shapes, counts = meshes[[*SHAPE_COLUMNS, *ORIENTATION_COLUMNS, "source"]], {resolution: len(meshes)}
        skipped += write_grids(partial_store_path, archive_path, shapes, counts, GridSettings(), None, progress)
        store = ShapeStore.open(partial_store_path)
        ids, renames = list(store.table["id"]), {}
        if ids and mesh_directory:  # which may be on another file system than the store
            scratch_directory = stack.enter_context(create_scratch_directory(mesh_directory))
            partial_paths = {shape_id: scratch_directory / f"{row}.ply" for row, shape_id in enumerate(ids)}
            write_meshes(store, resolution, partial_paths, progress)
            renames = {partial_paths[shape_id]: mesh_paths[shape_id] for shape_id in ids}
        if ids:
            renames[partial_store_path] = store_path
        for partial_path, path in renames.items():
            check_outputs_absent([path])
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(partial_path, path)
    changed = store.table[store.table["orientation"] == "changed"]
    rotated = [(row.id, *format_up_and_front(row.axes)) for row in changed.itertuples()]
    return ConversionResult(ids, skipped, list_warnings(meshes, entries), rotated)
