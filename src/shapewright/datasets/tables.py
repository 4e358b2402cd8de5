"""Read a key column and a value column from a CSV, XLSX or JSON table, as editors and spreadsheets save them."""

import ast
import csv
import io
import json
import math
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer import from_bytes
from openpyxl import load_workbook
from openpyxl.cell.cell import ERROR_CODES

from shapewright.errors import ShapewrightError

DELIMITERS = ",;\t|"
MAX_HEADER_LINE = 20
CAP3D_ROW = re.compile(r"[0-9a-f]{32},")  # Cap3D's table has no header
NON_WHITESPACE = re.compile(r"\S")
MISSING_VALUES = frozenset({"nan", "null", "<na>", "n/a", "[]", *map(str.casefold, ERROR_CODES)})
SERIALIZED_CONTAINER = re.compile(r"""[\[{][\[{ ]*["'].*[\]}]""")  # a list or object that was saved in a text cell

ColumnPair = tuple[str, str]  # the names of the key column and the value column


class Row(NamedTuple):
    location: str  # such as "line 3" or "record 2"
    key: str
    value: str  # "" if the value is missing or is not text


class Table(NamedTuple):
    rows: list[Row]
    columns: ColumnPair
    ignored_sheets: Sequence[str] = ()  # the sheets of a workbook that have content but no matching header


def normalize_whitespace(text: str) -> str:
    """Collapse whitespace and remove byte order marks and NUL padding."""
    return " ".join(text.replace("\ufeff", "").replace("\0", "").split())


def normalize_column_name(name: str) -> str:
    return "".join(character for character in name.casefold() if character.isalnum())


def decode_text(content: bytes, source_name: str) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252. `source_name` identifies the file in the error message."""
    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise ShapewrightError(f"{source_name}: not a text table. Save it as UTF-8 text or as an .xlsx workbook.")
    return str(text)


def format_cell(cell: object) -> str:
    """Convert text or a number to text, with 7.0 as "7". Return "" for NaN, None, booleans and containers."""
    if isinstance(cell, float):
        return "" if not math.isfinite(cell) else f"{cell:.0f}" if cell.is_integer() else str(cell)
    return "" if cell is None or isinstance(cell, bool | list | dict) else normalize_whitespace(str(cell))


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(format_cell, row) for row in rows)
    return text.getvalue()


def get_field(record: dict[Any, Any], *columns: str) -> list[Any]:
    """Return the values of the fields of `record` that are named like one of `columns` or its plural."""
    names = {normalize_column_name(column).removesuffix("s") for column in columns}
    return [value for name, value in record.items() if normalize_column_name(str(name)).removesuffix("s") in names]


def flatten_value(value: Any, value_columns: Sequence[str]) -> list[str]:
    """Return one text for each element of a list. An object yields its `value_columns` fields, or else its "text"."""
    if isinstance(value, str) and SERIALIZED_CONTAINER.fullmatch(value):
        with suppress(ValueError, SyntaxError, TypeError):
            if isinstance(parsed := ast.literal_eval(value), list | dict):
                value = parsed
    if isinstance(value, dict):
        value = get_field(value, *value_columns) or get_field(value, "text")
    if isinstance(value, list):
        return [text for element in value for text in flatten_value(element, value_columns)] or [""]
    text = format_cell(value)
    return ["" if text.casefold() in MISSING_VALUES else text]


def merge_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object in which a repeated key has a list of its values, instead of only the last value."""
    values = defaultdict(list)
    for key, value in pairs:
        values[key].append(value)
    return {key: items if len(items) > 1 else items[0] for key, items in values.items()}


def decode_json_values(text: str) -> Iterator[Any]:
    """Yield the whitespace-separated JSON values in `text`: one for a JSON file, and one per line for JSON Lines."""
    decoder, position = json.JSONDecoder(object_pairs_hook=merge_repeated_keys), 0
    while match := NON_WHITESPACE.search(text, position):
        value, position = decoder.raw_decode(text, match.start())
        yield value


def list_records(document: Any) -> Iterator[dict[str, Any]]:
    """Yield the objects of a list, or those that are the values of an object or are in its lists."""
    for item in document.values() if isinstance(document, dict) else document:
        yield from (record for record in (item if isinstance(item, list) else [item]) if isinstance(record, dict))


def parse_json_table(path: Path, text: str, candidates: Sequence[ColumnPair]) -> Table | None:
    """Parse records that have a key field and a value field, or else an object that maps each key to its values."""
    try:
        values = list(decode_json_values(text))
        is_single_document = len(values) == 1 and (path.suffix.lower() == ".json" or isinstance(values[0], list))
        document: Any = values[0] if is_single_document else values
        is_record_list = isinstance(document, list) and all(isinstance(record, dict) for record in document)
        if not (is_record_list or isinstance(document, dict)):
            raise ValueError("expected a list of records or an object with a key for each mesh")
    except (ValueError, RecursionError) as error:
        raise ShapewrightError(f"{path}: cannot be read as a JSON table: {error}.") from error
    records, value_columns = list(list_records(document)), [value_column for _, value_column in candidates]
    for key_column, value_column in candidates:
        if any(get_field(record, key_column) and get_field(record, value_column) for record in records):
            rows = [
                Row(f"record {number}", format_cell(next(iter(get_field(record, key_column)), None)), value)
                for number, record in enumerate(records, 1)
                for value in flatten_value(get_field(record, value_column), value_columns)
            ]
            return Table(rows, (key_column, value_column))
    if is_record_list:
        return None
    rows = [
        Row(f"entry {number}", format_cell(key), value)
        for number, (key, item) in enumerate(document.items(), 1)
        for value in flatten_value(item, value_columns)
    ]
    return Table(rows, get_default_columns(candidates))


