"""Networks on point clouds (batch, points, 3): the encoder of the completion network, and the placement network."""

from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapewright.config.networks import PlacerSpec, PointEncoderSettings

DEPTH_IMAGE_SIZE = 12  # pixels per side
CATEGORY_OUTPUT_SIZES = [1, 6, 6]  # category logit, box corners, cut logits


def flatten_cell_indices(coordinates: Tensor, resolution: int) -> Tensor:
    """Map `coordinates` (batch, points, axes), in cells and clamped to the grid, to indices into a flattened batch."""
    indices = torch.arange(len(coordinates), device=coordinates.device)[:, None]
    for axis_indices in coordinates.long().clamp(0, resolution - 1).unbind(-1):
        indices = indices * resolution + axis_indices
    return indices.flatten()


def split_point_weights(cloud: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points and weights (batch, points) of `cloud`, whose optional fourth channel is 0 on padding."""
    return cloud[..., :3], cloud[..., 3] if cloud.shape[-1] == 4 else torch.ones_like(cloud[..., 0])


def splat_points(cloud: Tensor, resolution: int) -> Tensor:
    """Splat `cloud` in [-1, 1]³ trilinearly into a one-channel volume that saturates at 2, like a normalized TSDF."""
    points, point_weights = split_point_weights(cloud)
    coordinates = (points + 1) * (resolution / 2) - 0.5
    volume = points.new_zeros(len(points) * resolution**3)
    for corner in product((0, 1), repeat=3):
        lower_cells = coordinates.floor().unbind(-1)
        cells = torch.stack([lower + offset for lower, offset in zip(lower_cells, corner, strict=True)], -1)
        weights = (1 - (coordinates - cells).abs()).prod(-1) * point_weights
        volume.index_add_(0, flatten_cell_indices(cells, resolution), weights.flatten())
    return (2 * volume.clamp(max=1).sqrt()).view(-1, 1, resolution, resolution, resolution)


class PointEncoder(nn.Module):
    """A PointNet with per-cell pooling (Peng et al. 2020), from points in [-1, 1]³ to features, 0 in empty cells."""

    def __init__(self, settings: PointEncoderSettings, resolution: int) -> None:
        super().__init__()
        self.resolution, width = resolution, settings.width
        self.enter = nn.Linear(6, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, width))
            for _ in range(settings.blocks)
        )

    def forward(self, cloud: Tensor) -> Tensor:
        points, weights = split_point_weights(cloud)
        coordinates = (points + 1) * (self.resolution / 2)
        indices = flatten_cell_indices(coordinates, self.resolution)
        cell_count, weights = len(points) * self.resolution**3, weights.flatten()
        point_counts = weights.new_zeros(cell_count).index_add_(0, indices, weights).clamp(min=1)
        fractions = (weights / point_counts[indices])[:, None]

        def average_per_cell(features: Tensor) -> Tensor:
            return features.new_zeros(cell_count, features.shape[1]).index_add(0, indices, features * fractions)

        features = F.relu(self.enter(torch.cat([points, 4 * coordinates.frac() - 2], -1).flatten(0, 1))).float()
        for block in self.blocks:
            features = features + block(torch.cat([features, average_per_cell(features).index_select(0, indices)], -1))
        return average_per_cell(features).view(len(points), *[self.resolution] * 3, -1).movedim(-1, 1)


class PlacementPrediction(NamedTuple):
    """The position of each partial shape within the complete shape, for each category that it may belong to."""

    category_logits: Tensor  # (batch, categories)
    boxes: Tensor  # (batch, categories, 2, 3): lower and upper corner, in the grid of the complete shape
    cut_logits: Tensor  # (batch, categories, 2, 3): whether that face of the box is a cut
    z_up_logits: Tensor  # (batch,): whether the up axis is +Z


def compute_bounding_boxes(points: Tensor) -> Tensor:
    """Return the lower and upper corner of each cloud, (batch, 2, 3)."""
    return torch.stack([points.amin(1), points.amax(1)], dim=1)


def render_depth_images(points: Tensor) -> Tensor:
    """Project `points` in [0, 1]³ in six axis directions. A pixel is 0 if empty, else 0.5 (far) to 1.5 (near)."""
    images = []
    for axis in range(3):
        projected = torch.stack([points[..., axis - 2], points[..., axis - 1]], dim=-1)
        pixel_indices = flatten_cell_indices(projected * DEPTH_IMAGE_SIZE, DEPTH_IMAGE_SIZE)
        for inverse_depth in (0.5 + points[..., axis], 1.5 - points[..., axis]):
            image = points.new_zeros(len(points) * DEPTH_IMAGE_SIZE**2)
            images.append(
                image.scatter_reduce_(0, pixel_indices, inverse_depth.flatten(), "amax").view(len(points), -1)
            )
    return torch.cat(images, dim=1)


class PlacementNetwork(nn.Module):
    """An MLP that predicts a `PlacementPrediction` from the depth images and the proportions of a partial shape."""

    def __init__(self, spec: PlacerSpec) -> None:
        super().__init__()
        self.spec, width = spec, spec.width
        self.pictures = nn.Linear(6 * DEPTH_IMAGE_SIZE**2, width)
        self.measures = nn.Linear(4, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(3)
        )
        self.lying = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
        output_count = sum(CATEGORY_OUTPUT_SIZES) * len(spec.categories)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_count))

    def forward(self, points: Tensor, is_scan: Tensor) -> PlacementPrediction:
        """`points` may be in any unit. `is_scan` (batch,) is True for a scan and False for samples of a mesh."""
        lower, upper = compute_bounding_boxes(points).unbind(1)
        max_extent = (upper - lower).amax(1, keepdim=True)
        proportions = ((upper - lower) / max_extent).clamp(min=0.02)
        images = render_depth_images((points - lower[:, None]) / (proportions * max_extent)[:, None])
        measurements = torch.cat([proportions.log(), is_scan[:, None].float()], 1)
        hidden = self.pictures(images - 0.5) + self.measures(measurements)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        with torch.autocast(points.device.type, enabled=False):
            outputs = self.head(hidden.float()).unflatten(1, (-1, sum(CATEGORY_OUTPUT_SIZES)))
            category_logits, boxes, cut_logits = outputs.split(CATEGORY_OUTPUT_SIZES, dim=-1)
            z_up_logits = self.lying(hidden.float())[:, 0]
        return PlacementPrediction(
            category_logits[..., 0], 0.3 * boxes.unflatten(-1, (2, 3)), cut_logits.unflatten(-1, (2, 3)), z_up_logits
        )
