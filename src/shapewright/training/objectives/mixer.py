"""The objective of the default voxel model: denoise a 32³ grid, conditioned on its own noisy descriptor."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from shapewright.config.networks import BASE_RESOLUTION, MixerSettings, MixerSpec
from shapewright.config.training import VoxelModelSettings, VoxelTraining
from shapewright.datasets.shapes import QUANTIZED_MAX, ShapeStore
from shapewright.diffusion.forward_process import compute_denoising_loss, sample_diffusion_inputs
from shapewright.networks.descriptors import DescriptorBasis, pool_tsdfs
from shapewright.networks.fields import normalize_tsdf
from shapewright.networks.mixer import MixerDenoiser
from shapewright.training.objective import PREVIEW_COUNT, Batch, Previews, RowLoader, sample_grid_batch
from shapewright.training.validation import generate_validation_samples

VALIDATION_BATCH_COUNT = 8
POOLING_BATCH_SIZE = 256
MAX_BASIS_SHAPE_COUNT = 8192
MAX_DESCRIPTOR_NOISE = 0.5  # standard deviation; the noise makes the network robust to the errors of the prior
# The mean over the possible positions of a thin part is too faint to survive, so missing the interior costs more.
INTERIOR_LEVEL, UNDERSHOOT_SCALE = 1.1, 1.5


class MixerObjective:
    metric_tolerances: ClassVar[Mapping[str, float]] = {"val_loss": 0.02}

    def __init__(
        self, store: ShapeStore, settings: VoxelTraining, model_settings: VoxelModelSettings, device: torch.device
    ) -> None:
        self.settings, self.device = settings, device
        self.quantized_truncation = QUANTIZED_MAX * settings.truncation / store.settings.truncation
        splits = (store.select_shapes(split, model_settings.categories) for split in ("train", "val"))
        grids = store.get_array(BASE_RESOLUTION)
        self.train_grids, self.val_grids = (RowLoader(grids, shapes.index, device) for shapes in splits)

    def build_network(self) -> MixerDenoiser:
        settings = self.settings
        assert isinstance(settings.network, MixerSettings)
        spec = MixerSpec(network=settings.network, truncation=settings.truncation, paired=settings.paired)
        network = MixerDenoiser(spec)
        self.fit_basis(network.basis)
        return network

    def fit_basis(self, basis: DescriptorBasis) -> None:
        index_batches = torch.randperm(len(self.train_grids))[:MAX_BASIS_SHAPE_COUNT].split(POOLING_BATCH_SIZE)
        grid_batches = (self.train_grids[indices].cpu() for indices in index_batches)
        pooled = torch.cat([pool_tsdfs(normalize_tsdf(grids, self.quantized_truncation)) for grids in grid_batches])
        basis.fit_components(torch.cat([pooled, pooled.flip(2)]) if self.settings.training.mirror else pooled)

    def sample_batch_from(self, loader: RowLoader) -> Batch:
        """Return the noise of each descriptor, and the diffusion inputs."""
        assert isinstance(self.settings.network, MixerSettings)
        clean = normalize_tsdf(sample_grid_batch(loader, self.settings.training)[1], self.quantized_truncation)
        deviations = MAX_DESCRIPTOR_NOISE * torch.rand(len(clean), 1, device=self.device)
        noise = deviations * torch.randn(len(clean), self.settings.network.components, device=self.device)
        return noise, *sample_diffusion_inputs(clean)

    def sample_batch(self) -> Batch:
        return self.sample_batch_from(self.train_grids)

    def compute_loss(self, network: MixerDenoiser, descriptor_noise: Tensor, clean: Tensor, *inputs: Tensor) -> Tensor:
        denoiser = network.bind_condition(network.basis.encode(pool_tsdfs(clean)) + descriptor_noise)
        timesteps, noise = inputs
        undershoot_scales = torch.where(clean > INTERIOR_LEVEL, UNDERSHOOT_SCALE, 1.0)
        return compute_denoising_loss(denoiser, self.settings.diffusion, clean, timesteps, noise, undershoot_scales)

    def compute_validation_metrics(self, network: MixerDenoiser) -> dict[str, float]:
        batches = (self.sample_batch_from(self.val_grids) for _ in range(VALIDATION_BATCH_COUNT))
        return {"val_loss": float(torch.stack([self.compute_loss(network, *batch) for batch in batches]).mean())}

    def generate_previews(self, network: MixerDenoiser) -> Previews:
        clean = self.sample_batch_from(self.val_grids)[1][:PREVIEW_COUNT]
        denoiser = network.bind_condition(network.basis.encode(pool_tsdfs(clean)))
        samples = generate_validation_samples(denoiser, clean, self.settings.diffusion)
        return [("from a held-out descriptor", sample) for sample in samples]
