"""Time the voxelizer against mesh2sdf on one core, and measure the error of mesh → grid → mesh round trips.

python -m benchmarks.voxelize PATH... [--count 30] [--resolutions 64 128] [--chairs 40] [--seed 0]
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import KDTree
from trimesh import Trimesh

from shapewright.datasets.sources import MeshEntry, list_meshes, list_sweethome_meshes
from shapewright.errors import MeshError, ShapewrightError
from shapewright.geometry.grid import Tsdf, compute_iou
from shapewright.geometry.settings import GridSettings
from shapewright.geometry.topology import find_boundary_edges, weld_faces
from shapewright.geometry.voxelize import mesh_to_tsdf

ROUND_TRIP_COUNT = 5
ROUND_TRIP_RESOLUTION = 64


@dataclass(frozen=True)
class BaselineComparison:
    seconds: float
    baseline_seconds: float
    iou: float
    is_connected: bool  # mesh2sdf keeps only one component, so it is a valid reference only for connected shapes
    is_open: bool  # has boundary edges; mesh2sdf leaves a shell where Shapewright caps an opening


def list_mesh_entries(path: Path) -> list[MeshEntry]:
    is_sweethome = path.suffix.lower() == ".sh3f" or any(path.rglob("*.sh3f"))
    return list_sweethome_meshes(path) if is_sweethome else list_meshes(path)


def sample_meshes(entries: Sequence[MeshEntry], count: int, seed: int) -> list[Trimesh]:
    """Return a random sample of up to `count` readable meshes."""
    meshes: list[Trimesh] = []
    for index in np.random.default_rng(seed).permutation(len(entries)):
        if len(meshes) >= count:
            break
        try:
            meshes.append(entries[index].load())
        except MeshError as error:
            print(f"Skipped {entries[index].id}: {error}", file=sys.stderr)
    return meshes


def time_voxelization(mesh: Trimesh, resolution: int, settings: GridSettings) -> tuple[Tsdf, float]:
    """Return the grid and the process CPU time, which additional threads do not reduce."""
    start = time.process_time()
    tsdf = mesh_to_tsdf(mesh, resolution, settings)
    return tsdf, time.process_time() - start


def compare_with_baseline(mesh: Trimesh, resolution: int) -> BaselineComparison:
    tsdf, seconds = time_voxelization(mesh, resolution, GridSettings())
    baseline, baseline_seconds = time_voxelization(mesh, resolution, GridSettings(engine="mesh2sdf"))
    iou = compute_iou(tsdf.occupancy, baseline.occupancy)
    vertices = tsdf.frame.to_grid(mesh.vertices)
    is_open = len(find_boundary_edges(vertices, weld_faces(vertices, np.array(mesh.faces)))) > 0
    return BaselineComparison(seconds, baseline_seconds, iou, tsdf.pieces == 1, is_open)


def compute_surface_distances(mesh: Trimesh, points: np.ndarray, candidate_count: int = 16) -> np.ndarray:
    """Return an upper bound on each point's distance to `mesh`, from `candidate_count` nearby triangles."""
    samples, face_indices = trimesh.sample.sample_surface(mesh, 100_000, seed=0)[:2]
    candidate_faces = face_indices[KDTree(samples).query(points, candidate_count)[1].ravel()]
    repeated_points = np.repeat(points, candidate_count, axis=0)
    offsets = trimesh.triangles.closest_point(mesh.triangles[candidate_faces], repeated_points) - repeated_points
    return np.nanmin(np.linalg.norm(offsets, axis=1).reshape(-1, candidate_count), axis=1)


def measure_round_trip_error(mesh: Trimesh, resolution: int = ROUND_TRIP_RESOLUTION) -> float:
    """Return the median distance, in cells, from the reconstructed surface to `mesh`."""
    tsdf = mesh_to_tsdf(mesh, resolution)
    points = trimesh.sample.sample_surface(tsdf.to_mesh(), 2000, seed=0)[0]
    return float(np.median(compute_surface_distances(mesh, points)) * tsdf.frame.scale / tsdf.cell_size)


def measure_round_trip_volumes(mesh: Trimesh, resolution: int = ROUND_TRIP_RESOLUTION) -> list[float]:
    """Return the volume after each of `ROUND_TRIP_COUNT` consecutive round trips."""
    volumes = []
    for _ in range(ROUND_TRIP_COUNT):
        mesh = mesh_to_tsdf(mesh, resolution).to_mesh()
        volumes.append(float(mesh.volume))
    return volumes


