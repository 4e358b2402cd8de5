"""Tables as CSV and Markdown. Cell text is escaped, so user data cannot become a formula or markup."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Measurement:
    """A number with an optional 95% confidence interval."""

    value: float
    decimal_count: int
    interval: tuple[float, float] | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, float | None] | None, decimal_count: int) -> "Measurement | None":
        """Read a serialized `Estimate`, in which null represents an infinite distance."""
        if record is None:
            return None
        value, low, high = (math.inf if (number := record[key]) is None else number for key in ("value", "low", "high"))
        return cls(value, decimal_count, (low, high))

    def format_numbers(self) -> list[str]:
        return [f"{number:.{self.decimal_count}f}" for number in (self.value, *(self.interval or ()))]

    def __str__(self) -> str:
        return ("{} [{}, {}]" if self.interval else "{}").format(*self.format_numbers())


Cell = str | int | Measurement | None


def format_cell(cell: Cell) -> str:
    return "–" if cell is None else str(cell)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_PREFIXES) else text


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@:!])", r"\\\1", " ".join(text.split()))


def format_csv_fields(cell: Cell, field_count: int) -> list[str]:
    """Return `field_count` fields: 3 in a column with intervals, else 1."""
    if isinstance(cell, Measurement):
        fields = cell.format_numbers()
    else:
        fields = [escape_formula("" if cell is None else str(cell))]
    return fields + [""] * (field_count - len(fields))


@dataclass(frozen=True)
class Table:
    name: str  # the file stem and the HTML id
    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def has_intervals(self, column_index: int) -> bool:
        return any(isinstance(cell := row[column_index], Measurement) and cell.interval for row in self.rows)

    def write_csv(self, path: Path) -> None:
        """A column with intervals is followed by the columns "NAME low" and "NAME high"."""
        headers = [
            [name, f"{name} low", f"{name} high"] if self.has_intervals(index) else [name]
            for index, name in enumerate(self.columns)
        ]
        field_counts = [len(names) for names in headers]
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(name for names in headers for name in names)
            for row in self.rows:
                writer.writerow(field for fields in map(format_csv_fields, row, field_counts) for field in fields)

    def write_markdown(self, path: Path) -> None:
        body = [
            [escape_markdown(cell) if isinstance(cell, str) else format_cell(cell) for cell in row] for row in self.rows
        ]
        lines = [f"| {' | '.join(cells)} |" for cells in (self.columns, ["---"] * len(self.columns), *body)]
        path.write_text("\n".join([f"# {self.title}", "", self.note, "", *lines, ""]), encoding="utf-8")

    def write_files(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self.write_csv(output_directory / f"{self.name}.csv")
        self.write_markdown(output_directory / f"{self.name}.md")
