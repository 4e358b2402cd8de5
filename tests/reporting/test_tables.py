import csv

from shapewright.reporting.tables import Measurement, Table

UNSAFE_TEXTS = ["=SUM(A1:A9)", "a | b\n<img src=x> **bold** [link](http://example.org)", "-legs.obj"]


def write_and_read_table(output_directory, rows):
    """Return the CSV rows with their header, and the body lines of the Markdown table."""
    Table("table", "Title", "Note.", ["Name", "Score"], rows).write_files(output_directory)
    with (output_directory / "table.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file)), (output_directory / "table.md").read_text(encoding="utf-8").splitlines()[6:]


def test_write_files_adds_interval_columns_and_leaves_missing_values_empty(tmp_path):
    measurement = Measurement.from_record({"value": -0.514, "low": -1, "high": None}, 2)
    rows, markdown_lines = write_and_read_table(tmp_path, [["a", measurement], ["b", None]])
    assert rows == [["Name", "Score", "Score low", "Score high"], ["a", "-0.51", "-1.00", "inf"], ["b", "", "", ""]]
    assert markdown_lines == ["| a | -0.51 [-1.00, inf] |", "| b | – |"]


def test_write_files_escapes_formulas_and_markup(tmp_path):
    rows, markdown_lines = write_and_read_table(tmp_path, [[text, 1] for text in UNSAFE_TEXTS])
    assert [row[0] for row in rows[1:]] == ["'=SUM(A1:A9)", UNSAFE_TEXTS[1], "'-legs.obj"]
    assert markdown_lines[1] == r"| a \| b \<img src=x\> \*\*bold\*\* \[link\](http\://example.org) | 1 |"
