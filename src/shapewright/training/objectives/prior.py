"""The prior's objective: denoise a shape's descriptor, conditioned on a caption, on its category or on nothing."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from shapewright.config.networks import BASE_RESOLUTION, PriorSpec
from shapewright.config.training import PriorTraining, VoxelModelSettings
from shapewright.datasets.feature_stores import Embeddings
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.networks.descriptors import pool_tsdfs
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.prior import Prior, PriorCondition, pool_tokens
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews
from shapewright.training.objectives.text import CHIRAL_CAPTION_PATTERN
from shapewright.training.objectives.voxel import select_labeled_shapes
from shapewright.training.validation import generate_validation_samples

VALIDATION_BATCH_COUNT = 8
ENCODING_BATCH_SIZE = 256
CATEGORY_DROPOUT = 0.3  # of the rows without a caption; guidance needs a prediction with neither


class PriorDataset(NamedTuple):
    """The shapes of one split. Each has at least one caption, which may be the empty one."""

    descriptors: Tensor  # (shapes, original and mirrored, components)
    category_indices: Tensor  # (shapes,), as in `PriorCondition`
    caption_offsets: Tensor  # (shapes + 1,): the first row of each shape in `captions`
    captions: Tensor  # (pairs, 2): the text index, and 1 if the caption also holds for the mirrored shape


class PriorObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0.05}

    def __init__(
        self,
        store: ShapeStore,
        decoder: MixerDenoiser,
        embeddings: Embeddings | None,
        settings: PriorTraining,
        model_settings: VoxelModelSettings,
        device: torch.device,
    ) -> None:
        """`decoder` is on `device`, and defines the descriptors. Without `embeddings`, the prior takes no captions."""
        self.store, self.decoder, self.embeddings = store, decoder, embeddings
        self.settings, self.device = settings, device
        train_shapes, val_shapes, self.category_sizes = select_labeled_shapes(store, model_settings)
        self.train_data, self.val_data = self.load_dataset(train_shapes), self.load_dataset(val_shapes)
        self.features = torch.zeros(1, 0, device=device)
        if embeddings:
            self.features = pool_tokens(map(embeddings.get_sequence, range(len(embeddings.offsets) - 1))).to(device)

    def encode_shapes(self, rows: pd.Index) -> Tensor:
        grids = torch.from_numpy(self.store.read_grids(BASE_RESOLUTION, rows)).to(self.device)
        quantized_truncation = QUANTIZED_MAX * self.decoder.spec.truncation / self.store.settings.truncation
        pooled = pool_tsdfs(normalize_tsdf(grids, quantized_truncation))
        return torch.stack([self.decoder.basis.encode(pooled), self.decoder.basis.encode(pooled.flip(2))], dim=1)

    def load_dataset(self, shapes: pd.DataFrame) -> PriorDataset:
        starts = range(0, len(shapes), ENCODING_BATCH_SIZE)
        descriptors = [self.encode_shapes(shapes.index[start : start + ENCODING_BATCH_SIZE]) for start in starts]
        table = self.embeddings.table if self.embeddings else shapes[["id"]].assign(caption="", text=0)
        pairs = shapes[["id"]].reset_index(names="row").merge(table, on="id", how="left")
        pairs = pairs.fillna({"caption": "", "text": 0})
        pairs["mirror"] = ~pairs["caption"].str.contains(CHIRAL_CAPTION_PATTERN) & self.settings.training.mirror
        arrays = (
            shapes["label"].to_numpy() + 1 if len(self.category_sizes) > 1 else np.zeros(len(shapes)),
            np.cumsum([0, *pairs.groupby("row", sort=False).size()]),
            pairs[["text", "mirror"]].to_numpy(np.int64),
        )
        return PriorDataset(torch.cat(descriptors), *(torch.tensor(array).long().to(self.device) for array in arrays))

    def build_network(self) -> Prior:
        spec = PriorSpec(
            network=self.settings.network,
            components=self.decoder.spec.network.components,
            categories=self.category_sizes,
            feature_width=self.features.shape[1],
        )
        network = Prior(spec)
        if spec.feature_width:
            network.fit_standardization(self.features[self.train_data.captions[:, 0]].cpu(), self.features[0].cpu())
        return network

    def sample_batch_from(self, data: PriorDataset, caption_noise: float) -> Batch:
        """Return the caption features, their noise, the category indices and the diffusion inputs."""
        count, device = self.settings.training.batch, self.device
        rows = torch.randint(len(data.descriptors), (count,), device=device)
        starts, stops = data.caption_offsets[rows], data.caption_offsets[rows + 1]
        pair_indices = starts + torch.randint(2**31, (count,), device=device) % (stops - starts)
        text_indices, is_mirrorable = data.captions[pair_indices].T
        caption_draws, category_draws, mirror_draws = torch.rand(3, count, device=device)
        text_indices = text_indices * (caption_draws >= self.settings.caption_dropout)  # 0 is the empty caption
        category_indices = data.category_indices[rows] * ((text_indices == 0) & (category_draws >= CATEGORY_DROPOUT))
        descriptors = data.descriptors[rows, is_mirrorable * (mirror_draws < 0.5)]
        features = self.features[text_indices]
        noise = (caption_noise * (text_indices > 0))[:, None] * torch.randn_like(features)
        return features, noise, category_indices, *sample_diffusion_inputs(descriptors[..., None, None, None])

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(self.train_data, self.settings.caption_noise)

    def compute_loss(
        self, network: Prior, features: Tensor, noise: Tensor, category_indices: Tensor, *diffusion_inputs: Tensor
    ) -> Tensor:
        condition = PriorCondition(torch.addcmul(features, noise, network.feature_deviation), category_indices)
        return compute_denoising_loss(network.bind_condition(condition), self.settings.diffusion, *diffusion_inputs)

    def compute_validation_metrics(self, network: Prior) -> dict[str, float]:
        batches = (self.sample_batch_from(self.val_data, caption_noise=0) for _ in range(VALIDATION_BATCH_COUNT))
        return {"val_loss": float(torch.stack([self.compute_loss(network, *batch) for batch in batches]).mean())}

    def generate_previews(self, network: Prior) -> Previews:
        """Show the linear decoding of each sampled descriptor: a blurred 16³ shape."""
        batch = self.sample_batch_from(self.val_data, caption_noise=0)
        features, _, category_indices, clean = (tensor[:PREVIEW_COUNT] for tensor in batch[:4])
        denoiser = network.bind_condition(PriorCondition(features, category_indices))
        descriptors = generate_validation_samples(denoiser, clean, self.settings.diffusion).flatten(1)
        return [("a descriptor, at 16³", tsdf) for tsdf in self.decoder.basis.decode(descriptors)]
