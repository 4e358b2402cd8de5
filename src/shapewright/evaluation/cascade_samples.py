"""Sample a voxel model for evaluation. It imports no metric, so metric edits reuse the samples."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from shapewright.config.evaluation import CascadeSampleSettings
from shapewright.datasets.tsdfs import write_tsdfs
from shapewright.generation.cascade import Upsampler
from shapewright.generation.voxel import VoxelGenerator, VoxelRequest
from shapewright.geometry.grid import Tsdf
from shapewright.runtime.progress import Progress


def write_cascade_samples(
    path: Path,
    generator: VoxelGenerator,
    upsampler: Upsampler,
    held_out: pd.DataFrame,
    settings: CascadeSampleSettings,
    progress: Progress,
) -> None:
    """Write a store with one sample per seed and `held_out` shape, with no postprocessing or retries.

    In its table, `reference` is the row of the held-out shape, which determines only the sample's category.
    `category` is empty where `generator` cannot be conditioned on it.
    """
    references = held_out[: settings.shapes].reset_index(names="reference")[["reference", "category"]]
    references["category"] = references["category"].where(references["category"].isin(generator.categories), "")
    table = pd.DataFrame({"seed": settings.seeds}).merge(references, how="cross")
    requests = [VoxelRequest(category, (seed, row)) for seed, row, category in table.to_numpy().tolist()]

    def sample_shapes(start_row: int) -> Iterator[Tsdf]:
        coarse_shapes = generator.sample_shapes(requests[start_row:], generator.metadata.sampler)
        seeds = [request.seed for request in requests[start_row:]]
        return upsampler.upsample_shapes(coarse_shapes, seeds, settings.resolution)

    write_tsdfs(path, generator.grid, sample_shapes, table, f"Sampling {path.stem}", progress)
