"""Check that the dataset is large enough for the splits, categories and metrics that the params request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from shapewright.datasets.shapes import select_shapes
from shapewright.errors import ShapewrightError
from shapewright.pipeline.trained_models import MODEL_KINDS, list_trained_models

if TYPE_CHECKING:
    from shapewright.config.params import Params

TRAINING_SPLITS = "train", "val"
MIN_RECOMMENDED_TRAINING_COUNT = 500
# The consequence of having fewer evaluation shapes than each count.
EVALUATION_COUNT_WARNINGS = {
    2: "MMD, COV and 1-NNA need 2, and will be null",
    20: "every metric will be noisy, and `copies` unreliable",
    100: "the set metrics will have wide intervals",
}


def list_category_filters(params: Params) -> Iterator[tuple[str, Sequence[str], Sequence[str]]]:
    """Yield the key and the value of each category filter in use, with the splits in which it must match shapes."""
    for model in list_trained_models(params):
        splits = (*TRAINING_SPLITS, params.sample.split) if MODEL_KINDS[model.kind].is_evaluated else TRAINING_SPLITS
        yield *model.get_category_filter(params), splits
    if params.text.enabled:
        yield "sample.categories", params.sample.categories, [params.sample.split]


def check_fine_grid_count(params: Params, shapes: pd.DataFrame) -> None:
    """Raise if super-resolution to 128³ would have no train or no val shape at that resolution."""
    if 128 not in params.superres.resolutions:
        return
    for split in TRAINING_SPLITS:
        first_row = select_shapes(shapes, split, params.superres.training.categories).index[0]
        if first_row >= params.voxelize.shapes_at_128:
            raise ShapewrightError(
                f"No {split} shape would be stored at 128³ with voxelize.shapes_at_128="
                f"{params.voxelize.shapes_at_128}. Increase it to at least {first_row + 1}, "
                "or remove 128 from superres.resolutions."
            )


def check_data_size(params: Params, shapes: pd.DataFrame) -> list[str]:
    """Raise if a later stage would fail for lack of shapes. Return warnings about counts that are only small."""
    warnings = []
    for key, categories, splits in list_category_filters(params):
        try:
            counts = {split: len(select_shapes(shapes, split, categories)) for split in splits}
        except ShapewrightError as error:
            raise ShapewrightError(f"{key}: {error} Change {key}, data.split or the data.") from error
        qualifier = f" of {', '.join(categories)}" if categories else ""
        if "train" in counts and counts["train"] < MIN_RECOMMENDED_TRAINING_COUNT:
            warnings.append(
                f"Only {counts['train']} training shapes{qualifier}: expect low-quality or memorized samples."
            )
        if (count := counts.get(params.sample.split)) is not None:
            consequences = [text for threshold, text in EVALUATION_COUNT_WARNINGS.items() if count < threshold]
            if consequences:
                warnings.append(f"Only {count} {params.sample.split} shapes{qualifier}: {consequences[0]}.")
    check_fine_grid_count(params, shapes)
    return list(dict.fromkeys(warnings))
