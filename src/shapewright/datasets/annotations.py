"""Match the rows of caption, category and split tables to meshes."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from posixpath import normpath
from typing import NamedTuple

from shapewright.config.data import CaptionColumns
from shapewright.datasets.naming import find_common_directories, parse_split_name, resolve_eval_split
from shapewright.datasets.sources import MeshEntry, partition_entries
from shapewright.datasets.tables import ColumnPair, Row, normalize_whitespace, read_table
from shapewright.errors import ShapewrightError

# Tried after the default column names: the plural form, Text2Shape's and Cap3D's.
FALLBACK_CAPTION_COLUMNS = [("id", "captions"), ("modelId", "description"), ("uid", "caption")]
MAX_LISTED_ROWS = 200  # further skipped rows are only counted, since a public table may have a million

SkippedRows = list[tuple[str, str]]  # location, reason


def normalize_path(name: str) -> str:
    return name and normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def fold_name(name: str) -> str:
    """Remove case, or the leading zeros that a spreadsheet drops from a number."""
    return name.lstrip("0") or "0" if name.isdecimal() else name.casefold()


class Match(NamedTuple):
    ids: list[str]
    prefix: str = ""  # the leading directories of the key that are outside the source


class MeshIndex:
    """Looks up meshes by id or by trailing path components, with or without the suffix. Exact matches take priority."""

    def __init__(self, entries: Sequence[MeshEntry]) -> None:
        self.entries = {entry.id: entry for entry in entries}
        self.common_depth = len(find_common_directories([PurePosixPath(entry.name) for entry in entries]))
        self.ids_by_name: dict[str, set[str]] = defaultdict(set)
        self.ids_by_folded_name: dict[str, set[str]] = defaultdict(set)
        for entry in entries:
            parts = PurePosixPath(entry.name).parts
            tails = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
            names = [entry.id, *map(str, tails), *(str(tail.with_suffix("")) for tail in tails)]
            # As in the data report's CSV files, which escape "-1" as "'-1", and as `read_table` normalizes keys.
            names += [normalize_whitespace(entry.id), normalize_whitespace(f"'{entry.id}")]
            if entry.id in parts[1:-1]:  # ShapeNet's SYNSET/ID
                names.append(f"{parts[parts.index(entry.id, 1) - 1]}/{entry.id}")
            for name in map(normalize_path, names):
                self.ids_by_name[name].add(entry.id)
                self.ids_by_folded_name[fold_name(name)].add(entry.id)
        self.ids_by_name |= {normalize_path(entry.id): {entry.id} for entry in entries}

    def match_key(self, key: str) -> Match:
        """Match `key`, dropping leading directories only if that leaves a mesh's whole path within the source."""
        parts = normalize_path(key).split("/")
        for start in range(len(parts)):
            name = "/".join(parts[start:])
            ids = sorted(self.ids_by_name.get(name) or self.ids_by_folded_name.get(fold_name(name)) or ())
            if start:
                ids = [shape_id for shape_id in ids if self.is_whole_path(shape_id, len(parts) - start)]
            if ids:
                return Match(ids, "/".join(parts[:start]) + "/" if start else "")
        return Match([])

    def is_whole_path(self, shape_id: str, part_count: int) -> bool:
        """Directories that all meshes share, such as a zip's root, are optional if another directory is matched."""
        path_length = len(PurePosixPath(self.entries[shape_id].name).parts)
        return part_count >= min(path_length, max(path_length - self.common_depth, 2))

    def is_source_directory(self, match: Match) -> bool:
        root = normalize_path(self.entries[match.ids[0]].root)
        return f"{root}/".casefold().endswith(f"/{match.prefix.lstrip('./')}".casefold())

    def match_keys(self, keys: Sequence[str]) -> list[list[str]]:
        """Return the ids that each key matches.

        A prefix that is not the source's own directory may be its former location, or a different directory with equal
        file names. It is taken as the former only if all matching keys have it; for an absolute prefix, all that have
        any prefix.
        """
        matches = [self.match_key(key) for key in keys]
        prefixes = {match.prefix for match in matches if match.ids}

        def is_valid(match: Match) -> bool:
            is_absolute = match.prefix.startswith("/") or match.prefix[1:3] == ":/"
            is_unanimous = len(prefixes - {""} if is_absolute else prefixes) == 1
            return not match.prefix or is_unanimous or self.is_source_directory(match)

        return [match.ids if is_valid(match) else [] for match in matches]

    def is_one_model(self, ids: Sequence[str]) -> bool:
        """Return whether the meshes' paths differ only in the suffix."""
        return len({PurePosixPath(self.entries[shape_id].name).with_suffix("") for shape_id in ids}) == 1


