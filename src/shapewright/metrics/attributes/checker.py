"""Classify the attributes of a shape, and compare them with the values that its prompt names."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shapewright.errors import ShapewrightError
from shapewright.metrics.attributes import rules
from shapewright.metrics.attributes.measures import UNKNOWN, Mask, normalize_solid

_RULES = {
    "chair": (rules.classify_chair, ("arms", "back", "base")),
    "table": (rules.classify_table, ("height", "top", "base", "shelf")),
    "sofa": (rules.classify_sofa, ("arms", "layout", "base")),
    "bed": (rules.classify_bed, ("width", "headboard", "footboard", "canopy")),
    "lamp": (rules.classify_lamp, ("height", "shade", "base")),
    "shelf": (rules.classify_shelf, ("shape", "tiers", "back")),
}


def read_attributes(occupancy: Mask, category: str) -> dict[str, str]:
    """Return the value of each attribute of a built-in `category`, from a 64³ occupancy grid indexed [x, y, z].

    A value is "unknown" unless exactly one rule matches. All are "unknown" if the shape does not match `category`.
    """
    if category not in _RULES:
        raise ShapewrightError(
            f'The attribute checker has no rules for category "{category}". Use one of: {", ".join(_RULES)}.'
        )
    if occupancy.dtype != np.bool_ or occupancy.ndim != 3:
        raise ShapewrightError(
            f"occupancy must be a 3D boolean array, got dtype {occupancy.dtype} and shape {occupancy.shape}. "
            "Pass `Tsdf.occupancy`."
        )
    classify_solid, attribute_names = _RULES[category]
    solid = normalize_solid(occupancy)
    values = None if solid is None else classify_solid(solid)
    return values or dict.fromkeys(attribute_names, UNKNOWN)


def attribute_hits(occupancies: Sequence[Mask], prompts: Sequence[str], mentions: pd.DataFrame) -> pd.DataFrame:
    """Return one row (sample, attribute, hit) for each attribute that a sample's prompt names.

    `mentions` is the built-in dataset's mentions.csv. A prompt that it does not list produces no rows.
    `attribute_acc` is `100 * hits.groupby("attribute").hit.mean().mean()`.
    """
    if len(occupancies) != len(prompts):
        raise ShapewrightError(
            f"occupancies and prompts must have the same length, got {len(occupancies)} and {len(prompts)}. "
            "Pass one prompt per sample."
        )
    expected_by_prompt: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    prompt_mentions = mentions.loc[mentions["caption"].isin(prompts), ["caption", "category", "attribute", "value"]]
    for caption, category, attribute, value in prompt_mentions.itertuples(index=False):
        expected_by_prompt[caption][category][attribute] = value
    rows = []
    for sample_index, (occupancy, prompt) in enumerate(zip(occupancies, prompts, strict=True)):
        for category, expected in expected_by_prompt[prompt].items():
            actual = read_attributes(occupancy, category)
            rows += [(sample_index, f"{category}.{name}", actual[name] == value) for name, value in expected.items()]
    return pd.DataFrame(rows, columns=["sample", "attribute", "hit"]).astype({"sample": int, "hit": bool})
