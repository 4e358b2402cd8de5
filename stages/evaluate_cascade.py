"""Score each voxel model against held-out shapes, and super-resolution against trilinear upsampling."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.cascade import load_set_evaluator, score_superres_models, score_voxel_models
from shapewright.evaluation.results import write_json
from shapewright.pipeline import paths
from shapewright.pipeline.cascade_models import load_upsampler
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    store, split = ShapeStore.open(paths.GRIDS), params.sample.split
    resolution = params.sample_cascade.resolution
    evaluator = load_set_evaluator(params.evaluate, resolution, paths.MESH_ARCHIVE, paths.CACHE, progress)
    voxel_metrics, voxel_records = score_voxel_models(
        params.voxel.runs, store, evaluator, paths.CASCADE_SAMPLES, paths.CASCADE_NEAREST
    )
    upsampler = load_upsampler(params, store.settings)
    superres_metrics, superres_records = score_superres_models(
        upsampler, store, split, params.superres.training.categories, params.evaluate.superres_shapes, progress
    )
    protocol = {
        "split": split,
        **params.sample_cascade.model_dump(),
        "prior_sampler": params.prior_sampler.model_dump() if params.voxel.network.has_descriptor else None,
        "voxel_sampler": params.voxel_sampler.model_dump(),
        "superres_sampler": params.superres_sampler.model_dump(),
    }
    write_json(paths.METRICS / "cascade.json", voxel_metrics)
    write_json(paths.METRICS / "superres.json", superres_metrics)
    write_json(paths.CASCADE_RESULTS, {"runs": voxel_records, "superres": superres_records, "protocol": protocol})
