"""Points with normals on a mesh or a point cloud, from which its orientation is estimated."""

import math
from typing import NamedTuple, Self

import numpy as np
from trimesh import Trimesh

from shapewright.datasets.mesh_archive import Triangles
from shapewright.geometry.discs import Discs
from shapewright.geometry.grid import LONGEST_SIDE, Frame
from shapewright.geometry.orientation import AXES, build_axes
from shapewright.geometry.stray_geometry import remove_outlier_components

SAMPLE_COUNT = 6144
MIN_EXTENT = 0.01 * LONGEST_SIDE  # a flat shape is treated as this thick
MIN_GROUND_AREA_FRACTION = 0.35  # a plane twice as wide as a cube on it has 40% of their area
GROUND_THICKNESS = 0.03 * LONGEST_SIDE

_UNIFORMS = np.random.default_rng(0).random((3, SAMPLE_COUNT))


class SurfaceSamples(NamedTuple):
    points: np.ndarray  # float32 (SAMPLE_COUNT, 3), fitted to the grid
    normals: np.ndarray  # float32 (SAMPLE_COUNT, 3), of arbitrary sign, and zero where unknown

    @classmethod
    def fit(cls, points: np.ndarray, normals: np.ndarray) -> Self:
        frame = Frame.fit(points) if (points != points[0]).any() else Frame()
        return cls(frame.to_grid(points).astype(np.float32), normals.astype(np.float32))

    @property
    def extents(self) -> np.ndarray:
        return np.ptp(self.points.T.copy(), axis=1).clip(min=MIN_EXTENT)


def count_cells(indices: tuple[np.ndarray, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Return the number of samples in each cell of a grid of `shape`, from their `indices` along each axis."""
    return np.bincount(np.ravel_multi_index(indices, shape), minlength=math.prod(shape)).reshape(shape)


def sample_triangles(vertices: np.ndarray, faces: np.ndarray) -> SurfaceSamples:
    """Sample uniformly by area, stratified over the faces. A rotated mesh gives the same samples, rotated."""
    corners = vertices[faces].astype(np.float32)
    edges = corners[:, 1:] - corners[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=1) + 1e-30  # a mesh may have only degenerate faces
    cumulative_areas = np.cumsum(areas, dtype=np.float64)
    quantiles = (np.arange(SAMPLE_COUNT) + _UNIFORMS[0]) / SAMPLE_COUNT
    indices = np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
    weights = np.where(_UNIFORMS[1] + _UNIFORMS[2] > 1, 1 - _UNIFORMS[1:], _UNIFORMS[1:])
    points = corners[indices, 0] + np.einsum("kn,nkd->nd", weights, edges[indices])
    return SurfaceSamples.fit(points, normals[indices] / areas[indices, None])


def sample_mesh(vertices: np.ndarray, faces: np.ndarray) -> SurfaceSamples:
    """Sample a mesh in grid coordinates, without a ground plane along any of the six directions."""
    samples = sample_triangles(vertices, faces)
    for name, up in AXES.items():
        heights = samples.points @ up
        if (heights < heights.min() + GROUND_THICKNESS).mean() >= MIN_GROUND_AREA_FRACTION:
            mesh, _ = remove_outlier_components(Trimesh(vertices, faces, process=False), build_axes(name, None))
            if len(mesh.faces) < len(faces):
                return sample_triangles(np.asarray(mesh.vertices), np.asarray(mesh.faces))
    return samples


def sample_discs(discs: Discs) -> SurfaceSamples:
    indices = np.resize(np.random.default_rng(0).permutation(len(discs.centers)), SAMPLE_COUNT)
    return SurfaceSamples.fit(discs.centers[indices], discs.normals[indices])


def sample_shape(shape: Triangles | Discs) -> SurfaceSamples:
    """Sample a mesh or a point cloud in grid coordinates."""
    return sample_mesh(*shape) if isinstance(shape, Triangles) else sample_discs(shape)
