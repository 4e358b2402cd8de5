"""The classifier's objective: predict a shape's category from its occupancy grid."""

from collections.abc import Mapping
from typing import ClassVar

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from shapewright.config.networks import AUTOENCODER_RESOLUTION, ClassifierSpec
from shapewright.config.training import ClassifierTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.networks.classifier import Classifier
from shapewright.networks.fields import normalize_tsdf
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, sample_grid_batch

MAX_VALIDATION_SHAPE_COUNT = 256
VALIDATION_BATCH_SIZE = 32


def list_classifier_categories(store: ShapeStore, settings: ClassifierTraining) -> tuple[str, ...]:
    """Return the train split's categories, or () if there are fewer than 2 or the val split has none of them."""
    train_categories, val_categories = (
        set(store.select_shapes(split, settings.training.categories)["category"]) - {""} for split in ("train", "val")
    )
    return tuple(sorted(train_categories)) if len(train_categories) > 1 and train_categories & val_categories else ()


class ClassifierObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0}

    def __init__(self, store: ShapeStore, settings: ClassifierTraining, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.categories = list_classifier_categories(store, settings)
        train_shapes, val_shapes = (store.select_shapes(split, self.categories) for split in ("train", "val"))
        self.train_grids, self.train_labels = self.load_labeled_grids(store, train_shapes)
        self.val_grids, self.val_labels = self.load_labeled_grids(store, val_shapes[:MAX_VALIDATION_SHAPE_COUNT])

    def load_labeled_grids(self, store: ShapeStore, shapes: pd.DataFrame) -> tuple[RowLoader, Tensor]:
        labels = torch.tensor([self.categories.index(name) for name in shapes["category"]], device=self.device)
        return RowLoader(store.get_array(AUTOENCODER_RESOLUTION), shapes.index, self.device), labels

    def build_network(self) -> Classifier:
        return Classifier(ClassifierSpec(network=self.settings.network, categories=self.categories))

    def sample_batch(self) -> Batch:
        indices, grids = sample_grid_batch(self.train_grids, self.settings.training)
        return grids < 0, self.train_labels[indices]

    def compute_loss(self, network: Classifier, occupancy: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(network(occupancy), labels, label_smoothing=0.05)

    def compute_validation_metrics(self, network: Classifier) -> dict[str, float]:
        index_batches = torch.arange(len(self.val_grids)).split(VALIDATION_BATCH_SIZE)
        logits = torch.cat([network(self.val_grids[indices] < 0) for indices in index_batches])
        is_correct = logits.argmax(1) == self.val_labels
        return {
            "val_loss": float(F.cross_entropy(logits, self.val_labels)),
            "val_acc": 100 * float(is_correct.float().mean()),
        }

    def generate_previews(self, network: Classifier) -> Previews:
        grids = self.val_grids[torch.arange(len(self.val_grids))[:PREVIEW_COUNT]]
        titles = [f"predicted: {self.categories[label]}" for label in network(grids < 0).argmax(1).tolist()]
        return list(zip(titles, normalize_tsdf(grids, QUANTIZED_MAX), strict=True))
