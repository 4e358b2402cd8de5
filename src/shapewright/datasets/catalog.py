"""Build the dataset index: the distinct shapes of a source, each with a split and captions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from shapewright.config.data import CaptionColumns, DataSettings
from shapewright.datasets.annotations import read_captions, read_categories, read_splits
from shapewright.datasets.captioning.generation import ShapeClassifier, generate_captions
from shapewright.datasets.captioning.table import build_caption_table
from shapewright.datasets.duplicates import NearDuplicateGraph
from shapewright.datasets.ingestion import SHAPE_COLUMNS, list_warnings
from shapewright.datasets.naming import SYNSET_NAMES
from shapewright.datasets.orientation.overrides import read_orientations
from shapewright.datasets.orientation.reorientation import (
    ORIENTATION_COLUMNS,
    ingest_oriented_meshes,
    summarize_orientations,
)
from shapewright.datasets.sources import (
    MeshEntry,
    is_shapenet,
    list_meshes,
    list_sweethome_meshes,
    override_orientation,
    partition_entries,
)
from shapewright.datasets.splits import (
    SPLIT_NAMES,
    SplitLock,
    assign_dataset_splits,
    filter_by_split,
    find_cross_split_neighbors,
    hash_to_uniform,
)
from shapewright.errors import ShapewrightError
from shapewright.runtime.progress import Progress

MAX_PRINTED_ITEMS = 10


@dataclass(frozen=True)
class Catalog:
    """The dataset index."""

    shapes: pd.DataFrame  # SHAPE_COLUMNS, ORIENTATION_COLUMNS and split, in the order of `shuffle_shapes`
    captions: pd.DataFrame  # id, caption, given (True for the user's captions), source
    skipped: pd.DataFrame  # name, reason
    warnings: list[tuple[str, str]]  # name, message: ground planes and stray geometry in the shapes
    near_duplicates: pd.DataFrame  # id, twin: one near-duplicate of each shape that has any, in another split if any is
    split_lock: SplitLock

    def list_reported_items(self) -> pd.DataFrame:
        """Return the name and reason of everything that is skipped or has a warning, for the data report."""
        warning_rows = [(f"{name} (kept, with a warning)", message) for name, message in self.warnings]
        return pd.DataFrame([*warning_rows, *self.skipped.itertuples(index=False)], columns=self.skipped.columns)

    def format_summary(self) -> str:
        lines = [f"{len(self.shapes)} shapes, {len(self.captions)} captions, {len(self.skipped)} items skipped."]
        lines += [f"  {name}: {reason}" for name, reason in self.skipped.head(MAX_PRINTED_ITEMS).to_numpy()]
        lines += [f"Warning: {name}: {message}" for name, message in self.warnings[:MAX_PRINTED_ITEMS]]
        if len(self.warnings) > MAX_PRINTED_ITEMS:
            lines.append(f"The data report lists all {len(self.warnings)} warnings.")
        if orientation_summary := summarize_orientations(self.shapes):
            lines.append(f"{orientation_summary} The data report shows those first.")
        splits = dict(zip(self.shapes["id"], self.shapes["split"], strict=True))
        if pairs := [pair for pair in self.near_duplicates.to_numpy() if splits[pair[0]] != splits[pair[1]]]:
            example = " and ".join(f'"{shape_id}" in {splits[shape_id]}' for shape_id in pairs[0])
            lines.append(
                f"{len(pairs)} shapes have a near-duplicate in another split, such as {example}. Their splits come "
                "from a splits table, from directories or from splits.lock; delete splits.lock to reassign its shapes."
            )
        return "\n".join(lines)


def resolve_data_files(data: DataSettings, download_directory: Path) -> DataSettings:
    """Add the files that the download stage wrote in `download_directory` to `data.files`."""
    files: dict[str, Path] = {"meshes": download_directory}
    files.update(data.files.items())
    columns, up, methods = data.captions, data.up, data.generate_captions
    if data.source == "builtin":
        names = {"meshes": "meshes.zip", "captions": "captions.csv", "splits": "splits.csv"}
        files, columns = {kind: download_directory / name for kind, name in names.items()}, CaptionColumns()
        up, methods = up or "+y", ()
    elif data.source == "objaverse" and "captions" not in files:
        files["captions"], columns = download_directory / "captions.csv", CaptionColumns(category_column="category")
    return data.model_copy(update={"files": files, "captions": columns, "up": up, "generate_captions": methods})


def list_data_meshes(data: DataSettings) -> list[MeshEntry]:
    """List the meshes of `data.files["meshes"]` with the reader for `data.source`."""
    path = data.files["meshes"]
    if data.source == "sweethome3d":
        return list_sweethome_meshes(path)
    entries = list_meshes(path, preferred_categories=resolve_category_names(data.categories))
    if data.source == "shapenet" and not is_shapenet(entries):
        raise ShapewrightError(
            f'data.source is "shapenet", but no file in {path} has the layout of ShapeNetCore or PC15k, such as '
            '03001627/ID/model.obj or 03001627/train/ID.npy. For other data, set data.source to "folder".'
        )
    return entries


def resolve_category_names(categories: Sequence[str]) -> set[str]:
    """Replace the synset ids of the papers' classes with their names."""
    return {SYNSET_NAMES.get(name, name) for name in categories}


