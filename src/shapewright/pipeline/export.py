"""Assembling all trained networks into one model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.config.model import VoxelMetadata
from shapewright.datasets.shapes import ShapeStore
from shapewright.generation.cascade import CompletionGenerator
from shapewright.generation.model import Model
from shapewright.generation.refinement import SurfaceRefiner
from shapewright.networks.completer import Completer
from shapewright.networks.point_networks import PlacementNetwork
from shapewright.networks.refiner import Refiner
from shapewright.networks.weights import load_network
from shapewright.pipeline import paths
from shapewright.pipeline.cascade_models import load_upsampler, load_voxel_generators
from shapewright.pipeline.prompt_model import load_cascade_text_generator
from shapewright.pipeline.text_model import load_text_generator
from shapewright.runtime.devices import select_device

if TYPE_CHECKING:
    from shapewright.config.params import Params


def assemble_model(params: Params) -> Model:
    grid, device = ShapeStore.open(paths.GRIDS).settings, select_device()
    text = load_text_generator(params) if params.text.enabled and params.text.latent else None
    metadata = VoxelMetadata(diffusion=params.completion.diffusion, sampler=params.completion_sampler)
    completion_generators = {}
    for mode in params.completion.modes:
        network = load_network(Completer, paths.COMPLETION / mode / "network", device)
        completion_generators[mode] = CompletionGenerator(metadata, grid, network, device)
    placer = load_network(PlacementNetwork, paths.PLACER, device) if text or completion_generators else None
    voxel_generators, upsampler = load_voxel_generators(params, grid), load_upsampler(params, grid)
    cascade_text = load_cascade_text_generator(params)
    has_refiner = paths.REFINER.with_suffix(".json").exists()  # its stage may be disabled, or have had no meshes
    refiner = SurfaceRefiner(load_network(Refiner, paths.REFINER, device)) if has_refiner else None
    return Model(
        grid, text, voxel_generators, upsampler, params.rework, placer, completion_generators, cascade_text, refiner
    )
