"""Split assignment that keeps near-duplicates in one split and never moves a previously assigned shape."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shapewright.config.data import SplitSettings
from shapewright.datasets.duplicates import NearDuplicateGraph
from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest, write_atomically

SPLIT_NAMES = ("train", "val", "test")


class LockKeys(NamedTuple):
    """Geometry hashes of a mesh as it was read, under which `splits.lock` records its split."""

    source: str  # in the file's own axes, so independent of data.up and data.front
    oriented: str  # after applying data.up and data.front, so independent of the file's axis convention
    z_up: str  # as if data.up were z; only looked up, for locks that were written with that setting


@dataclass(frozen=True)
class SplitLock:
    """The contents of `splits.lock`."""

    history: dict[str, str] = field(default_factory=dict)  # geometry hash -> split, for every mesh ever assigned
    current: dict[str, str] | None = None  # source hash -> split, for the last catalog; None in a 0.1.0 lock

    def get_splits(self, keys: Mapping[str, LockKeys]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the recorded splits by shape id: of shapes in the last catalog, and of shapes that were restored."""
        current_splits, restored_splits = dict[str, str](), dict[str, str]()
        for shape_id, (source, oriented, z_up) in keys.items():
            if self.current and source in self.current:
                current_splits[shape_id] = self.current[source]
            elif split := self.history.get(oriented) or self.history.get(source) or self.history.get(z_up):
                (current_splits if self.current is None else restored_splits)[shape_id] = split
        return current_splits, restored_splits

    def record_splits(self, keys: Mapping[str, LockKeys], splits: Mapping[str, str]) -> "SplitLock":
        """Return a lock in which `splits`, by shape id, are the current assignments."""
        current = {keys[shape_id].source: split for shape_id, split in splits.items()}
        oriented = {keys[shape_id].oriented: split for shape_id, split in splits.items()}
        return SplitLock(self.history | current | oriented, current)


def hash_to_uniform(shape_id: str, salt: int | str) -> float:
    """Return a uniform pseudorandom number in [0, 1) that depends only on the arguments."""
    return int(compute_digest(str(salt), shape_id)[:12], 16) / 16**12


def read_split_lock(path: Path, settings: SplitSettings) -> SplitLock:
    """Return an empty lock if `path` is missing or was written with other `settings`."""
    if not path.exists():
        return SplitLock()
    try:
        content = json.loads(path.read_bytes())
        if content["settings"] != settings.model_dump():
            return SplitLock()
        return SplitLock(dict(content["splits"]), dict(content["current"]) if "current" in content else None)
    except (ValueError, KeyError, TypeError) as error:
        raise ShapewrightError(
            f"{path} is corrupt. Restore it from git, or delete it to reassign all splits."
        ) from error


def write_split_lock(path: Path, settings: SplitSettings, lock: SplitLock) -> None:
    content = {"settings": settings.model_dump(), "splits": lock.history}
    if lock.current is not None:
        content["current"] = lock.current
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=0, sort_keys=True) + "\n", encoding="utf-8")


def filter_by_split(splits: Mapping[str, str], split: str) -> list[str]:
    return [shape_id for shape_id, name in splits.items() if name == split]


def find_cross_split_neighbors(
    graph: NearDuplicateGraph, splits: Mapping[str, str], split: str, candidate_ids: Sequence[str]
) -> dict[str, str]:
    """Map each of `candidate_ids` that has a near-duplicate in a split other than `split` to one of those."""
    if not candidate_ids:
        return {}
    return graph.find_adjacent([shape_id for shape_id, name in splits.items() if name != split], candidate_ids)