def match_rows(
    path: Path, entries: Sequence[MeshEntry], candidates: Sequence[ColumnPair], hint: str
) -> tuple[list[Row], SkippedRows]:
    """Return the table's rows that match a mesh, with the mesh id as their key, and the skipped rows."""
    rows, (key_column, value_column), ignored_sheets = read_table(path, candidates, hint)
    index = MeshIndex(partition_entries(entries)[0])
    row_ids = index.match_keys([row.key for row in rows])
    if not any(row_ids):
        example = entries[0]
        raise ShapewrightError(
            f'{path}: 0 of {len(rows)} values in column "{key_column}" match a mesh id (first value: "{rows[0].key}"; '
            f'example mesh id: "{example.id}", with path "{example.name}").\n{hint}'
        )
    matched: list[Row] = []
    skipped = [
        (f'{path.name}, sheet "{title}"', f'no header row has the columns "{key_column}" and "{value_column}"')
        for title in ignored_sheets
    ]
    for row, ids in zip(rows, row_ids, strict=True):
        if len(ids) > 1 and not index.is_one_model(ids):
            raise ShapewrightError(
                f'{path}, {row.location}: "{row.key}" matches both "{ids[0]}" and "{ids[-1]}". Use the mesh\'s path.'
            )
        if ids and row.value:
            matched += [row._replace(key=shape_id) for shape_id in ids]
        else:
            reason = f'column "{value_column}" has no text' if ids else f'no mesh matches "{row.key}"'
            skipped.append((f"{path.name}, {row.location}", reason))
    if not matched:
        raise ShapewrightError(f'{path}: column "{value_column}" has no text for any mesh.\n{hint}')
    if len(skipped) > MAX_LISTED_ROWS:
        unlisted_count = len(skipped) - MAX_LISTED_ROWS
        skipped[MAX_LISTED_ROWS:] = [(path.name, f"{unlisted_count} more rows match no mesh or are empty")]
    return matched, skipped


def collect_unique_values(path: Path, rows: Sequence[Row]) -> dict[str, str]:
    """Map each key to its value, and raise if two rows disagree."""
    values: dict[str, str] = {}
    for row in rows:
        if values.setdefault(row.key, row.value) != row.value:
            raise ShapewrightError(
                f'{path}, {row.location}: "{row.key}" is in both {values[row.key]} and {row.value}. Remove one row.'
            )
    return values


def read_captions(path: Path, entries: Sequence[MeshEntry], columns: CaptionColumns) -> tuple[list[Row], SkippedRows]:
    """Return a row for each caption, and the skipped rows."""
    hint = "Set data.captions.id_column and data.captions.text_column to the columns of mesh ids and captions."
    configured = columns.id_column, columns.text_column
    fallbacks = FALLBACK_CAPTION_COLUMNS if configured == ("id", "caption") else []
    return match_rows(path, entries, [configured, *fallbacks], hint)


def read_categories(path: Path, entries: Sequence[MeshEntry], columns: CaptionColumns) -> dict[str, str]:
    """Return the category by mesh id. Names that differ only in case are merged into the first spelling."""
    hint = "Set data.captions.id_column and data.captions.category_column to the columns of mesh ids and categories."
    key_columns = ["modelId", "id", "uid"] if columns.id_column == "id" else [columns.id_column]
    rows, _ = match_rows(path, entries, [(key_column, columns.category_column) for key_column in key_columns], hint)
    spellings: dict[str, str] = {}
    rows = [row._replace(value=spellings.setdefault(row.value.casefold(), row.value)) for row in rows]
    return collect_unique_values(path, rows)


def read_splits(path: Path, entries: Sequence[MeshEntry]) -> tuple[dict[str, str], SkippedRows]:
    """Return the split by mesh id, and the skipped rows."""
    hint = "A splits table has the columns id (the mesh id) and split (train, val or test)."
    # In ShapeNet's official table, the column `id` is a row number.
    rows, skipped = match_rows(path, entries, [("modelId", "split"), ("id", "split")], hint)
    for row in rows:
        if not parse_split_name(row.value):
            raise ShapewrightError(f'{path}, {row.location}: "{row.value}" is not a split. Use train, val or test.')
    splits = resolve_eval_split([parse_split_name(row.value) for row in rows])
    rows = [row._replace(value=split) for row, split in zip(rows, splits, strict=True)]
    return collect_unique_values(path, rows), skipped
