"""Loading the trained networks of the cascade: those that params lists, whatever else is on disk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.config.model import PriorMetadata, SuperresMetadata, VoxelMetadata
from shapewright.generation.cascade import Upsampler
from shapewright.generation.prior import DescriptorGenerator
from shapewright.generation.voxel import VoxelGenerator
from shapewright.geometry.settings import GridSettings
from shapewright.networks.mixer import MixerDenoiser
from shapewright.networks.prior import Prior
from shapewright.networks.superres import Superres
from shapewright.networks.voxel import VoxelDenoiser
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.runtime.devices import select_device

if TYPE_CHECKING:
    from shapewright.config.params import Params


def load_voxel_generator(params: Params, grid: GridSettings, name: str) -> VoxelGenerator:
    metadata, device = VoxelMetadata(diffusion=params.voxel.diffusion, sampler=params.voxel_sampler), select_device()
    path = paths.CASCADE / f"voxel-{name}/network"
    if not params.voxel.network.has_descriptor:
        return VoxelGenerator(metadata, grid, load_network(VoxelDenoiser, path, device), device)
    prior_metadata = PriorMetadata(diffusion=params.prior.diffusion, sampler=params.prior_sampler)
    prior = load_network(Prior, paths.CASCADE / f"prior-{name}/network", device)
    descriptor_generator = DescriptorGenerator(prior_metadata, prior, device)
    return VoxelGenerator(metadata, grid, load_network(MixerDenoiser, path, device), device, descriptor_generator)


def load_voxel_generators(params: Params, grid: GridSettings) -> dict[str, VoxelGenerator]:
    return {name: load_voxel_generator(params, grid, name) for name in params.voxel.runs}


def load_upsampler(params: Params, grid: GridSettings) -> Upsampler:
    resolutions, device = tuple(sorted(params.superres.resolutions)), select_device()
    metadata = SuperresMetadata(
        resolutions=resolutions, diffusion=params.superres.diffusion, sampler=params.superres_sampler
    )
    networks = {
        resolution: load_network(Superres, paths.CASCADE / f"superres-{resolution}/network", device)
        for resolution in metadata.resolutions
    }
    return Upsampler(metadata, grid, networks, device)