def get_default_columns(candidates: Sequence[ColumnPair]) -> ColumnPair:
    return next((columns for columns in candidates if columns[0] == "id"), candidates[0])


def find_header(text: str, columns: ColumnPair) -> tuple[str, int] | None:
    """Return the delimiter and the zero-based index of the first line that names both `columns`."""
    expected_names = set(map(normalize_column_name, columns))
    for index, line in enumerate(islice(io.StringIO(text, newline=""), MAX_HEADER_LINE)):
        for delimiter in DELIMITERS:
            if expected_names <= set(map(normalize_column_name, line.split(delimiter))):
                return delimiter, index
    return None


def parse_rows(path: Path, text: str, columns: ColumnPair, delimiter: str, header_index: int, unit: str) -> list[Row]:
    """Parse the rows below the header, skipping empty rows and repeated headers. `unit` precedes each line number."""
    expected_names = [*map(normalize_column_name, columns)]
    text = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)  # spaces after a closing quote
    lines = islice(io.StringIO(text, newline=""), header_index, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = [normalize_column_name(cell) for cell in next(reader)]
        if any(header.count(name) != 1 for name in expected_names):
            raise ShapewrightError(f'{path}: the header must name "{columns[0]}" and "{columns[1]}" once each.')
        column_count = max(index for index, name in enumerate(header) if name) + 1
        for cells in reader:
            location = f"{unit} {header_index + reader.line_num}"
            if any(normalize_whitespace(cell) for cell in cells[len(header) :]):
                raise ShapewrightError(
                    f"{path}, {location}: {len(cells)} values under {column_count} columns. "
                    f'Put text that contains "{delimiter}" in double quotes.'
                )
            padded_cells = cells + [""] * column_count
            key, value = (normalize_whitespace(padded_cells[header.index(name)]) for name in expected_names)
            if (key or value) and [normalize_column_name(key), normalize_column_name(value)] != expected_names:
                rows += [Row(location, key, text) for text in flatten_value(value, columns[1:])]
    except csv.Error as error:
        raise ShapewrightError(
            f"{path}, {unit} {header_index + reader.line_num}: {error}. Check the quotation marks up to that line."
        ) from error
    return rows


def parse_delimited_table(path: Path, text: str, candidates: Sequence[ColumnPair], unit: str = "line") -> Table | None:
    for columns in candidates:
        if header := find_header(text, columns):
            return Table(parse_rows(path, text, columns, *header, unit), columns)
    return None


def read_sheets(path: Path) -> dict[str, str]:
    """Return CSV text for each sheet that has content. A formula yields its last computed value."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about unsupported styles and extensions
            sheets = {sheet.title: format_csv(sheet.values) for sheet in load_workbook(path, data_only=True).worksheets}
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise ShapewrightError(f"{path}: cannot be read as a workbook ({error}).") from error
    return {title: text for title, text in sheets.items() if text.strip('",\r\n')}


def parse_sheets(path: Path, sheets: dict[str, str], candidates: Sequence[ColumnPair]) -> Table | None:
    """Concatenate the rows of every sheet that has a matching header."""
    tables = {
        title: table
        for title, text in sheets.items()
        if (table := parse_delimited_table(path, text, candidates, f'sheet "{title}", row'))
    }
    if not tables:
        return None
    rows = [row for table in tables.values() for row in table.rows]
    return Table(rows, next(iter(tables.values())).columns, [title for title in sheets if title not in tables])


def read_table(path: Path, candidates: Sequence[ColumnPair], hint: str) -> Table:
    """Read the first of the `candidates` column pairs that the table has. `hint` ends the error message if none."""
    key_column, value_column = default_columns = get_default_columns(candidates)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheets = read_sheets(path)
        text, table = "".join(sheets.values()), parse_sheets(path, sheets, candidates)
    else:
        try:
            text = decode_text(path.read_bytes(), str(path))
        except OSError as error:
            raise ShapewrightError(f"{path}: cannot be read ({error.strerror}).") from error
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
            table = parse_json_table(path, text, candidates)
        else:
            header = format_csv([default_columns]) if CAP3D_ROW.match(text) else ""
            table = parse_delimited_table(path, header + text, candidates)
    if table is None:
        first_line = normalize_whitespace(text.strip().partition("\n")[0])[:120]
        raise ShapewrightError(
            f'{path}: no header row or record has the columns "{key_column}" and "{value_column}" '
            f"(first line: {first_line}).\n{hint}"
        )
    if not table.rows:
        raise ShapewrightError(f"{path}: the table has no rows.")
    return table
