"""Small meshes, catalogs and stores for the dataset tests."""

import io
import zipfile

import trimesh

from shapewright.config.data import DataSettings
from shapewright.datasets.catalog import build_catalog
from shapewright.datasets.ingestion import DUPLICATE_DETECTION_COLUMNS, ingest_meshes
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry, list_meshes
from shapewright.datasets.splits import SplitLock
from shapewright.datasets.voxelization import write_grids
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.settings import GridSettings
from shapewright.runtime.progress import ignore_progress


def write_box(path, *extents):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(extents).export(path)


def write_seat(path, index, up="y", front=None):
    """Write a slab with a backrest at its rear, whose height depends on `index`, in the given orientation."""
    path.parent.mkdir(parents=True, exist_ok=True)
    slab = trimesh.creation.box(bounds=[(0, 0, 0), (2, 1, 3)])
    mesh = slab + trimesh.creation.box(bounds=[(0, 1, 0), (2, 4 + index, 1)])
    trimesh.Trimesh(mesh.vertices @ build_axes(up, front), mesh.faces).export(path)


def write_seats(directory, names):
    """Write a seat for each name. No two of the first 40 are near-duplicates."""
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        create_seat(index).export(directory / name)
    return directory


def create_seat(index, up="y"):
    slab = trimesh.creation.box(bounds=[(0, 0, 0), (3 + index % 7, 1, 3 + index // 7)])
    mesh = slab + trimesh.creation.box(bounds=[(0, 1, 0), (2, 11, 1)])
    return trimesh.Trimesh(mesh.vertices @ build_axes(up, None), mesh.faces)


def create_bracket(height):
    """Return an L shape whose longest side is 10, so that heights within 0.1 are near-duplicates."""
    post = trimesh.creation.box(bounds=[(0, 0, 0), (1, 10, 1)])
    return post + trimesh.creation.box(bounds=[(1, 0, 0), (4, height, 1)])


def create_tetrahedron(index):
    vertices = [[0, 0, 0], [3, 0, 0], [0, 1 + index / 20, 0], [0, 0, 2]]
    return trimesh.Trimesh(vertices, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])


def create_zip(files, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_test_catalog(source, tmp_path, tables=None, split_lock=None, classify_shapes=None, **settings):
    """Index the meshes at `source` into tmp_path/archive.zip. `tables` maps "captions" or "splits" to CSV text."""
    files = {"meshes": source}
    for kind, text in (tables or {}).items():
        files[kind] = tmp_path / f"{kind}.csv"
        files[kind].write_text(text)
    data = DataSettings(source="folder", files=files, **settings)
    return build_catalog(
        list_meshes(source), data, tmp_path / "archive.zip", split_lock or SplitLock(), ignore_progress, classify_shapes
    )


def get_column(catalog, name):
    return dict(zip(catalog.shapes["id"], catalog.shapes[name], strict=True))


def write_test_store(directory, name, shape_count, settings=None):
    """Voxelize tetrahedra at 16³, and the first 3 (the val split) at 32³. Return the store and the skipped shapes."""
    entries = [MeshEntry(f"{n:03}", f"{n}.obj", create_tetrahedron(n).copy, "ab"[n % 2]) for n in range(shape_count)]
    archive_path, counts = directory / f"{name}.zip", {16: shape_count, 32: 3}
    shapes = ingest_meshes(entries, archive_path, ignore_progress)[0].drop(columns=DUPLICATE_DETECTION_COLUMNS)
    shapes["split"] = ["val" if row < 3 else "train" for row in range(shape_count)]
    settings, cache_directory = settings or GridSettings(), directory / "cache"
    skipped = write_grids(directory / name, archive_path, shapes, counts, settings, cache_directory, ignore_progress)
    return ShapeStore.open(directory / name), skipped
