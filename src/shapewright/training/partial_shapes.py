"""Simulate users' partial inputs from complete shapes: plane cuts, crops, single-view scans and pose errors."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import AUTOENCODER_RESOLUTION, BASE_RESOLUTION
from shapewright.datasets.shapes import ShapeStore
from shapewright.networks.point_networks import compute_bounding_boxes, flatten_cell_indices
from shapewright.runtime.devices import is_asynchronous

SURFACE_SAMPLE_COUNT = 4096  # per shape
MIN_PARTIAL_POINT_COUNT = 48  # a partial shape with fewer surface samples is replaced by the complete shape
SCAN_RESOLUTION = 28  # pixels along each side of a scan's depth buffer
MAX_SCAN_NOISE = 0.015  # standard deviation, in grid coordinates [-1, 1]

MAX_YAW = 0.12  # radians
SCALE_RANGE = 0.85, 1.06
MAX_STRETCH = 0.08  # relative, per axis
MAX_TRANSLATION = 0.06


def sample_grid_surface(distances: np.ndarray, offset: float, rng: np.random.Generator) -> np.ndarray:
    """Return (SURFACE_SAMPLE_COUNT, 6) points and normals, in random order, of the surface that a grid was made from.

    `distances` (n, n, n) is in cells, and its zero level set lies `offset` cells outside that surface.
    """
    resolution, flat_distances = len(distances), distances.ravel()
    magnitudes = np.abs(flat_distances)
    indices = rng.choice(np.flatnonzero(magnitudes <= max(magnitudes.min(), 0.6)), SURFACE_SAMPLE_COUNT)
    cells = np.column_stack(np.unravel_index(indices, distances.shape))

    def get_neighbor_distances(steps: np.ndarray) -> np.ndarray:
        return np.column_stack([distances[tuple((cells + step).clip(0, resolution - 1).T)] for step in steps])

    gradients = get_neighbor_distances(np.eye(3, dtype=int)) - get_neighbor_distances(-np.eye(3, dtype=int))
    normals = gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-6)
    tangential_jitter = np.cross(normals, rng.uniform(-0.5, 0.5, (SURFACE_SAMPLE_COUNT, 3)))
    points = cells + tangential_jitter - (flat_distances[indices, None] + offset) * normals
    return np.column_stack([(points + 0.5) * (2 / resolution) - 1, normals]).astype(np.float16)


def sample_store_surfaces(store: ShapeStore, shapes: pd.DataFrame) -> Tensor:
    """Return surface samples (len(shapes), SURFACE_SAMPLE_COUNT, 6), seeded by each shape's row in `store`."""
    grids = store.iterate_grids(AUTOENCODER_RESOLUTION, shapes.index)
    surface_samples = [
        sample_grid_surface(store.dequantize_grids(grid), store.settings.offset, np.random.default_rng(row))
        for row, grid in zip(shapes.index, grids, strict=True)
    ]
    return torch.from_numpy(np.stack(surface_samples))


def sample_bernoulli(count: int, probability: float, device: torch.device) -> Tensor:
    return torch.rand(count, device=device) < probability


def sample_uniform(low: float, high: float, *shape: int, device: torch.device) -> Tensor:
    return torch.empty(shape, device=device).uniform_(low, high)


