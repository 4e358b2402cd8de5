"""Score a directory of generated meshes or point clouds against a directory of references."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from shapewright.config.choices import Normalization
from shapewright.datasets.source_files import explain_unsupported_format, list_files
from shapewright.errors import MeshError, ShapewrightError
from shapewright.evaluation.directory_axes import SET_NAMES, Alignment, align_sets
from shapewright.geometry.cloud_files import CLOUD_SUFFIXES, is_cloud_file, read_cloud
from shapewright.geometry.clouds import resample_points
from shapewright.geometry.grid import Frame
from shapewright.geometry.reading import MESH_SUFFIXES, read_mesh
from shapewright.metrics.copies import Copies, find_copies
from shapewright.metrics.distances import estimate_cpu_memory
from shapewright.metrics.outer_surface import sample_outer_surface
from shapewright.metrics.sets import MIN_SHAPE_COUNT, CloudSet, SetReport, score_sets
from shapewright.metrics.settings import SetSettings
from shapewright.runtime.progress import Progress, ignore_progress, track_progress
from shapewright.runtime.resources import get_host_memory, get_mesh_timeout
from shapewright.runtime.workers import map_jobs

SHAPE_SUFFIXES = MESH_SUFFIXES | CLOUD_SUFFIXES
NO_CATEGORY = "(none)"

_SHAPES_PER_PROCESS = 100  # amortizes the start of a worker process


@dataclass(frozen=True)
class ShapeDirectory:
    """The shapes of a directory, named by relative path. The cloud of an unreadable generated file is None."""

    path: Path
    names: list[str]
    clouds: list[np.ndarray | None]
    read_errors: dict[str, str]  # by name
    skip_reasons: dict[str, str]  # of files in unsupported 3D formats, which are not counted as shapes
    sparse_cloud_count: int  # clouds with fewer than `settings.points` points, which are repeated

    def to_cloud_set(self, by_category: bool) -> CloudSet:
        categories = [name.split("/")[0] if "/" in name else NO_CATEGORY for name in self.names]
        return CloudSet(self.clouds, categories if by_category else None)


@dataclass(frozen=True)
class DirectoryReport:
    directories: dict[str, ShapeDirectory]  # "generated", "reference" and optionally "training"
    sets: SetReport
    copies: Copies | None
    alignments: list[Alignment]

    def list_copies(self) -> dict[str, str]:
        """Map each generated file that is flagged as a copy to its nearest training file."""
        if self.copies is None:
            return {}
        training_names = self.directories["training"].names
        samples = zip(self.directories["generated"].names, self.copies.flagged, self.copies.nearest, strict=True)
        return {name: training_names[index] for name, flagged, index in samples if flagged and index >= 0}

    def as_dict(self) -> dict[str, Any]:
        report = self.sets.as_dict()
        if self.copies is not None:
            share = self.copies.share.as_dict()
            report["copies"] = {"share": share, **self.copies.protocol, "files": self.list_copies()}
        report["alignment"] = [alignment.as_dict() for alignment in self.alignments]
        report["folders"] = {
            set_name: {
                "path": str(directory.path),
                "unreadable": directory.read_errors,
                "skipped": directory.skip_reasons,
                "sparse_clouds": directory.sparse_cloud_count,
            }
            for set_name, directory in self.directories.items()
        }
        return report


def score_directories(
    generated: Path,
    reference: Path,
    settings: SetSettings,
    *,
    training: Path | None = None,
    by_category: bool = False,
    declared_axes: Mapping[str, np.ndarray] | None = None,
    cache: Path | None = None,
    device: str | None = None,
    progress: Progress = ignore_progress,
) -> DirectoryReport:
    """Run `score_sets`, and with `training` also `find_copies`. Categories are first-level subdirectories.

    All shapes are rotated into the coordinates of the references: by `declared_axes` (see `parse_axis_options`) for the
    sets that it names, and otherwise by an estimate.
    """
    paths = {name: path for name, path in zip(SET_NAMES, (generated, reference, training), strict=True) if path}
    listings = {name: _list_shape_files(path) for name, path in paths.items()}
    _check_memory(sum(len(names) for names, _ in listings.values()), settings, counts_copies=training is not None)
    directories = {
        name: _read_directory(path, *listings[name], name, settings, progress) for name, path in paths.items()
    }
    shapes = {name: dict(zip(entry.names, entry.clouds, strict=True)) for name, entry in directories.items()}
    alignments = align_sets(shapes, declared_axes or {})
    for alignment in filter(lambda alignment: alignment.is_rotated, alignments):
        clouds = directories[alignment.set_name].clouds
        for cloud in (clouds[index] for index in alignment.indices):
            assert cloud is not None
            cloud[:] = cloud @ alignment.rotation.T
    sets = {name: directory.to_cloud_set(by_category) for name, directory in directories.items()}
    report = score_sets(
        sets["generated"],
        sets["reference"],
        settings,
        training=sets.get("training"),
        cache=cache,
        device=device,
        progress=progress,
    )
    if training is None:
        return DirectoryReport(directories, report, None, alignments)
    copies = find_copies(
        sets["generated"].clouds, sets["reference"].clouds, sets["training"].clouds, settings, progress
    )
    return DirectoryReport(directories, report, copies, alignments)


def _list_shape_files(directory: Path) -> tuple[list[str], dict[str, str]]:
    """Return the names of the shape files, and the reason for skipping each file in an unsupported 3D format."""
    if not directory.is_dir():
        raise ShapewrightError(f"{directory} is not a directory. Pass a directory of meshes or point clouds.")
    names, skip_reasons = [], {}
    for path in (path.relative_to(directory) for path in list_files(directory)):
        if any(part.startswith(".") for part in path.parts):
            continue
        if path.suffix.lower() in SHAPE_SUFFIXES:
            names.append(path.as_posix())
        elif reason := explain_unsupported_format(path.suffix):
            skip_reasons[path.as_posix()] = reason
    if len(names) < MIN_SHAPE_COUNT:
        raise ShapewrightError(
            f"{directory}: set metrics need at least {MIN_SHAPE_COUNT} shape files, found {len(names)}.\n"
            f"Shape files may be at any depth, and must end in {', '.join(sorted(SHAPE_SUFFIXES))}."
            + "".join(f"\n{reason}." for reason in sorted(set(skip_reasons.values())))
        )
    return sorted(names), skip_reasons


def _check_memory(shape_count: int, settings: SetSettings, counts_copies: bool) -> None:
    """Reject point counts that cannot fit in memory, before any file is read."""
    # The dense clouds are held once. `find_copies` adds a normalized and a partitioned copy of them.
    cloud_bytes = shape_count * settings.dense_point_count * 3 * 4 * (3 if counts_copies else 1)
    matrix_bytes = max(estimate_cpu_memory(name, settings.get_point_count(name)) for name in settings.distances)
    if cloud_bytes + matrix_bytes > (available_bytes := get_host_memory()):
        raise ShapewrightError(
            f"--points {settings.points} needs about {(cloud_bytes + matrix_bytes) / 1e9:.1f} GB of memory for "
            f"{shape_count} shapes, and {available_bytes / 1e9:.1f} GB is available.\n"
            f"Lower {'--emd-points' if matrix_bytes > cloud_bytes else '--points'}."
        )


def _read_directory(
    path: Path, names: list[str], skip_reasons: dict[str, str], set_name: str, settings: SetSettings, progress: Progress
) -> ShapeDirectory:
    clouds: dict[str, np.ndarray | None] = {}
    read_errors = {}
    jobs = [(path / name, (settings.seed, SET_NAMES.index(set_name), index)) for index, name in enumerate(names)]
    process_count = len(jobs) // _SHAPES_PER_PROCESS
    results = map_jobs(
        partial(_read_points, settings), jobs, process_count if process_count > 1 else 0, get_mesh_timeout()
    )
    for name, result in zip(
        names, track_progress(results, len(jobs), f"reading {set_name} shapes", progress), strict=True
    ):
        if not isinstance(result, MeshError):
            clouds[name] = result
            continue
        read_errors[name] = str(result)
        if set_name == "generated":
            clouds[name] = None
    if len(clouds) < MIN_SHAPE_COUNT:
        name, message = next(iter(read_errors.items()))
        raise ShapewrightError(
            f"{path}: only {len(clouds)} of {len(names)} shape files are readable (first error: {name}: {message}).\n"
            f"Set metrics need at least {MIN_SHAPE_COUNT} {set_name} shapes."
        )
    sparse_cloud_count = sum(cloud is not None and len(cloud) < settings.points for cloud in clouds.values())
    return ShapeDirectory(path, list(clouds), list(clouds.values()), read_errors, skip_reasons, sparse_cloud_count)


def _read_points(settings: SetSettings, job: tuple[Path, tuple[int, ...]]) -> np.ndarray:
    path, seed = job
    if is_cloud_file(path):
        points = read_cloud(path)
        points = resample_points(points, min(len(points), settings.dense_point_count), seed)
    else:
        points = sample_outer_surface(read_mesh(path), settings.dense_point_count, seed)
    if settings.normalise is not Normalization.NONE:  # in float32, a shape far from the origin would lose detail
        points = Frame.fit(points).to_grid(points)
    return points.astype(np.float32)
