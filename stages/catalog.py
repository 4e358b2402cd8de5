"""Read, orient and normalize every mesh, drop duplicates, assign splits and attach captions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from shapewright.datasets.catalog import build_catalog, list_data_meshes, resolve_data_files
from shapewright.datasets.splits import read_split_lock, write_split_lock
from shapewright.datasets.stores import write_records
from shapewright.pipeline import paths
from shapewright.runtime.progress import Progress

if TYPE_CHECKING:
    from shapewright.config.params import Params


def run(params: Params, progress: Progress) -> None:
    def classify_shapes(mesh_keys: Sequence[str]) -> list[str]:
        from shapewright.pipeline.clip_labels import ClipLabeler, select_labels  # imports torch, so only when needed

        print(f"Labeling {len(mesh_keys)} unnamed shapes with CLIP, as data.generate_captions requests.", flush=True)
        labeler = ClipLabeler(paths.MESH_ARCHIVE, paths.CACHE / "clip-labels", progress)
        return select_labels(labeler.compute_probabilities(mesh_keys))

    data = resolve_data_files(params.data, paths.SOURCE)
    split_lock = read_split_lock(paths.SPLIT_ASSIGNMENTS, data.split)
    classifier = classify_shapes if params.text.enabled else None
    catalog = build_catalog(list_data_meshes(data), data, paths.MESH_ARCHIVE, split_lock, progress, classifier)
    write_split_lock(paths.SPLIT_ASSIGNMENTS, data.split, catalog.split_lock)
    write_records(paths.NEAR_DUPLICATES, catalog.near_duplicates)
    write_records(paths.SHAPES, catalog.shapes)
    write_records(paths.CAPTIONS, catalog.captions)
    write_records(paths.CATALOG_SKIPPED, catalog.list_reported_items())
    print(catalog.format_summary())
