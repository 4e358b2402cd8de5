"""Parse XYZ point clouds as scanners, spreadsheets and people write them."""

import re
import unicodedata

import numpy as np

from shapewright.errors import MeshError

_COMMENT = re.compile(r"#|//")
# It also matches "(1.5)" and "1.5-", so that such a row is rejected as data instead of being skipped as a title.
_NUMBER = r"[-+(]?(?:[\d.,]*\d\.?(?:e[-+]?\d+)?|nan|inf)[-)]?"
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\u00a0\u202f](?=\d{3})")
_DATA_ROW = re.compile(rf'(?i)(?:^|[\s,;"]){_NUMBER}[\s,;"]+{_NUMBER}[\s,;"]+{_NUMBER}(?:$|[\s,;"])')
_GROUPED_INTEGER = re.compile(r"[-+]?(?:0|[1-9]\d{0,2}(?:,\d{3})*)")
_SPLIT_DECIMAL = re.compile(r"(?m)^-0,|,0\d")  # "-0,5" or "1,05", which no list of integers contains


def parse_xyz(text: str) -> np.ndarray:
    """Return the coordinates (n, 3): the columns that a header names x, y and z, else the first three.

    Titles, a header and a point count may precede the data. An empty field becomes NaN.
    """
    text = unicodedata.normalize("NFKC", _THOUSANDS_SPACE.sub("", text.removeprefix("\ufeff")))
    lines = text.replace("\u2212", "-").splitlines()
    contents = [_COMMENT.split(line, maxsplit=1)[0].strip() for line in lines]
    first_index = next((index for index, content in enumerate(contents) if _DATA_ROW.search(content)), None)
    if first_index is None:
        raise MeshError("no line has three numbers")
    line_numbers = [index + 1 for index in range(first_index, len(lines)) if contents[index].strip(",;")]
    rows = _split_rows([contents[number - 1] for number in line_numbers])
    _check_row_count(contents[:first_index], rows)
    columns = _find_columns(lines[:first_index], len(rows[0]))
    for number, row in zip(line_numbers, rows, strict=True):
        if len(row) <= max(columns):
            raise MeshError(f"line {number} has {len(row)} values, and the first row has {len(rows[0])}")
    fields = _normalize_decimal_marks([row[column].strip() or "nan" for row in rows for column in columns])
    try:
        return np.array(fields, dtype=np.float64).reshape(-1, 3)
    except ValueError as error:
        index = next(index for index, field in enumerate(fields) if not _is_float(field))
        raise MeshError(f'line {line_numbers[index // 3]} has "{fields[index]}" instead of a coordinate') from error


def _is_float(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _split_rows(lines: list[str]) -> list[list[str]]:
    """The separator is a semicolon, else whitespace if that gives three whole fields, else a comma."""
    tokens = lines[0].split()
    if ";" in lines[0]:
        return [line.replace('"', "").rstrip(";").split(";") for line in lines]
    if len(tokens) >= 3 and not any(token.startswith(",") or token.endswith(",") for token in tokens[:2]):
        return [line.replace('"', "").split() for line in lines]
    if '"' in lines[0]:
        return [[quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^,"\s]+)', line)] for line in lines]
    text = "\n".join(lines)
    if "." not in text and _SPLIT_DECIMAL.search(text):
        raise MeshError(
            f'commas seem to separate both columns and decimals, as in "{lines[0]}"; save it with decimal points'
        )
    return [line.rstrip(",").split(",") for line in lines]


def _check_row_count(preamble: list[str], rows: list[list[str]]) -> None:
    declared_counts = [int(line) for line in (line.strip(",;") for line in preamble) if line.isdecimal()]
    if declared_counts and len(rows) < declared_counts[-1]:
        raise MeshError(f"it is truncated: it declares {declared_counts[-1]} points, and has {len(rows)}")
    if len(rows) > 1 and len(rows[-1]) < min(map(len, rows[:-1])):
        raise MeshError(f"it is truncated: its last row has {len(rows[-1])} of {len(rows[0])} values")


def _find_columns(preamble: list[str], column_count: int) -> list[int]:
    for line in reversed(preamble):
        header = re.sub(r'\[.*?\]|\(.*?\)|["#/]', "", line.lower())  # units, quotes and comment markers
        names = [
            name.strip() for name in re.split(r"[,;\t]" if re.search(r"[,;\t]", header) else r" +", header.strip())
        ]
        if len(names) == column_count and {"x", "y", "z"} <= set(names):
            return [names.index(axis) for axis in "xyz"]
    return [0, 1, 2]


def _normalize_decimal_marks(fields: list[str]) -> list[str]:
    """Return `fields` with decimal points and no thousands separators."""
    with_comma = [field for field in fields if "," in field]
    if not with_comma:
        return fields
    if example := next((field for field in with_comma if "." in field), None):  # the last mark is the decimal one
        has_decimal_comma = example.rindex(",") > example.rindex(".")
        marks = {ord("."): None, ord(","): "."} if has_decimal_comma else {ord(","): None}
        return [field.translate(marks) for field in fields]
    is_mixed = any("." in field for field in fields)
    if is_mixed or (len(with_comma) < len(fields) and all(map(_GROUPED_INTEGER.fullmatch, fields))):
        raise MeshError(
            f'the comma in "{with_comma[0]}" may separate decimals or thousands; '
            "save it with decimal points and no thousands separators"
        )
    return [field.replace(",", ".") for field in fields]