def select_categories(entries: Sequence[MeshEntry], data: DataSettings) -> Sequence[str]:
    """Return `data.categories`. For the source "shapenet", it defaults to the papers' classes that `entries` have."""
    if data.categories or data.source != "shapenet":
        return data.categories
    return sorted({entry.category for entry in entries}.intersection(SYNSET_NAMES.values()))


def apply_data_settings(entries: Sequence[MeshEntry], data: DataSettings) -> list[MeshEntry]:
    """Apply `data.up`, `data.front` and `data.captions.category_column`."""
    entries = override_orientation(entries, data.up, data.front, "data.")
    if data.captions.category_column:
        categories = read_categories(data.files["captions"], entries, data.captions)
        entries = [replace(entry, category=categories.get(entry.id, "")) for entry in entries]
    return list(entries)


def filter_by_category(entries: Sequence[MeshEntry], categories: Sequence[str]) -> list[MeshEntry]:
    """Return the entries in `categories` (names or synset ids), or all entries if it is empty."""
    available = {entry.category for entry in entries}
    requested = resolve_category_names(categories)
    if unknown := sorted(requested - available):
        raise ShapewrightError(
            f'data.categories: no mesh is in "{unknown[0]}". '
            f"Available categories: {', '.join(sorted(available - {''})) or 'none'}."
        )
    return [entry for entry in entries if entry.category in requested or not requested]


def find_original_ids(meshes: pd.DataFrame, directory_splits: Mapping[str, str]) -> dict[str, str]:
    """Map each id to the one that is kept among its exact duplicates: the first, with held-out directories first."""
    priorities = [{"test": 0, "val": 1}.get(directory_splits.get(shape_id, ""), 2) for shape_id in meshes["id"]]
    ordered = meshes.iloc[np.argsort(priorities, kind="stable")]
    return dict(zip(ordered["id"], ordered.groupby("geometry_hash")["id"].transform("first"), strict=True))


def check_required_splits(shapes: pd.DataFrame, splits_path: Path | None) -> None:
    for split in ("train", "val"):
        if split not in set(shapes["split"]):
            hint = (
                f"Check {splits_path}"
                if splits_path
                else "Add meshes that are outside test directories and are not near-duplicates of these"
            )
            raise ShapewrightError(f'Training needs train and val, and no usable mesh is in "{split}". {hint}.')


def build_near_duplicate_table(graph: NearDuplicateGraph, splits: Mapping[str, str]) -> pd.DataFrame:
    """List one near-duplicate for each shape in `splits` that has any there, from another split if possible."""
    neighbors = graph.find_neighbors([shape_id for shape_id in graph.neighbors if shape_id in splits])
    for split in SPLIT_NAMES:
        neighbors |= find_cross_split_neighbors(graph, splits, split, filter_by_split(splits, split))
    rows = [(shape_id, neighbors[shape_id]) for shape_id in graph.ids if shape_id in neighbors]
    return pd.DataFrame(rows, columns=["id", "twin"])


