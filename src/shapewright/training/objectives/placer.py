"""The placement network's objective.

From a partial shape alone, predict its category, its bounding box in the complete shape's grid, which faces of that
box are cut planes, and whether it is Z-up.
"""

from collections.abc import Mapping
from typing import ClassVar

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import MAX_POINT_COUNT, PlacerSpec
from shapewright.config.training import PlacerTraining
from shapewright.datasets.shapes import ShapeStore
from shapewright.networks.point_networks import PlacementNetwork, compute_bounding_boxes
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews
from shapewright.training.partial_shapes import (
    MIN_PARTIAL_POINT_COUNT,
    PlaneCuts,
    add_scan_noise,
    rasterize_points,
    sample_bernoulli,
    sample_masked_points,
    sample_partial_cloud_mask,
    sample_store_surfaces,
    sample_uniform,
)

MAX_CATEGORY_COUNT = 32  # the largest categories; all others are merged into one more
MAX_SHAPE_COUNT = 4000  # per split
VALIDATION_BATCH_COUNT = 16
POINTS_PER_SHAPE = 2048
SPARSE_CLOUD_POINT_COUNT = 256
MAX_STRETCH = 0.15  # relative, per axis
Z_UP_PROBABILITY = 0.1


class PlacerObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0.02}

    def __init__(self, store: ShapeStore, settings: PlacerTraining, device: torch.device) -> None:
        self.settings, self.device = settings, device
        train_shapes, val_shapes = (
            store.select_shapes(split, settings.training.categories) for split in ("train", "val")
        )
        categories = train_shapes["category"]
        largest_categories = categories.value_counts().index[:MAX_CATEGORY_COUNT]
        self.categories = pd.Index(categories.where(categories.isin(largest_categories), "").unique())
        self.train_data = self.load_labeled_surfaces(store, train_shapes)
        self.val_data = self.load_labeled_surfaces(store, val_shapes)

    def load_labeled_surfaces(self, store: ShapeStore, shapes: pd.DataFrame) -> tuple[Tensor, Tensor]:
        """Return the surface samples and the category indices of at most `MAX_SHAPE_COUNT` of `shapes`."""
        shapes = shapes.sample(min(len(shapes), MAX_SHAPE_COUNT), random_state=0)
        labels = self.categories.get_indexer(shapes["category"].where(shapes["category"].isin(self.categories), ""))
        surface_samples = sample_store_surfaces(store, shapes)[:, :POINTS_PER_SHAPE]
        return surface_samples.to(self.device), torch.from_numpy(labels.clip(min=0)).to(self.device)

    def build_network(self) -> PlacementNetwork:
        return PlacementNetwork(PlacerSpec(width=self.settings.width, categories=tuple(self.categories)))

    def augment_proportions(self, surface_samples: Tensor) -> tuple[Tensor, Tensor]:
        """Return points and normals, randomly stretched and mirrored, then rescaled to their original extent."""
        count, device = len(surface_samples), self.device
        stretch = sample_uniform(1 - MAX_STRETCH, 1 + MAX_STRETCH, count, 1, 3, device=device)
        stretch = stretch.where(sample_bernoulli(count, 0.5, device)[:, None, None], 1)
        stretch[:, 0, 0] *= 1 - 2 * sample_bernoulli(count, 0.5 * self.settings.training.mirror, device)
        points, normals = surface_samples.float().chunk(2, dim=-1)
        extents = points.abs().amax(1, keepdim=True)
        rescale = extents.amax(2, keepdim=True) / (extents * stretch.abs()).amax(2, keepdim=True)
        return points * (stretch * rescale), normals * stretch.sign()

    def sample_partial_shapes(self, surface_samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return points, an is-cloud flag and cut faces. The first third simulate point clouds, the rest meshes."""
        points, normals = self.augment_proportions(surface_samples)
        cloud_count = len(points) // 3
        cloud_mask = sample_partial_cloud_mask(points[:cloud_count], normals[:cloud_count], scan_probability=0.6)
        clouds = add_scan_noise(sample_masked_points(points[:cloud_count], cloud_mask, MAX_POINT_COUNT))
        sparse_clouds = clouds[:, torch.arange(MAX_POINT_COUNT, device=self.device) % SPARSE_CLOUD_POINT_COUNT]
        clouds = torch.where(sample_bernoulli(cloud_count, 0.25, self.device)[:, None, None], sparse_clouds, clouds)

        points = points[cloud_count:]
        cuts = PlaneCuts.sample_in_boxes(compute_bounding_boxes(points))
        cut_mask = cuts.compute_depth(points) > 0
        is_cut = sample_bernoulli(len(points), 0.8, self.device) & (cut_mask.sum(1) >= MIN_PARTIAL_POINT_COUNT)
        mesh_points = sample_masked_points(points, cut_mask | ~is_cut[:, None], MAX_POINT_COUNT)
        cut_faces = F.pad(cuts.compute_cut_faces() & is_cut[:, None, None], [0, 0, 0, 0, cloud_count, 0])
        is_cloud = torch.arange(len(surface_samples), device=self.device) < cloud_count
        return torch.cat([clouds, mesh_points]), is_cloud, cut_faces

    def sample_batch_from(self, surface_samples: Tensor, labels: Tensor) -> Batch:
        indices = torch.randint(len(surface_samples), (self.settings.training.batch,), device=self.device)
        with torch.autocast(self.device.type, enabled=False):
            partial_shapes = self.sample_partial_shapes(surface_samples[indices])
        is_z_up = sample_bernoulli(len(indices), Z_UP_PROBABILITY, self.device)
        return *partial_shapes, is_z_up, labels[indices]

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(*self.train_data)

    def compute_loss_and_box_error(
        self,
        network: PlacementNetwork,
        points: Tensor,
        is_cloud: Tensor,
        cut_faces: Tensor,
        is_z_up: Tensor,
        labels: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the mean absolute error of the box faces over the Y-up rows."""
        x, y, z = points.unbind(-1)
        z_up_points = torch.stack([x, -z, y], dim=-1)
        prediction = network(z_up_points.where(is_z_up[:, None, None], points), is_cloud)
        true_category = torch.arange(len(points), device=self.device), labels
        box_errors = (prediction.boxes[true_category] - compute_bounding_boxes(points)).abs().mean((1, 2))
        cut_losses = F.binary_cross_entropy_with_logits(
            prediction.cut_logits[true_category], cut_faces.float(), reduction="none"
        ).mean((1, 2))
        geometry_losses = 8 * box_errors + 2 * cut_losses * ~is_cloud
        y_up_losses = geometry_losses + 0.3 * F.cross_entropy(prediction.category_logits, labels, reduction="none")
        class_balance = points.new_full((), (1 - Z_UP_PROBABILITY) / Z_UP_PROBABILITY)
        up_axis_loss = F.binary_cross_entropy_with_logits(
            prediction.z_up_logits, is_z_up.float(), pos_weight=class_balance
        )
        loss = (y_up_losses * ~is_z_up).mean() + 0.2 * up_axis_loss
        return loss, (box_errors * ~is_z_up).sum() / (~is_z_up).sum().clamp(min=1)

    def compute_loss(self, network: PlacementNetwork, *batch: Tensor) -> Tensor:
        return self.compute_loss_and_box_error(network, *batch)[0]

    def compute_validation_metrics(self, network: PlacementNetwork) -> dict[str, float]:
        batches = (self.sample_batch_from(*self.val_data) for _ in range(VALIDATION_BATCH_COUNT))
        metrics = torch.tensor([self.compute_loss_and_box_error(network, *batch) for batch in batches])
        return dict(zip(("val_loss", "val_error"), metrics.mean(0).tolist(), strict=True))

    def generate_previews(self, network: PlacementNetwork) -> Previews:
        points, is_cloud, _, _, labels = (tensor[-PREVIEW_COUNT:] for tensor in self.sample_batch_from(*self.val_data))
        predicted_boxes = network(points, is_cloud).boxes[torch.arange(len(points)), labels]
        true_boxes = compute_bounding_boxes(points)
        box_coordinates = (points - true_boxes[:, :1]) / (true_boxes[:, 1:] - true_boxes[:, :1]).clamp(min=1e-3)
        placed_points = torch.lerp(predicted_boxes[:, :1], predicted_boxes[:, 1:], box_coordinates)
        tsdfs = rasterize_points(torch.cat([points, placed_points], dim=1))
        return [("true and predicted placement", tsdf) for tsdf in tsdfs]
