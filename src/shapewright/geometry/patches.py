"""Group the faces of a surface into patches, one for each cell of the 64³ grid, and sample the field around each.

Each patch is expressed in its own frame, one of the 48 symmetries of the grid, in which its mean normal has
x ≥ y ≥ z ≥ 0. A network that reads patches is therefore equivariant to those symmetries without learning them.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

from shapewright.config.networks import FACE_FEATURE_COUNT
from shapewright.geometry.jit import kernel
from shapewright.geometry.surface import InsetSurface
from shapewright.geometry.topology import compute_area_vector

PATCH_RESOLUTION = 64
FIELD_TRUNCATION = 1.5  # cells of the shape's own grid
# The stride and the radii along x, y and z of each stencil, in cells. It reads the field blurred to its stride.
STENCILS = (1, (3, 2, 2)), (2, (2, 2, 2)), (4, (1, 2, 2))
STENCIL_OFFSETS = np.array(
    [
        (level, *(stride * np.array(offset)))
        for level, (stride, radii) in enumerate(STENCILS)
        for offset in product(*(range(-radius, radius + 1) for radius in radii))
    ]
)
_MARGIN = int(STENCIL_OFFSETS.max()) + 1


class Patches(NamedTuple):
    """Lengths are in cells of the 64³ grid."""

    features: np.ndarray  # float32 (patches, PATCH_FEATURE_COUNT), in [0, 1]: the stencils, and 1 for a 128³ grid
    face_features: np.ndarray  # float32 (faces, FACE_FEATURE_COUNT): 1, the center, its inset and the normal
    patch_indices: np.ndarray  # (faces,)
    axes: np.ndarray  # (faces, 3): the grid axis of each axis of the patch's frame
    signs: np.ndarray  # (faces, 3): its direction

    def to_patch_frame(self, vectors: np.ndarray) -> np.ndarray:
        """Transform one vector for each face."""
        return np.take_along_axis(vectors, self.axes, 1) * self.signs

    def to_grid_frame(self, vectors: np.ndarray) -> np.ndarray:
        """Invert `to_patch_frame`."""
        transformed = np.empty(vectors.shape)
        np.put_along_axis(transformed, self.axes, vectors * self.signs, 1)
        return transformed


@kernel
def compute_face_planes(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the center and the unit normal of each face. A degenerate face has the normal 0."""
    centers, normals = np.empty((len(faces), 3)), np.empty((len(faces), 3))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = compute_area_vector(vertices, a, b, c)
        scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-30)
        normals[face, 0], normals[face, 1], normals[face, 2] = x * scale, y * scale, z * scale
        for axis in range(3):
            centers[face, axis] = (vertices[a, axis] + vertices[b, axis] + vertices[c, axis]) / 3
    return centers, normals


@kernel
def _sample_stencils(pyramid: np.ndarray, cell_indices: np.ndarray, strides: np.ndarray, out: np.ndarray) -> None:
    """`pyramid` is (levels, cells), and `strides` (patches, 3) the steps in it along the axes of each patch's frame."""
    for patch in range(len(cell_indices)):
        for column in range(len(STENCIL_OFFSETS)):
            index = cell_indices[patch]
            for axis in range(3):
                index += STENCIL_OFFSETS[column, axis + 1] * strides[patch, axis]
            out[patch, column] = pyramid[STENCIL_OFFSETS[column, 0], index]


def _build_pyramid(values: np.ndarray) -> np.ndarray:
    """Return (levels, n, n, n): the field at 64³ with a margin, 0 outside and 1 inside, at each stencil's blur."""
    field = (0.5 - values * np.float32(len(values) / 4 / FIELD_TRUNCATION)).clip(0, 1)
    if len(field) > PATCH_RESOLUTION:
        field = field[::2] + field[1::2]
        field = field[:, ::2] + field[:, 1::2]
        field = (field[..., ::2] + field[..., 1::2]) / 8
    levels = [field]
    for stride, _ in STENCILS[1:]:
        weights = np.zeros(stride + 1)
        weights[:: stride // 2] = 0.25, 0.5, 0.25
        for axis in range(3):
            field = correlate1d(field, weights, axis, mode="constant")
        levels.append(field)
    return np.pad(np.stack(levels), [(0, 0), *[(_MARGIN, _MARGIN)] * 3])


def extract_patches(values: np.ndarray, surface: InsetSurface) -> Patches:
    """Describe the faces of `surface`, which was extracted from `values`, a 64³ or 128³ grid."""
    scale, pyramid = PATCH_RESOLUTION / len(values), _build_pyramid(values)
    offset_centers, offset_normals = compute_face_planes(surface.offset_vertices, surface.faces)
    inset_centers, inset_normals = compute_face_planes(surface.vertices, surface.faces)
    positions = (offset_centers + 0.5) * scale - 0.5 + _MARGIN
    cells, grid_strides = positions.round(), np.array(pyramid.strides[1:]) // pyramid.itemsize
    cell_indices, patch_indices = np.unique((cells @ grid_strides).astype(np.int64), return_inverse=True)
    mean_normals = np.column_stack([np.bincount(patch_indices, column) for column in offset_normals.T])
    axes = np.argsort(-np.abs(mean_normals), axis=1)
    signs = np.where(np.take_along_axis(mean_normals, axes, 1) < 0, -1, 1)

    features = np.full((len(cell_indices), len(STENCIL_OFFSETS) + 1), scale < 1, np.float32)
    _sample_stencils(pyramid.reshape(len(pyramid), -1), cell_indices, grid_strides[axes] * signs, features)
    face_features = np.ones((len(positions), FACE_FEATURE_COUNT), np.float32)
    patches = Patches(features, face_features, patch_indices, axes[patch_indices], signs[patch_indices])
    for index, vectors in enumerate((positions - cells, (offset_centers - inset_centers) * scale, inset_normals)):
        face_features[:, 3 * index + 1 : 3 * index + 4] = patches.to_patch_frame(vectors)
    return patches