def shuffle_shapes(shapes: pd.DataFrame) -> pd.DataFrame:
    """Order `shapes` by a hash of the id, except that the first shape of each split comes first.

    Only a prefix of the rows is stored at 128³, and super-resolution needs every split in it.
    """
    shapes = shapes.sort_values("id", key=lambda column: column.map(lambda id_: hash_to_uniform(id_, "order")))
    ranks = np.where(shapes["split"].duplicated(), len(SPLIT_NAMES), shapes["split"].map(SPLIT_NAMES.index))
    return shapes.iloc[np.argsort(ranks, kind="stable")]


def build_catalog(
    entries: Sequence[MeshEntry],
    data: DataSettings,
    archive_path: Path,
    split_lock: SplitLock,
    progress: Progress,
    classify_shapes: ShapeClassifier | None = None,
) -> Catalog:
    """Index `entries` and write their meshes to `archive_path`. Tables are read before meshes, to fail early."""
    entries, skipped = partition_entries(entries)
    files, entries = data.files, apply_data_settings(entries, data)
    caption_rows, skipped_captions = (
        read_captions(files["captions"], entries, data.captions) if "captions" in files else ([], [])
    )
    splits, skipped_splits = read_splits(files["splits"], entries) if "splits" in files else ({}, [])
    overrides, skipped_overrides = (
        read_orientations(files["orientations"], entries) if "orientations" in files else ({}, [])
    )
    skipped += skipped_captions + skipped_splits + skipped_overrides
    entries = filter_by_category(entries, select_categories(entries, data))
    if splits:
        skipped += [(entry.name, "not listed in the splits table") for entry in entries if entry.id not in splits]
        entries = [entry for entry in entries if entry.id in splits]

    meshes, unreadable = ingest_oriented_meshes(entries, overrides, archive_path, progress)
    directory_splits = {} if splits else {entry.id: entry.split for entry in entries}
    original_ids = find_original_ids(meshes, directory_splits)
    skipped += unreadable
    skipped += [
        (entry.name, f'a duplicate of "{original_ids[entry.id]}"')
        for entry in entries
        if original_ids.get(entry.id, entry.id) != entry.id
    ]
    shapes = meshes[meshes["id"].isin(original_ids.values())]
    if len(shapes) < 2:
        example = f" ({skipped[0][0]}: {skipped[0][1]})" if skipped else ""
        raise ShapewrightError(f"Training needs at least 2 distinct usable meshes, got {len(shapes)}{example}.")
    warnings = list_warnings(shapes, entries)

    graph = NearDuplicateGraph(list(shapes["id"]), np.stack(shapes["signature"]))
    if splits:
        splits = {shape_id: splits[shape_id] for shape_id in graph.ids}
    else:
        keys = dict(zip(graph.ids, shapes["lock_keys"], strict=True))
        directory_splits = {shape_id: directory_splits[shape_id] for shape_id in graph.ids}
        splits, excluded, split_lock = assign_dataset_splits(graph, directory_splits, keys, split_lock, data.split)
        skipped += [(entry.name, excluded[entry.id]) for entry in entries if entry.id in excluded]
    shapes = shapes[SHAPE_COLUMNS + ORIENTATION_COLUMNS].assign(split=shapes["id"].map(splits)).dropna(subset="split")
    check_required_splits(shapes, files.get("splits"))
    shapes = shuffle_shapes(shapes)

    captions = [(row.key, row.value) for row in caption_rows]
    captions += [(entry.id, caption) for entry in entries for caption in entry.captions]
    captions = [(original_ids[key], caption) for key, caption in captions if original_ids.get(key) in splits]
    uncaptioned_ids = set(shapes["id"]) - {shape_id for shape_id, _ in captions}
    generated = generate_captions(
        shapes, entries, uncaptioned_ids, data.generate_captions, archive_path, classify_shapes
    )
    return Catalog(
        shapes,
        build_caption_table(shapes, captions, generated),
        pd.DataFrame(skipped, columns=["name", "reason"]),
        warnings,
        build_near_duplicate_table(graph, splits),
        split_lock,
    )
