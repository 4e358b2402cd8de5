"""Read each source mesh or point cloud once, normalize it to the grid and write it to a mesh archive."""

import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
from trimesh import Trimesh

from shapewright.datasets.duplicates import compute_cloud_signature, compute_signature, hash_cloud, hash_mesh
from shapewright.datasets.mesh_archive import serialize_discs, serialize_mesh
from shapewright.datasets.orientation.descriptors import describe_shape
from shapewright.datasets.sources import MeshEntry, partition_entries
from shapewright.datasets.splits import LockKeys
from shapewright.errors import MeshError
from shapewright.geometry.coordinates import CoordinateSystem, get_coordinate_system, parse_file_format
from shapewright.geometry.dense_clouds import convert_cloud_to_discs
from shapewright.geometry.grid import Frame
from shapewright.geometry.orientation import build_axes
from shapewright.geometry.stray_geometry import remove_outlier_components
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.progress import Progress, track_progress
from shapewright.runtime.resources import get_mesh_timeout
from shapewright.runtime.workers import count_processes, map_jobs

SHAPE_COLUMNS = ["id", "category", "mesh", "centre", "scale", "axes"]
DUPLICATE_DETECTION_COLUMNS = ["geometry_hash", "lock_keys", "signature"]
COLUMNS = [*SHAPE_COLUMNS, "source", "warning", *DUPLICATE_DETECTION_COLUMNS]
MESHES_PER_PROCESS = 50  # fewer do not amortize the start of a worker process


class NormalizedShape(NamedTuple):
    content: bytes  # its member of the archive
    frame: Frame
    source: CoordinateSystem
    warning: str | None
    geometry_hash: str
    lock_keys: LockKeys
    signature: np.ndarray


def fit_to_grid(mesh: Trimesh, axes: np.ndarray) -> tuple[Frame, np.ndarray, np.ndarray]:
    """Return the frame that fits `mesh` to the grid, its referenced vertices in grid coordinates, and its faces."""
    is_referenced = np.zeros(len(mesh.vertices), bool)
    is_referenced[mesh.faces] = True
    vertices = np.asarray(mesh.vertices)[is_referenced]
    frame = Frame.fit(vertices, axes)
    return frame, frame.to_grid(vertices), (np.cumsum(is_referenced) - 1)[mesh.faces]


def compute_lock_keys(entry: MeshEntry, hash_geometry: Callable[[np.ndarray], str]) -> LockKeys:
    """`hash_geometry(axes)` hashes the source geometry after fitting it to the grid with those axes."""
    orientations = [("+y", None), (entry.up or "+y", entry.front), ("+z", None)]
    hashes = {pair: hash_geometry(build_axes(*pair)) for pair in set(orientations)}
    return LockKeys(*(hashes[pair] for pair in orientations))


def normalize_mesh(source_mesh: Trimesh, entry: MeshEntry) -> NormalizedShape:
    entry = replace(entry, up=entry.up or source_mesh.metadata.get("up", ""))  # a DAE file declares its up axis
    lock_keys = compute_lock_keys(entry, lambda axes: hash_mesh(*fit_to_grid(source_mesh, axes)[1:]))
    mesh, warning = remove_outlier_components(source_mesh, entry.axes)
    frame, vertices, faces = fit_to_grid(mesh, entry.axes)
    source = get_coordinate_system(source_mesh, PurePosixPath(entry.name).suffix)
    if entry.up:  # `axes` already maps this up axis to +Y
        source = source._replace(up=None)
    geometry_hash = lock_keys.oriented if mesh is source_mesh else hash_mesh(vertices, faces)
    content, signature = serialize_mesh(vertices, faces), compute_signature(vertices, faces)
    return NormalizedShape(content, frame, source, warning, geometry_hash, lock_keys, signature)


def normalize_cloud(points: np.ndarray, entry: MeshEntry) -> NormalizedShape:
    source_discs, warning = convert_cloud_to_discs(points)
    centers = source_discs.centers
    lock_keys = compute_lock_keys(entry, lambda axes: hash_cloud(Frame.fit(centers, axes).to_grid(centers)))
    frame = Frame.fit(centers, entry.axes)
    discs = source_discs.to_grid(frame)
    content, signature = serialize_discs(discs), compute_cloud_signature(discs)
    source = CoordinateSystem(parse_file_format(PurePosixPath(entry.name).suffix))
    return NormalizedShape(content, frame, source, warning, lock_keys.oriented, lock_keys, signature)


def normalize_entry(entry: MeshEntry, with_descriptor: bool = False) -> tuple[dict[str, object], bytes]:
    """Load `entry`, remove outliers and map it to grid coordinates. Return its row and its serialization."""
    source = entry.load()
    shape = normalize_mesh(source, entry) if isinstance(source, Trimesh) else normalize_cloud(source, entry)
    row = {
        "id": entry.id,
        "category": entry.category,
        "mesh": compute_digest(shape.content),
        "centre": shape.frame.center,
        "scale": shape.frame.scale,
        "axes": shape.frame.axes,
        "source": shape.source._asdict(),
        "warning": shape.warning or "",
        "geometry_hash": shape.geometry_hash,
        "lock_keys": shape.lock_keys,
        "signature": shape.signature,
    }
    if with_descriptor:
        row["descriptor"] = None if entry.has_known_axes else describe_shape(shape.content)
    return row, shape.content


def ingest_meshes(
    entries: Sequence[MeshEntry],
    archive_path: Path,
    progress: Progress,
    with_descriptors: bool = False,
    label: str = "Reading meshes",
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Write the mesh archive. Return a row of COLUMNS for each usable mesh, and (name, reason) for each other one.

    `with_descriptors` adds the column `descriptor`, which is None for an entry with known axes.
    """
    (entries, skipped), rows, written_keys = partition_entries(entries), [], set()
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive_path, "w") as archive:
        process_count = count_processes(len(entries), MESHES_PER_PROCESS)
        normalize = partial(normalize_entry, with_descriptor=with_descriptors)
        results = map_jobs(normalize, entries, process_count, get_mesh_timeout())
        results = track_progress(results, len(entries), label, progress)
        for result, entry in zip(results, entries, strict=True):
            if isinstance(result, MeshError):
                skipped.append((entry.name, str(result)))
                continue
            row, content = result
            rows.append(row)
            if row["mesh"] not in written_keys:
                written_keys.add(row["mesh"])
                archive.writestr(zipfile.ZipInfo(str(row["mesh"])), content)
    return pd.DataFrame(rows, columns=[*COLUMNS, "descriptor"] if with_descriptors else COLUMNS), skipped


def list_warnings(meshes: pd.DataFrame, entries: Sequence[MeshEntry]) -> list[tuple[str, str]]:
    """Return (name, message) for each row of `meshes` that has, or had, a ground plane, stray geometry or outliers."""
    warnings = dict(zip(meshes["id"], meshes["warning"], strict=True))
    return [(entry.name, warnings[entry.id]) for entry in entries if warnings.get(entry.id)]
