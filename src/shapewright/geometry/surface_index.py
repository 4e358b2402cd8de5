"""Closest-point queries on a triangle soup in grid coordinates, through dense samples of its surface."""

import numpy as np
import trimesh
from scipy.spatial import KDTree
from trimesh import Trimesh

from shapewright.errors import MeshError

MAX_SAMPLE_COUNT = 400_000
CANDIDATE_COUNT = 4  # nearest samples, whose triangles are compared exactly


class SurfaceIndex:
    """`density` is the number of samples for each unit of area."""

    def __init__(self, mesh: Trimesh, density: float) -> None:
        if not 0 < mesh.area < np.inf:
            raise MeshError("it has no surface area to sample")
        count = int(np.clip(density * mesh.area, CANDIDATE_COUNT, MAX_SAMPLE_COUNT))
        points, self.face_indices = trimesh.sample.sample_surface(mesh, count, seed=0)
        self.points, self.triangles = np.asarray(points), np.asarray(mesh.triangles)
        self.normals = trimesh.util.unitize(np.asarray(mesh.triangles_cross)[self.face_indices])
        self.tree = KDTree(self.points, balanced_tree=False, compact_nodes=False)

    def find_closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the closest surface point to each of `points` (n, 3), and its face's unit normal, of either sign."""
        candidates = self.tree.query(points, CANDIDATE_COUNT)[1]
        triangles, queries = self.triangles[self.face_indices[candidates.ravel()]], points.repeat(CANDIDATE_COUNT, 0)
        with np.errstate(all="ignore"):
            closest = trimesh.triangles.closest_point(triangles, queries)
        distances = np.linalg.norm(closest - queries, axis=1).reshape(candidates.shape)
        # Faces that share the closest edge tie, and the one with the nearest sample wins.
        best = np.nan_to_num(distances.round(7), nan=np.inf).argmin(1) + CANDIDATE_COUNT * np.arange(len(points))
        return closest[best], self.normals[candidates.ravel()[best]]
