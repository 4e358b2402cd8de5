"""The prompts that a text-conditioned generator is evaluated on, and the table of their samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from shapewright.config.evaluation import SampleSettings
from shapewright.datasets.shapes import ShapeStore, interleave_categories

TMD_SAMPLE_COUNT = 10  # samples per prompt for Diffusion-SDF's TMD
GALLERY_SAMPLE_COUNT = 4  # samples per gallery prompt


def select_prompts(store: ShapeStore, captions: pd.DataFrame, settings: SampleSettings) -> pd.DataFrame:
    """Return one random caption for each of at most `settings.shapes` held-out shapes.

    User-provided captions take precedence over those derived from a category name.
    """
    shapes = store.select_shapes(settings.split, settings.categories).reset_index(names="reference")
    pairs = shapes[["reference", "id", "category"]].merge(captions, on="id").sample(frac=1, random_state=settings.seed)
    pairs = pairs.sort_values("given", ascending=False, kind="stable").drop_duplicates("id").head(settings.shapes)
    groups = [interleave_categories(group) for _, group in pairs.groupby("given", sort=False)]
    return pd.concat(groups, ignore_index=True)


def create_sample_table(
    held_out: pd.DataFrame, gallery_prompts: Sequence[str], settings: SampleSettings
) -> pd.DataFrame:
    """Return one row for each sample to generate. `held_out` is a table from `select_prompts`.

    `prompt` is the index into the held-out and then the gallery prompts, and `draw` the repeat index within a `seed`.
    `reference` is the store row of the shape that `caption` describes, or -1 for a gallery prompt.

    Every seed has every held-out prompt. The repeated prompts cycle through the seeds; the gallery has the first seed.
    """
    gallery = pd.DataFrame({"caption": list(gallery_prompts), "reference": -1, "id": "", "category": ""})
    prompts = pd.concat([held_out[gallery.columns], gallery], ignore_index=True).reset_index(names="prompt")
    table = pd.DataFrame({"seed": settings.seed + np.arange(settings.seed_count)}).merge(prompts, how="cross")
    seed_indices = table["seed"] - settings.seed
    is_repeated = (table["prompt"] < settings.repeated_prompts) & (
        table["prompt"] % settings.seed_count == seed_indices
    )
    held_out_counts = np.where(is_repeated, TMD_SAMPLE_COUNT, 1)
    gallery_counts = np.where(seed_indices == 0, GALLERY_SAMPLE_COUNT, 0)
    table = table.loc[table.index.repeat(np.where(table["reference"] < 0, gallery_counts, held_out_counts))]
    return table.assign(draw=table.groupby(level=0).cumcount().to_numpy()).reset_index(drop=True)
