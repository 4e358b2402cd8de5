import pandas as pd

from shapewright.config.data import CaptionColumns
from shapewright.datasets.annotations import read_captions
from shapewright.datasets.captioning.table import MODEL_SOURCE, build_caption_table
from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.sources import MeshEntry
from shapewright.datasets.stores import write_records
from shapewright.reporting.data_report import (
    DataReport,
    create_count_table,
    create_generated_caption_table,
    create_skipped_table,
)

SHAPES = pd.DataFrame({"id": list("abc"), "category": ["jug", "jug", ""], "split": ["train", "val", "test"]})
CAPTIONS = build_caption_table(SHAPES, [("a", "tall"), ("a", "very " * 80)], [("c", "a cup", MODEL_SOURCE)])


def test_create_count_table_counts_shapes_and_user_provided_captions():
    expected_rows = [["(none)", 0, 0, 1, 0], ["jug", 1, 1, 0, 2], ["all", 1, 1, 1, 2]]
    assert create_count_table(SHAPES, CAPTIONS).rows == expected_rows


def test_create_generated_caption_table_writes_a_valid_captions_table(tmp_path):
    ids = ["-1", "007", "=a,b", 'two  "spaces"', "é/NA.obj"]
    shapes = pd.DataFrame({"id": [*ids, "captioned"], "category": "jug", "split": "train"})
    captions = build_caption_table(shapes, [("captioned", "a jar")], [(id_, "a cup", MODEL_SOURCE) for id_ in ids])
    table = create_generated_caption_table(captions)
    assert table.note == "5 for 5 shapes, of which 5 are model-labelled."
    table.write_files(tmp_path)
    entries = [MeshEntry(id_, f"{id_}.obj", None) for id_ in shapes["id"]]
    rows, skipped = read_captions(tmp_path / "captions.csv", entries, CaptionColumns())
    assert ([(row.key, row.value) for row in rows], skipped) == ([(id_, "a cup") for id_ in ids], [])


def test_create_warning_tables_lists_each_type_of_problem(tmp_path):
    write_records(tmp_path / "skipped.json", pd.DataFrame({"name": ["d.obj"], "reason": ["it has no faces"]}))
    skipped, near_duplicates, uncaptioned, truncated = DataReport(
        ShapeStore(None, None, SHAPES),
        CAPTIONS,
        near_duplicates=pd.DataFrame({"id": ["a", "b", "c"], "twin": ["b", "a", "not stored"]}),
        truncated_captions=pd.DataFrame({"id": ["a"], "caption": ["very " * 80]}),
        skipped_table=create_skipped_table([tmp_path / "skipped.json"]),
    ).create_warning_tables()
    assert skipped.rows == [["d.obj", "it has no faces"]]
    assert near_duplicates.rows == [["b", "val", "a", "train"], ["a", "train", "b", "val"]]
    assert "separate 1 held-out" in near_duplicates.note
    assert [row[0] for row in uncaptioned.rows] == ["b"]
    assert [table.note for table in (skipped, uncaptioned, truncated)] == ["1 in total.", "1 in total.", "1 in total."]
