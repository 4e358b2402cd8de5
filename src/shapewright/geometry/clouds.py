"""Sample and align point clouds. A MeshError gives only the reason; the caller adds the name of the input."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import trimesh
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from trimesh import Trimesh

from shapewright.errors import MeshError

Seed = int | Sequence[int]

NORMAL_NEIGHBOR_COUNT = 24
NORMAL_SPREAD = np.radians(12)  # angular scatter of the estimated normals of a planar surface
MIN_ALIGNMENT_GAIN = 2.0  # factor by which a rotation must improve the alignment score to be applied


def sample_surface(mesh: Trimesh, count: int, seed: Seed) -> np.ndarray:
    """Return `count` independent points, uniform by area, as float32 (count, 3)."""
    if not 0 < mesh.area < np.inf:
        raise MeshError("it has no surface area to sample")
    return np.array(trimesh.sample.sample_surface(mesh, count, seed=seed)[0], dtype=np.float32)


def resample_points(points: np.ndarray, count: int, seed: Seed) -> np.ndarray:
    """Return exactly `count` points: a random subset, or all points repeated as evenly as possible."""
    if len(points) == count:
        return points
    return points[np.resize(np.random.default_rng(seed).permutation(len(points)), count)]


def estimate_aligned_axes(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return the axes nearest to `axes` that align with a tilted scan's planes, or `axes` if the gain is small."""
    neighborhoods = points[KDTree(points).query(points[:1000], NORMAL_NEIGHBOR_COUNT)[1]]
    neighborhoods = neighborhoods - neighborhoods.mean(1, keepdims=True)
    normals = np.linalg.eigh(neighborhoods.transpose(0, 2, 1) @ neighborhoods)[1][..., 0] @ axes.T

    def score_alignment(rotation_vector: np.ndarray) -> float:
        """Count the second-best axis twice, because one axis leaves the rotation about it undetermined."""
        cosines = np.abs(Rotation.from_rotvec(rotation_vector).apply(normals))
        aligned_fractions = np.sort(np.exp(2 * (cosines - 1) / NORMAL_SPREAD**2).mean(0))
        return float(aligned_fractions.sum() + aligned_fractions[1])

    initial_rotation = max(Rotation.random(1500, 0).as_rotvec(), key=score_alignment)
    best_rotation = minimize(lambda rotation: -score_alignment(rotation), initial_rotation, method="Nelder-Mead").x
    if score_alignment(best_rotation) < MIN_ALIGNMENT_GAIN * score_alignment(np.zeros(3)):
        return axes
    equivalent_rotations = Rotation.create_group("O") * Rotation.from_rotvec(best_rotation)
    return equivalent_rotations[int(equivalent_rotations.magnitude().argmin())].as_matrix() @ axes
