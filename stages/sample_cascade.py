"""Sample each voxel model once per held-out shape and seed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.cascade_samples import write_cascade_samples
from shapewright.pipeline import paths
from shapewright.pipeline.cascade_models import load_upsampler, load_voxel_generators
from shapewright.pipeline.resume import open_resumable_output
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    store = ShapeStore.open(paths.GRIDS)
    upsampler = load_upsampler(params, store.settings)
    with open_resumable_output(paths.CASCADE_SAMPLES, "sample_cascade") as output_directory:
        for name, generator in load_voxel_generators(params, store.settings).items():
            held_out = store.select_shapes(params.sample.split, params.voxel.runs[name].categories)
            path = output_directory / f"{name}.zarr"
            write_cascade_samples(path, generator, upsampler, held_out, params.sample_cascade, progress)
