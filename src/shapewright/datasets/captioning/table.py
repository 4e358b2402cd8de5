"""The catalog's caption table, which records the source of each caption."""

from collections.abc import Sequence

import pandas as pd

from shapewright.datasets.naming import format_caption

USER_SOURCE, CATEGORY_SOURCE, MODEL_SOURCE = "user", "category", "CLIP (model-labelled)"
NO_CAPTION = "-"  # as a user's caption, it only suppresses the generated ones


def build_caption_table(
    shapes: pd.DataFrame, user_captions: Sequence[tuple[str, str]], generated_captions: Sequence[tuple[str, str, str]]
) -> pd.DataFrame:
    """Return the id, caption, given and source of the user's, the category ("a chair") and the generated captions.

    A shape with none of these gets the empty caption. So does a model-labelled one, since unconditional samples would
    otherwise favor the shapes that the model did not recognize.
    """
    rows = [(shape_id, caption, USER_SOURCE) for shape_id, caption in user_captions if caption != NO_CAPTION]
    if set(shapes["id"][shapes["split"] == "train"]).isdisjoint(row[0] for row in (*rows, *generated_captions)):
        generated_captions = []  # the model would be evaluated on prompts that it cannot have learned
    captioned_ids = {shape_id for shape_id, _, source in (*rows, *generated_captions) if MODEL_SOURCE not in source}
    for shape_id, caption in zip(shapes["id"], map(format_caption, shapes["category"]), strict=True):
        if caption or shape_id not in captioned_ids:
            rows.append((shape_id, caption, CATEGORY_SOURCE))
    table = pd.DataFrame([*rows, *generated_captions], columns=["id", "caption", "source"])
    table.insert(2, "given", table["source"] == USER_SOURCE)
    return table.drop_duplicates(["id", "caption"])


def select_generated_captions(captions: pd.DataFrame) -> pd.DataFrame:
    """Return the id, caption and source of the generated rows of a caption table, sorted by id."""
    generated = captions[~captions["source"].isin([USER_SOURCE, CATEGORY_SOURCE])]
    return generated[["id", "caption", "source"]].sort_values("id", kind="stable")
