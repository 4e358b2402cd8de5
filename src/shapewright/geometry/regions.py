"""Regions of the grid bounded by planes, and clipping and capping of meshes against them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from trimesh import Trimesh
from trimesh.grouping import group_rows
from trimesh.intersections import slice_faces_plane

from shapewright.errors import ShapewrightError
from shapewright.geometry.grid import Frame, index_to_grid_coordinates

Box = str | Sequence[float]

MAX_DEPTH = 8.0  # exceeds every distance within the grid
MAX_BOUNDARY_DEPTH = 0.15  # a cut made by deleting whole faces leaves a boundary up to this far inside the region
HALF_SPACE_NORMALS = {
    "top": (0, 1, 0),
    "bottom": (0, -1, 0),
    "left": (-1, 0, 0),
    "right": (1, 0, 0),
    "front": (0, 0, 1),
    "back": (0, 0, -1),
}


@dataclass(frozen=True)
class Region:
    """A union of convex polytopes. Each is an (n, 4) array of planes: inward unit normal, then depth of the origin."""

    polytopes: tuple[np.ndarray, ...]

    def compute_depth(self, points: np.ndarray) -> np.ndarray:
        """Return the signed depth of `points` (n, 3): positive inside the region and negative outside."""
        depths = np.full(len(points), -MAX_DEPTH, np.float32)
        for planes in self.polytopes:
            np.maximum(depths, (planes[:, :3] @ points.T + planes[:, 3:]).min(0, initial=MAX_DEPTH), out=depths)
        return depths

    def compute_cell_depths(self, resolution: int) -> np.ndarray:
        """Return the signed depth of every sample of a grid, in cells."""
        points = index_to_grid_coordinates(np.indices((resolution,) * 3, np.float32).reshape(3, -1).T, resolution)
        return self.compute_depth(points).reshape((resolution,) * 3) * (resolution / 2)

    def __and__(self, other: "Region") -> "Region":
        return Region(tuple(np.concatenate([left, right]) for left in self.polytopes for right in other.polytopes))


FULL_REGION, EMPTY_REGION = Region((np.empty((0, 4)),)), Region(())


def compute_box_planes(corners: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return (2, 3, 4): the lower and upper planes of a box whose `corners` are measured along the rows of `axes`."""
    return np.array([np.column_stack([axes, -corners[0]]), np.column_stack([-axes, corners[1]])])


def parse_box_corners(box: Box, error_prefix: str) -> np.ndarray:
    """Return the lower and upper corner (2, 3) from six numbers that give any two opposite corners."""
    try:
        numbers = re.split(r"[\s,;]+", box.replace("−", "-").strip("[]() ")) if isinstance(box, str) else box
        corners = np.array(numbers, dtype=float).reshape(2, 3)
    except (ValueError, TypeError):
        corners = np.full((2, 3), np.nan)
    if np.isnan(corners).any():
        raise ShapewrightError(f'{error_prefix} or a box x0,y0,z0,x1,y1,z1 in the input\'s units, not "{box}".')
    return np.sort(corners, axis=0)


def parse_keep_region(keep: Box | Sequence[Box], frame: Frame) -> Region:
    """Return the union of `keep`: named halves of the upright complete shape, and boxes in source coordinates."""
    is_list = not isinstance(keep, str) and all(isinstance(item, str) or np.size(item) == 6 for item in keep)
    polytopes = []
    for item in keep if is_list else [keep]:
        if isinstance(item, str) and item.strip().lower() in HALF_SPACE_NORMALS:
            polytopes.append(np.array([[*HALF_SPACE_NORMALS[item.strip().lower()], 0.0]]))
        else:
            corners = parse_box_corners(item, f"--keep takes {', '.join(HALF_SPACE_NORMALS)}")  # type: ignore[arg-type]
            corners = ((corners - frame.center) * frame.scale).clip(-MAX_DEPTH, MAX_DEPTH)
            polytopes.append(compute_box_planes(corners, np.transpose(frame.axes)).reshape(6, 4))
    return Region(tuple(polytopes))


def clip_mesh(mesh: Trimesh, planes: np.ndarray) -> Trimesh:
    """Return the part of `mesh` inside the polytope `planes`, without capping the cuts."""
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    for plane in planes:
        vertices, faces, _ = slice_faces_plane(vertices, faces, plane[:3], -plane[3] * plane[:3])
    return Trimesh(vertices, faces, process=False)


def cap_boundary_loops(mesh: Trimesh, region: Region) -> Trimesh:
    """Close each boundary loop at the border of `region` with a triangle fan, so that a cut solid stays solid."""
    welded = Trimesh(mesh.vertices.round(6), mesh.faces)
    welded.update_faces(welded.unique_faces() & welded.nondegenerate_faces())
    edges = welded.edges[group_rows(welded.edges_sorted, require_count=1)].reshape(-1, 2)
    edges = edges[(region.compute_depth(welded.vertices)[edges] < MAX_BOUNDARY_DEPTH).all(1)]
    if not len(edges):
        return mesh
    vertex_count = len(welded.vertices)
    adjacency = coo_array((np.ones(len(edges)), edges.T), (vertex_count, vertex_count))
    _, vertex_labels = connected_components(adjacency, directed=False)
    _, loop_indices = np.unique(vertex_labels[edges[:, 0]], return_inverse=True)
    sums = np.column_stack([np.bincount(loop_indices, column) for column in welded.vertices[edges[:, 0]].T])
    centroids = sums / np.bincount(loop_indices)[:, None]
    caps = np.column_stack([edges[:, ::-1], vertex_count + loop_indices])
    return Trimesh(np.concatenate([welded.vertices, centroids]), np.concatenate([welded.faces, caps]), process=False)
