"""The voxel U-Net's objective: denoise a 32³ grid, conditioned on its category, on its cluster, or on nothing.

A cluster is a group of similar shapes within a category (Bao et al. 2022, arXiv 2212.00362).
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from scipy.cluster.vq import kmeans2, vq
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import BASE_RESOLUTION, GridNetworkSettings, VoxelSpec
from shapewright.config.training import VoxelModelSettings, VoxelTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.networks.blocks import concatenate_mirrored_halves
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, sample_grid_batch
from shapewright.training.validation import compute_frechet_distance, generate_validation_samples

VALIDATION_BATCH_COUNT = 8
FRECHET_BATCH_COUNT = 2  # the validation batches that are also sampled
DESCRIPTOR_BATCH_SIZE = 256
MIN_MEAN_CLUSTER_SIZE = 5  # with one cluster per shape, the model would memorize the shapes


def compute_descriptors(tsdfs: Tensor) -> np.ndarray:
    """Return (batch, DESCRIPTOR_SIZE): the surface density in each 4³ block and its mirror image, scaled to about 1."""
    surface_density = concatenate_mirrored_halves(1 - (tsdfs - 1).abs()).sum(1, keepdim=True)
    return (4 * F.avg_pool3d(surface_density, 4)).flatten(1).numpy()


def compute_centroids(descriptors: np.ndarray, max_count: int) -> np.ndarray:
    """Return up to `max_count` k-means centroids, each the nearest centroid of at least one descriptor."""
    count = max(min(max_count, len(np.unique(descriptors, axis=0)) // MIN_MEAN_CLUSTER_SIZE), 1)
    initial_centroids = descriptors[np.random.default_rng(0).choice(len(descriptors), count, replace=False)]
    with warnings.catch_warnings(action="ignore"):  # SciPy warns of empty clusters, which are dropped below
        centroids, _ = kmeans2(descriptors, initial_centroids, minit="matrix")
    return centroids[np.unique(vq(descriptors, centroids)[0])]


@dataclass(frozen=True)
class Clusters:
    """Clusters of shape descriptors, ordered by category index."""

    centroids: np.ndarray  # (clusters, DESCRIPTOR_SIZE)
    category_indices: np.ndarray  # (clusters,)

    @classmethod
    def from_descriptors(cls, descriptors: np.ndarray, category_indices: np.ndarray, cluster_count: int) -> Self:
        """Fit about `cluster_count` clusters, divided among the categories in proportion to their sizes."""
        fractions = np.bincount(category_indices) / len(category_indices)
        centroids = [
            compute_centroids(descriptors[category_indices == category], round(cluster_count * fraction))
            for category, fraction in enumerate(fractions)
        ]
        return cls(np.concatenate(centroids), np.repeat(np.arange(len(centroids)), [*map(len, centroids)]))

    def assign_labels(self, descriptors: np.ndarray, category_indices: np.ndarray) -> Tensor:
        """Return the index of each shape's nearest cluster within its category."""
        labels = np.empty(len(descriptors), np.int64)
        for category in np.unique(category_indices):
            candidates, rows = np.flatnonzero(self.category_indices == category), category_indices == category
            labels[rows] = candidates[vq(descriptors[rows], self.centroids[candidates])[0]]
        return torch.from_numpy(labels)

    def count_members(self, labels: Tensor) -> tuple[tuple[int, ...], ...]:
        """Return the size of each cluster, grouped by category."""
        counts = np.bincount(labels.cpu().numpy(), minlength=len(self.category_indices))
        return tuple(
            tuple(counts[self.category_indices == category].tolist()) for category in np.unique(self.category_indices)
        )


def select_labeled_shapes(
    store: ShapeStore, settings: VoxelModelSettings
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, int]]:
    """Return the train shapes, the val shapes, and the training shape count of each category, largest first.

    The column `label` indexes those categories. A category that the train split lacks maps to the largest one.
    """
    train_shapes, val_shapes = (store.select_shapes(split, settings.categories) for split in ("train", "val"))
    if not settings.by_category and train_shapes["category"].nunique() > 1:
        train_shapes, val_shapes = train_shapes.assign(category=""), val_shapes.assign(category="")
    sizes = {str(name): count for name, count in train_shapes["category"].value_counts().items()}
    train_shapes, val_shapes = (
        shapes.assign(label=pd.Index(sizes).get_indexer(shapes["category"]).clip(min=0))
        for shapes in (train_shapes, val_shapes)
    )
    return train_shapes, val_shapes, sizes


class VoxelObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0.02, "val_frechet": 0.5}

    def __init__(
        self, store: ShapeStore, settings: VoxelTraining, model_settings: VoxelModelSettings, device: torch.device
    ) -> None:
        self.settings, self.device = settings, device
        self.quantized_truncation = QUANTIZED_MAX * settings.truncation / store.settings.truncation
        train_shapes, val_shapes, self.category_sizes = select_labeled_shapes(store, model_settings)
        self.train_grids, self.train_labels = self.load_labeled_grids(store, train_shapes)
        self.val_grids, self.val_labels = self.load_labeled_grids(store, val_shapes)
        self.clusters = None
        if settings.clusters:
            train_inputs = self.compute_grid_descriptors(self.train_grids), self.train_labels.numpy()
            val_inputs = self.compute_grid_descriptors(self.val_grids), self.val_labels.numpy()
            self.clusters = Clusters.from_descriptors(*train_inputs, settings.clusters)
            self.train_labels = self.clusters.assign_labels(*train_inputs)
            self.val_labels = self.clusters.assign_labels(*val_inputs)
        self.train_labels, self.val_labels = self.train_labels.to(device), self.val_labels.to(device)

    def load_labeled_grids(self, store: ShapeStore, shapes: pd.DataFrame) -> tuple[RowLoader, Tensor]:
        labels = torch.tensor(shapes["label"].to_numpy())
        return RowLoader(store.get_array(BASE_RESOLUTION), shapes.index, self.device), labels

    def compute_grid_descriptors(self, grids: RowLoader) -> np.ndarray:
        """Use float64 on the CPU, so that every machine of a distributed or resumed run finds the same clusters."""
        descriptors = [
            compute_descriptors(normalize_tsdf(grids[indices].cpu().double(), self.quantized_truncation))
            for indices in torch.arange(len(grids)).split(DESCRIPTOR_BATCH_SIZE)
        ]
        return np.concatenate(descriptors)

    def build_network(self) -> VoxelDenoiser:
        settings, clusters = self.settings, self.clusters
        assert isinstance(settings.network, GridNetworkSettings)
        spec = VoxelSpec(
            network=settings.network,
            truncation=settings.truncation,
            categories=self.category_sizes,
            paired=settings.paired,
            clusters=clusters.count_members(self.train_labels) if clusters else (),
        )
        network = VoxelDenoiser(spec)
        if clusters:
            network.sketches.copy_(torch.from_numpy(clusters.centroids))
        return network

    def sample_batch_from(self, loader: RowLoader, labels: Tensor) -> Batch:
        indices, grids = sample_grid_batch(loader, self.settings.training)
        clean = normalize_tsdf(grids, self.quantized_truncation)
        return labels[indices], *sample_diffusion_inputs(clean)

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(self.train_grids, self.train_labels)

    def compute_loss(self, network: VoxelDenoiser, labels: Tensor, *diffusion_inputs: Tensor) -> Tensor:
        return compute_denoising_loss(network.bind_condition(labels), self.settings.diffusion, *diffusion_inputs)

    def generate_tsdfs(self, network: VoxelDenoiser, labels: Tensor, template: Tensor) -> Tensor:
        return generate_validation_samples(network.bind_condition(labels), template, self.settings.diffusion)

    def compute_validation_metrics(self, network: VoxelDenoiser) -> dict[str, float]:
        losses, real, generated = [], [], []
        for batch_index in range(VALIDATION_BATCH_COUNT):
            labels, clean, *_ = batch = self.sample_batch_from(self.val_grids, self.val_labels)
            losses.append(float(self.compute_loss(network, *batch)))
            if batch_index < FRECHET_BATCH_COUNT:
                real.append(clean)
                generated.append(self.generate_tsdfs(network, labels, clean))
        distance = compute_frechet_distance(torch.cat(generated), torch.cat(real), block_size=4)
        return {"val_loss": float(np.mean(losses)), "val_frechet": distance}

    def generate_previews(self, network: VoxelDenoiser) -> Previews:
        batch = self.sample_batch_from(self.val_grids, self.val_labels)
        labels, clean = (tensor[:PREVIEW_COUNT] for tensor in batch[:2])
        categories = [network.spec.labels[label][0] for label in labels.tolist()]
        return list(zip(categories, self.generate_tsdfs(network, labels, clean), strict=True))
