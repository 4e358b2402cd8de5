"""Generate the captions of shapes for which the user provided none."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapewright.config.data import CaptionMethod
from shapewright.datasets.captioning.embedded_names import read_embedded_name
from shapewright.datasets.captioning.names import (
    PROPORTION_WORD,
    ObjectName,
    find_path_names,
    format_name_caption,
    parse_name,
)
from shapewright.datasets.captioning.proportions import MIN_REFERENCE_COUNT, describe_proportions, measure_sides
from shapewright.datasets.captioning.table import MODEL_SOURCE
from shapewright.datasets.mesh_archive import read_archived_shape
from shapewright.datasets.naming import extract_head_noun
from shapewright.datasets.sources import MeshEntry

ShapeClassifier = Callable[
    [Sequence[str]], list[str]
]  # keys of the mesh archive -> a noun for each, or "" if uncertain


class GeneratedCaption(NamedTuple):
    id: str
    caption: str
    source: str


def find_embedded_names(entries: Sequence[MeshEntry]) -> dict[str, ObjectName]:
    texts = {entry.id: read_embedded_name(entry.file) for entry in entries if entry.file}
    return {shape_id: ObjectName(text, "name inside the file") for shape_id, text in texts.items() if text}


def group_by_kind(shapes: pd.DataFrame, names: Mapping[str, ObjectName]) -> dict[str, list[int]]:
    """Return the row positions by kind: a name's head noun if enough training shapes share it, else the category."""
    nouns = pd.Series([extract_head_noun(names[id_].text) if id_ in names else "" for id_ in shapes["id"]])
    training_counts = nouns[shapes["split"].to_numpy() == "train"].value_counts().drop("", errors="ignore")
    groups = defaultdict(list)
    for position, (noun, category) in enumerate(zip(nouns, shapes["category"], strict=True)):
        if kind := noun if training_counts.get(noun, 0) >= MIN_REFERENCE_COUNT else parse_name(category):
            groups[kind].append(position)
    return groups


def generate_proportion_captions(
    shapes: pd.DataFrame, names: Mapping[str, ObjectName], uncaptioned_ids: Collection[str], archive_path: Path
) -> list[GeneratedCaption]:
    """Only training shapes define a kind's proportions, so that held-out shapes affect no training caption."""
    shapes, captions = shapes[~shapes["doubtful"]], []
    for kind, positions in group_by_kind(shapes, names).items():
        group = shapes.iloc[positions]
        if not any(shape_id in uncaptioned_ids for shape_id in group["id"]):
            continue
        sides = np.stack([measure_sides(read_archived_shape(archive_path, key)) for key in group["mesh"]])
        descriptions = describe_proportions(sides, group["split"].to_numpy() == "train")
        for shape_id, adjectives in zip(group["id"], descriptions, strict=True):
            text, name_source = names.get(shape_id, ("", ""))
            is_described = any(map(PROPORTION_WORD.fullmatch, f"{text} {kind}".split()))
            if adjectives and shape_id in uncaptioned_ids and not is_described:
                source = f"proportions and {MODEL_SOURCE}" if name_source == MODEL_SOURCE else "proportions"
                captions.append(GeneratedCaption(shape_id, format_name_caption(f"{adjectives} {kind}"), source))
    return captions


def generate_captions(
    shapes: pd.DataFrame,
    entries: Sequence[MeshEntry],
    uncaptioned_ids: set[str],
    methods: Collection[CaptionMethod],
    archive_path: Path,
    classify_shapes: ShapeClassifier | None,
) -> list[GeneratedCaption]:
    """Return captions for the `uncaptioned_ids` among `shapes`, the catalog's table.

    Files are read again, and then classified, only for shapes that still have neither a name nor a category.
    """
    if not uncaptioned_ids:
        return []
    names = find_path_names(entries) if "names" in methods else {}
    unnamed_ids = uncaptioned_ids.intersection(shapes["id"][shapes["category"] == ""]) - names.keys()
    if "names" in methods:
        names |= find_embedded_names([entry for entry in entries if entry.id in unnamed_ids])
    unnamed = shapes[shapes["id"].isin(unnamed_ids - names.keys())]
    if "clip" in methods and classify_shapes and len(unnamed):
        labels = zip(unnamed["id"], classify_shapes(list(unnamed["mesh"])), strict=True)
        names |= {shape_id: ObjectName(label, MODEL_SOURCE) for shape_id, label in labels if label}
    captions = [
        GeneratedCaption(shape_id, format_name_caption(names[shape_id].text), names[shape_id].source)
        for shape_id in shapes["id"]
        if shape_id in uncaptioned_ids and shape_id in names
    ]
    if "proportions" in methods:
        captions += generate_proportion_captions(shapes, names, uncaptioned_ids, archive_path)
    return captions