class PlaneCuts(NamedTuple):
    """One to three axis-aligned half-spaces per shape. The known region is their intersection or their union."""

    signs: Tensor  # (batch, 3): 1 keeps the high side of the plane, -1 the low side, and 0 means no plane
    positions: Tensor  # (batch, 3)
    is_union: Tensor  # (batch,)

    @classmethod
    def sample_in_boxes(cls, boxes: Tensor) -> Self:
        """Sample planes through bounding boxes (batch, 2, 3). The first plane is horizontal with probability 0.5."""
        count, device = len(boxes), boxes.device
        first_axes = (torch.randint(4, (count, 1), device=device) + 1) // 2
        has_more_planes = sample_bernoulli(count, 0.35, device)[:, None]
        is_cut = first_axes == torch.arange(3, device=device)
        is_cut |= (torch.rand(count, 3, device=device) < 0.6) & has_more_planes
        signs = is_cut * torch.randn(count, 3, device=device).sign()
        positions = torch.lerp(boxes[:, 0], boxes[:, 1], sample_uniform(0.15, 0.85, count, 3, device=device))
        return cls(signs, positions, sample_bernoulli(count, 0.6, device) & (signs.abs().sum(1) > 1))

    def compute_depth(self, points: Tensor) -> Tensor:
        """Return the signed depth (batch, n) of `points` (batch, n, 3) in the known region, positive inside."""
        signs = self.signs[:, None]
        depths = (points - self.positions[:, None]) * signs
        union_depth, intersection_depth = depths.where(signs != 0, -2).amax(-1), depths.where(signs != 0, 2).amin(-1)
        return torch.where(self.is_union[:, None], union_depth, intersection_depth)

    def compute_cut_faces(self) -> Tensor:
        """Return a mask (batch, 2, 3) of the low and high faces of the partial shape's box that are cut planes."""
        return torch.stack([self.signs > 0, self.signs < 0], dim=1) & ~self.is_union[:, None, None]


def sample_crop_mask(points: Tensor) -> Tensor:
    """Mask out the 25% to 75% of `points` (batch, n, 3) nearest to a random point on the unit sphere, as in PoinTr."""
    centers = F.normalize(torch.randn(len(points), 1, 3, device=points.device), dim=-1)
    squared_distances = (points - centers).square().sum(-1)
    ranks = sample_uniform(0.25 * 256, 0.75 * 256, len(points), 1, device=points.device).long()
    return squared_distances > squared_distances[:, :256].sort().values.gather(1, ranks)


def sample_visibility_mask(points: Tensor, normals: Tensor) -> Tensor:
    """Return which `points` (batch, n, 3) an orthographic camera sees from a random azimuth and elevation."""
    count, device = len(points), points.device
    azimuth = sample_uniform(0, 2 * torch.pi, count, device=device)
    elevation = sample_uniform(-0.15, 1.0, count, device=device)
    to_camera = torch.stack([azimuth.sin() * elevation.cos(), elevation.sin(), azimuth.cos() * elevation.cos()], dim=1)
    right = torch.stack([azimuth.cos(), 0 * azimuth, -azimuth.sin()], dim=1)
    view_points = points @ torch.stack([right, torch.linalg.cross(to_camera, right), to_camera], dim=2)
    pixels = flatten_cell_indices((view_points[..., :2] / 2.4 + 0.5) * SCAN_RESOLUTION, SCAN_RESOLUTION)
    view_z = view_points[..., 2].flatten()  # increases toward the camera
    z_buffer = view_z.new_full([count * SCAN_RESOLUTION**2], -9).scatter_reduce_(0, pixels, view_z, "amax")
    is_front_facing = (normals * to_camera[:, None]).sum(-1) > 0.05
    return (view_z > z_buffer[pixels] - 0.14).view(count, -1) & is_front_facing


def add_scan_noise(points: Tensor) -> Tensor:
    """Add Gaussian noise with a random standard deviation per cloud, from 0 to `MAX_SCAN_NOISE`."""
    deviations = MAX_SCAN_NOISE * sample_uniform(-0.3, 1, len(points), 1, 1, device=points.device).clamp(min=0)
    return points + deviations * torch.randn_like(points)


def sample_masked_points(points: Tensor, mask: Tensor, point_count: int) -> Tensor:
    """Return `point_count` of each shape's points where `mask` is True, with repeats if there are too few.

    It takes consecutive points from a random start, so `points` (batch, n, 3) must be in random order.
    """
    cumulative_counts = (mask | (mask.sum(1, keepdim=True) < MIN_PARTIAL_POINT_COUNT)).cumsum(1)
    starts = torch.randint(SURFACE_SAMPLE_COUNT, (len(points), 1), device=points.device)
    ranks = starts + torch.arange(point_count, device=points.device)
    indices = torch.searchsorted(cumulative_counts, ranks % cumulative_counts[:, -1:] + 1)
    return points.gather(1, indices[..., None].expand(-1, -1, 3))


