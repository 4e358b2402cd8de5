"""How closely a mesh reproduces the normals and the sharp edges of its source. Both are in grid coordinates."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from trimesh import Trimesh

from shapewright.geometry.grid import LONGEST_SIDE
from shapewright.geometry.surface_index import SurfaceIndex
from shapewright.metrics.outer_surface import create_outer_filter

SAMPLE_DENSITY = 20_000  # about four other samples within EDGE_RADIUS
NORMAL_SAMPLE_COUNT = 5000
MAX_NORMAL_ERROR = np.radians(5)
EDGE_RADIUS, MIN_EDGE_ANGLE = 0.005 * LONGEST_SIDE, np.radians(45)
EDGE_MATCH_DISTANCE = 0.01 * LONGEST_SIDE
MIN_EDGE_SAMPLE_COUNT = 50  # a source with fewer has no edge score


class Sharpness(NamedTuple):
    normal_acc: float  # percent of the mesh's area
    edge_fscore: float | None


def find_edge_points(surface: SurfaceIndex) -> np.ndarray:
    """Return the samples within `EDGE_RADIUS` of one whose plane differs by `MIN_EDGE_ANGLE` or more.

    Samples also find the creases where two parts of a triangle soup intersect, which are not edges of any face.
    """
    pairs = surface.tree.query_pairs(EDGE_RADIUS, output_type="ndarray")
    cosines = np.abs(np.vecdot(surface.normals[pairs[:, 0]], surface.normals[pairs[:, 1]]))
    return surface.points[np.unique(pairs[cosines < np.cos(MIN_EDGE_ANGLE)])]


def compute_match_fraction(points: np.ndarray, targets: np.ndarray) -> float:
    distances = KDTree(targets).query(points, distance_upper_bound=EDGE_MATCH_DISTANCE)[0]
    return np.count_nonzero(np.isfinite(distances)) / max(len(points), 1)


class SharpnessReference:
    """A source mesh, prepared for scoring any number of meshes against it. Face winding is ignored."""

    def __init__(self, source: Trimesh) -> None:
        self.surface = SurfaceIndex(source, SAMPLE_DENSITY)
        self.edge_points = create_outer_filter(source)(find_edge_points(self.surface))

    def score_mesh(self, mesh: Trimesh) -> Sharpness:
        surface = SurfaceIndex(mesh, SAMPLE_DENSITY)
        source_normals = self.surface.find_closest(surface.points[:NORMAL_SAMPLE_COUNT])[1]
        cosines = np.abs(np.vecdot(source_normals, surface.normals[:NORMAL_SAMPLE_COUNT]))
        normal_accuracy = 100 * float(np.mean(cosines > np.cos(MAX_NORMAL_ERROR)))
        if len(self.edge_points) < MIN_EDGE_SAMPLE_COUNT:
            return Sharpness(normal_accuracy, None)
        edge_points = find_edge_points(surface)
        precision = compute_match_fraction(edge_points, self.edge_points)
        recall = compute_match_fraction(self.edge_points, edge_points)
        return Sharpness(normal_accuracy, 2 * precision * recall / max(precision + recall, 1e-12))
