"""Train and score the variants of Diffusion-SDF's Tables 2 and 3, all for the same number of steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.feature_stores import Embeddings, Latents
from shapewright.datasets.shapes import ShapeStore
from shapewright.evaluation.ablation import AblationStudy, create_ablation_variants
from shapewright.evaluation.results import write_json
from shapewright.evaluation.text_metrics import load_shape_evaluator
from shapewright.pipeline import paths
from shapewright.pipeline.resume import get_checkpoint_path, mark_finished, open_resumable_output
from shapewright.pipeline.text_model import load_text_generator
from shapewright.runtime.progress import TrainingMonitor
from shapewright.training.distributed import join_process_group

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: TrainingMonitor) -> None:
    store, embeddings = ShapeStore.open(paths.GRIDS), Embeddings.open(paths.EMBEDDINGS)
    variants = create_ablation_variants(params.text, params.ablate.steps)
    study = AblationStudy(load_text_generator(params), store, embeddings, variants, params.sample, progress)
    checkpoint_paths = {name: get_checkpoint_path("ablate", name) for name in variants}
    networks = study.train_variants(Latents.open(paths.LATENTS), checkpoint_paths)
    if not join_process_group().is_local_main:
        return
    with open_resumable_output(paths.ABLATION, "ablate") as output_directory:
        study.write_samples(output_directory, networks)
    evaluator = load_shape_evaluator(
        params.evaluate, paths.CLASSIFIER, paths.MENTIONS, paths.ATTRIBUTES, paths.CACHE, progress
    )
    metrics, record = study.score_samples(paths.ABLATION, evaluator)
    write_json(paths.METRICS / "ablation.json", metrics)
    write_json(paths.ABLATION_RESULTS, record)
    for checkpoint_path in checkpoint_paths.values():
        mark_finished(checkpoint_path)
