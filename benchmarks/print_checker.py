"""Check an STL file for printing without any Shapewright code: CGAL and ray casting through libigl, and PrusaSlicer."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import Delaunay, QhullError

FIRST_LAYER_MM = 0.2
RANDOM_RAY_COUNT = 10_000  # in addition to one from the center of every face
MAX_WALL_ANGLE = 45  # degrees between the two sides of a wall
FOOT_CUT_HEIGHTS = 0.025, 0.05, 0.075  # fractions of the longest side
MIN_FOOT_LENGTH = 0.02  # below the cut, as a fraction of the longest side


class FileCheck(NamedTuple):
    longest_side_mm: float
    is_watertight: bool
    component_count: int
    intersecting_pair_count: int
    thinnest_wall_mm: float
    thin_ray_percentage: float  # of the random rays that are shorter than the minimum wall, at any exit angle
    highest_foot_mm: float
    contact_area_mm2: float
    is_balanced: bool  # the center of mass is above the convex hull of the first layer


def check_file(path: Path, min_wall_mm: float) -> FileCheck:
    import igl
    from igl.copyleft.cgal import remesh_self_intersections

    mesh = trimesh.load_mesh(path)
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    points, face_indices = trimesh.sample.sample_surface(mesh, RANDOM_RAY_COUNT, seed=0)[:2]
    directions = -mesh.face_normals[np.concatenate([face_indices, np.arange(len(faces))])]
    tree = igl.AABB()
    tree.init(vertices, faces)
    origins = np.concatenate([points, mesh.triangles_center]) + 1e-7 * directions
    hit_faces, lengths, _ = tree.intersect_ray_first(vertices, faces, origins, directions)
    exit_cosines = (directions * mesh.face_normals[hit_faces]).sum(axis=1)
    is_wall = (hit_faces >= 0) & (exit_cosines > np.cos(np.radians(MAX_WALL_ANGLE)))
    is_contact = (mesh.triangles[..., 2] <= FIRST_LAYER_MM).all(axis=1) & (mesh.face_normals[:, 2] < 0)
    try:
        is_balanced = Delaunay(vertices[vertices[:, 2] <= FIRST_LAYER_MM, :2]).find_simplex(mesh.center_mass[:2]) >= 0
    except (QhullError, ValueError):
        is_balanced = False
    return FileCheck(
        float(mesh.extents.max()),
        bool(mesh.is_volume),
        int(mesh.body_count),
        len(remesh_self_intersections(vertices, faces, detect_only=True)[2]),
        float(lengths[is_wall].min()),
        float(100 * (lengths[:RANDOM_RAY_COUNT] < min_wall_mm).mean()),
        find_highest_foot(mesh),
        float(-(mesh.area_faces * mesh.face_normals[:, 2])[is_contact].sum()),
        bool(is_balanced),
    )


def find_highest_foot(mesh: trimesh.Trimesh) -> float:
    """Return the largest gap under a foot: a part that a low horizontal cut would separate from the rest."""
    heights, size, gaps = mesh.vertices[:, 2], mesh.extents.max(), [0.0]
    for cut_height in size * np.array(FOOT_CUT_HEIGHTS):
        edges = mesh.edges[(heights[mesh.edges] < cut_height).all(axis=1)]
        bottoms = [heights[part].min() for part in trimesh.graph.connected_components(edges)]
        gaps += [bottom for bottom in bottoms if bottom < cut_height - MIN_FOOT_LENGTH * size]
    return float(max(gaps))


def list_slicer_problems(path: Path) -> list[str]:
    """Slice `path` in layers of 0.2 mm, and return each repair, empty-layer warning or failure of PrusaSlicer."""
    gcode_path, layer_height = path.with_suffix(".gcode"), str(FIRST_LAYER_MM)
    options = ["--layer-height", layer_height, "--first-layer-height", layer_height, "--output", str(gcode_path)]
    command = [
        "prusa-slicer",
        "--datadir",
        str(path.parent / "slicer"),
        "--info",
        "--export-gcode",
        *options,
        str(path),
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    output = result.stdout + result.stderr
    pattern = r"(?im)^.*(?:manifold = no|_(?:edges|facets|fixed|removed|reversed|added) = [1-9]|empty layer).*$"
    problems = [line for line in re.findall(pattern, output) if not line.startswith("number_of_facets")]
    if result.returncode or "manifold = " not in output or not gcode_path.is_file():
        problems.append(f"exit status {result.returncode}: {output.strip()[-200:]}")
    return problems