def propagate_splits(graph: NearDuplicateGraph, splits: dict[str, str]) -> dict[str, str]:
    """Extend `splits` to the near-duplicates of its shapes, transitively.

    Return the reason for each shape that is excluded because it has near-duplicates in two splits.
    """
    excluded = dict[str, str]()
    for split in SPLIT_NAMES:
        unassigned_ids = [shape_id for shape_id in graph.ids if shape_id not in splits and shape_id not in excluded]
        conflicts = find_cross_split_neighbors(graph, splits, split, unassigned_ids)
        predecessors = graph.find_reachable(filter_by_split(splits, split), unassigned_ids, conflicts)
        for shape_id, neighbor_id in predecessors.items():
            if (other_id := conflicts.get(shape_id)) is None:
                splits[shape_id] = split
            else:
                excluded[shape_id] = (
                    f'a near-duplicate of "{neighbor_id}" in {split} and "{other_id}" in {splits[other_id]}'
                )
    return excluded


def assign_splits(
    graph: NearDuplicateGraph,
    fixed_splits: Mapping[str, str],
    preferred_splits: Mapping[str, str],
    settings: SplitSettings,
) -> tuple[dict[str, str], dict[str, str]]:
    """Assign a split to each shape of `graph`.

    `fixed_splits` never change. A shape gets its `preferred_splits` entry unless it has a near-duplicate in another
    split. Return the splits, and the reason for each shape that is excluded for near-duplicates in two splits.
    """
    splits = dict(fixed_splits)
    for split in SPLIT_NAMES:
        preferred_ids = [shape_id for shape_id in filter_by_split(preferred_splits, split) if shape_id not in splits]
        conflicts = find_cross_split_neighbors(graph, splits, split, preferred_ids)
        splits |= {shape_id: split for shape_id in preferred_ids if shape_id not in conflicts}
    excluded = propagate_splits(graph, splits)

    unassigned_ids = [shape_id for shape_id in graph.ids if shape_id not in splits and shape_id not in excluded]
    groups = graph.list_groups(sorted(unassigned_ids, key=lambda shape_id: hash_to_uniform(shape_id, "family")))
    uniforms = {shape_id: hash_to_uniform(shape_id, settings.seed) for shape_id in unassigned_ids}
    splits |= dict.fromkeys(unassigned_ids, "train")
    # A larger group would dominate the held-out split.
    max_group_size = max(1, (settings.val or settings.test) * len(graph.ids) / 2)
    groups.sort(key=lambda group: (len(group) > max_group_size, uniforms[group[0]]))
    for group in groups:
        if len(group) <= max_group_size and (uniform := uniforms[group[0]]) < settings.val + settings.test:
            splits |= dict.fromkeys(group, "val" if uniform < settings.val else "test")
    for split, index in (("val", 0), ("train", -1)):  # neither may be empty, however small the dataset
        if groups and split not in splits.values():
            splits |= dict.fromkeys(groups.pop(index), split)
    return splits, excluded


def assign_dataset_splits(
    graph: NearDuplicateGraph,
    directory_splits: Mapping[str, str],
    keys: Mapping[str, LockKeys],
    lock: SplitLock,
    settings: SplitSettings,
) -> tuple[dict[str, str], dict[str, str], SplitLock]:
    """Assign splits by `directory_splits`, then by `lock`, then at random. Also return exclusions and the new lock.

    `directory_splits` has an entry for each shape, which is "" outside split directories. Without a val directory, the
    train directory is not fixed, so that val is taken from it.
    """
    directory_names = set(directory_splits.values())
    if {"train", "val"} <= directory_names:
        fixed_splits = {shape_id: split or "train" for shape_id, split in directory_splits.items()}
    else:
        fixed_splits = {shape_id: split for shape_id, split in directory_splits.items() if split in ("val", "test")}
    if directory_names & {"train", "test"}:
        settings = settings.model_copy(update={"test": 0})
    if "val" in directory_names:
        settings = settings.model_copy(update={"val": 0})
    current_splits, restored_splits = (
        {
            shape_id: split
            for shape_id, split in recorded_splits.items()
            if (directory_splits[shape_id], split) != ("train", "test")
        }
        for recorded_splits in lock.get_splits(keys)
    )
    splits, excluded = assign_splits(graph, current_splits | fixed_splits, restored_splits, settings)
    assigned_splits = {shape_id: split for shape_id, split in splits.items() if shape_id not in fixed_splits}
    return splits, excluded, lock.record_splits(keys, assigned_splits)