def sample_partial_cloud_mask(points: Tensor, normals: Tensor, scan_probability: float) -> Tensor:
    """Return which `points` a partial cloud has: a scan with `scan_probability`, else usually a crop or a cut."""
    count, device = len(points), points.device
    is_scan = sample_bernoulli(count, scan_probability, device)
    is_trimmed = torch.where(is_scan, sample_bernoulli(count, 0.15, device), sample_bernoulli(count, 0.9, device))
    is_crop = sample_bernoulli(count, 0.65, device)
    crop_mask = sample_crop_mask(points)
    cut_mask = PlaneCuts.sample_in_boxes(compute_bounding_boxes(points)).compute_depth(points) > 0
    trim_mask = torch.where(is_crop[:, None], crop_mask, cut_mask)
    return (sample_visibility_mask(points, normals) | ~is_scan[:, None]) & (trim_mask | ~is_trimmed[:, None])


def rasterize_points(points: Tensor) -> Tensor:
    """Return normalized TSDFs (batch, 1, 32, 32, 32) that are solid in each cell with a point, for previews."""
    tsdfs = points.new_zeros(len(points) * BASE_RESOLUTION**3, dtype=torch.float32)
    tsdfs[flatten_cell_indices((points + 1) * (BASE_RESOLUTION / 2), BASE_RESOLUTION)] = 2
    return tsdfs.view(-1, 1, *[BASE_RESOLUTION] * 3)


class PoseJitter(NamedTuple):
    """One affine transform `point @ linear + translation` per shape, which simulates an imprecisely placed input."""

    linear: Tensor  # (batch, 3, 3), with orthogonal rows
    translation: Tensor  # (batch, 1, 3)

    @classmethod
    def sample_transforms(cls, count: int, probability: float, mirror: bool, device: torch.device) -> Self:
        """Jitter each shape with `probability`. Independently, if `mirror` is set, flip x with probability 0.5."""
        is_jittered = sample_bernoulli(count, probability, device)[:, None]
        isotropic_scales = sample_uniform(*SCALE_RANGE, count, 1, device=device)
        scales = isotropic_scales * sample_uniform(1 - MAX_STRETCH, 1 + MAX_STRETCH, count, 3, device=device)
        scales = scales.where(is_jittered, 1)
        scales[:, 0] *= 1 - 2 * sample_bernoulli(count, 0.5 * mirror, device)
        angles = sample_uniform(-MAX_YAW, MAX_YAW, count, device=device)
        angles *= is_jittered[:, 0] & sample_bernoulli(count, 0.4, device)
        cos, sin, zero = angles.cos(), angles.sin(), torch.zeros_like(angles)
        yaw = torch.stack([cos, zero, sin, zero, zero + 1, zero, -sin, zero, cos], dim=1).view(count, 3, 3)
        translation = sample_uniform(-MAX_TRANSLATION, MAX_TRANSLATION, count, 3, device=device) * is_jittered
        return cls(scales[..., None] * yaw, translation[:, None])

    def transform_surface_samples(self, surface_samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return the transformed points and normals of `surface_samples` (batch, n, 6)."""
        points, normals = surface_samples.to(self.translation.device).float().chunk(2, dim=-1)
        return points @ self.linear + self.translation, normals @ self.linear

    def transform_tsdfs(self, tsdfs: Tensor) -> Tensor:
        """Transform normalized TSDFs (batch, 1, n, n, n). On a CPU, a pure reflection uses a flip, which is faster."""
        transformed = torch.where(self.linear[:, 0, 0].view(-1, 1, 1, 1, 1) < 0, tsdfs.flip(2), tsdfs)
        is_jittered = self.translation.flatten(1).any(1)
        rows = slice(None) if is_asynchronous(tsdfs.device) else is_jittered
        if len(linear := self.linear[rows]):
            inverse = (linear / linear.square().sum(2, keepdim=True)).mT
            # The flips convert to the axis order of `affine_grid`, which is z, y, x.
            theta = torch.cat([inverse.flip(1), -self.translation[rows] @ inverse], dim=1).flip(2).mT
            positions = F.affine_grid(theta, [len(theta), *tsdfs.shape[1:]], align_corners=False)
            transformed[rows] = F.grid_sample(tsdfs[rows], positions, align_corners=False)
        return transformed
