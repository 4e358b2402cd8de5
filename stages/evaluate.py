"""Score the autoencoder, the text model's samples and, for comparison, the held-out shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.stores import write_records
from shapewright.evaluation.reconstruction import score_reconstructions
from shapewright.evaluation.results import extract_values, serialize_scores, write_json
from shapewright.evaluation.stored_samples import StoredSamples
from shapewright.evaluation.text import evaluate_text_samples
from shapewright.evaluation.text_metrics import load_shape_evaluator
from shapewright.evaluation.text_samples import describe_generator
from shapewright.pipeline import paths
from shapewright.pipeline.prompt_model import load_prompt_generator
from shapewright.pipeline.text_model import load_text_generator
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    store = ShapeStore.open(paths.GRIDS)
    evaluation = evaluate_text_samples(
        StoredSamples(ShapeStore.open(paths.SAMPLES), store),
        store.select_shapes("train", params.text.training.categories),
        load_shape_evaluator(
            params.evaluate, paths.CLASSIFIER, paths.MENTIONS, paths.ATTRIBUTES, paths.CACHE, progress
        ),
        params.sample,
        paths.MESH_ARCHIVE,
    )
    write_json(paths.METRICS / "text.json", extract_values(evaluation.sample_scores))
    write_records(paths.NEAREST, evaluation.set_similarity.nearest_neighbors)
    record = evaluation.as_dict("text")
    record["protocol"] |= describe_generator(load_prompt_generator(params))

    autoencoder_scores = {}
    if params.text.latent:
        reconstruct_shape = load_text_generator(params).reconstruct_shape
        held_out = store.select_shapes(params.sample.split, params.autoencoder.training.categories)
        autoencoder_scores = score_reconstructions(reconstruct_shape, store, held_out, progress)
        record["autoencoder"] = serialize_scores(autoencoder_scores)
        record["protocol"]["autoencoder_shapes"] = len(held_out)
    write_json(paths.METRICS / "autoencoder.json", extract_values(autoencoder_scores))
    write_json(paths.EVALUATION, record)