def report_speed(meshes: Sequence[Trimesh], resolution: int) -> None:
    """Print the speedup over mesh2sdf and the occupancy IoU with it, for all meshes and for each subset."""
    comparisons = [compare_with_baseline(mesh, resolution) for mesh in meshes]
    subsets = {
        "all": comparisons,
        "open": [result for result in comparisons if result.is_open],
        "closed": [result for result in comparisons if not result.is_open],
        "connected": [result for result in comparisons if result.is_connected],
    }
    for name, results in subsets.items():
        if not results:
            continue
        seconds, baseline_seconds, ious = np.array([(r.seconds, r.baseline_seconds, r.iou) for r in results]).T
        speedups = baseline_seconds / seconds
        print(
            f"{resolution}³, {name} ({len(results)}): mean {seconds.mean() * 1000:.1f} ms, "
            f"mesh2sdf {baseline_seconds.mean():.2f} s: {baseline_seconds.sum() / seconds.sum():.0f}x "
            f"(median {np.median(speedups):.0f}x, min {speedups.min():.0f}x); "
            f"IoU mean {ious.mean():.4f}, median {np.median(ious):.4f}, min {ious.min():.4f}"
        )


def report_errors(meshes: Sequence[Trimesh]) -> None:
    errors = np.array([measure_round_trip_error(mesh) for mesh in meshes])
    print(
        f"Round trip at {ROUND_TRIP_RESOLUTION}³, median error in cells: median mesh {np.median(errors):.3f}, "
        f"worst mesh {errors.max():.3f}; {(errors <= 0.2).sum()} of {len(errors)} within 0.2"
    )


def report_volumes(chairs: Sequence[Trimesh]) -> None:
    """Print volume changes. An open mesh has no volume, so each chair is also compared with its first round trip."""
    changes_from_source, changes_from_first = [], []
    for chair in chairs:
        volumes = measure_round_trip_volumes(chair)
        changes_from_first.append(volumes[-1] / volumes[0] - 1)
        merged_mesh = Trimesh(chair.vertices, chair.faces)
        if merged_mesh.is_volume:
            changes_from_source.append(volumes[-1] / merged_mesh.volume - 1)
    for label, changes in (
        ("closed chairs, relative to the source", changes_from_source),
        ("chairs, relative to the first round trip", changes_from_first),
    ):
        if changes:
            print(
                f"Volume after {ROUND_TRIP_COUNT} round trips, {len(changes)} {label}: "
                f"median {np.median(changes):+.1%}, {min(changes):+.1%} to {max(changes):+.1%}; "
                f"{(np.abs(changes) <= 0.1).sum()} within 10%"
            )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path, help="directories or zips of meshes, or Sweet Home 3D libraries")
    parser.add_argument("--count", type=int, default=30, help="number of meshes to sample")
    parser.add_argument("--resolutions", type=int, nargs="*", default=[64, 128], help="pass none to skip mesh2sdf")
    parser.add_argument("--chairs", type=int, default=40, help='number of meshes with "chair" in their name to sample')
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    entries = [entry for path in options.paths for entry in list_mesh_entries(path)]
    meshes = sample_meshes(entries, options.count, options.seed)
    if not meshes:
        parser.error(f"no mesh was read from {', '.join(map(str, options.paths))} with --count {options.count}")
    face_counts = [len(mesh.faces) for mesh in meshes]
    print(
        f"{len(meshes)} of {len(entries)} meshes; faces: median {np.median(face_counts):,.0f}, max {max(face_counts):,}"
    )
    if options.resolutions:
        open_box = trimesh.creation.box()
        open_box.update_faces(open_box.face_normals[:, 1] > -0.5)
        compare_with_baseline(open_box, 32)  # warm-up: keeps compilation and imports out of the timings
    for resolution in options.resolutions:
        report_speed(meshes, resolution)
    report_errors(meshes)
    chairs = [entry for entry in entries if "chair" in (" ".join(entry.captions) or entry.name).lower()]
    report_volumes(sample_meshes(chairs, options.chairs, options.seed))


if __name__ == "__main__":
    try:
        main()
    except ShapewrightError as error:
        sys.exit(str(error))
