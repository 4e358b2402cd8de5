import json

import openpyxl
import pytest

from shapewright.config.data import CaptionColumns
from shapewright.datasets.annotations import read_captions, read_splits
from shapewright.datasets.sources import MeshEntry
from shapewright.errors import ShapewrightError

ENTRIES = [
    MeshEntry("007", "chairs/007.obj", None),
    MeshEntry("Café", "tables/Café.stl", None),
    MeshEntry("NA", "NA.ply", None),
    MeshEntry("a/model.obj", "a/model.obj", None),
    MeshEntry("b/model.obj", "b/model.obj", None),
]
CLEAN_TABLE = 'id,caption\n007,"a tall, narrow chair"\nCafé,a café table\nNA,None\n'
EXPECTED_CAPTIONS = [("007", "a tall, narrow chair"), ("Café", "a café table"), ("NA", "None")]


def read_caption_pairs(tmp_path, content, **columns):
    path = tmp_path / "captions.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    rows, skipped = read_captions(path, ENTRIES, CaptionColumns(**columns))
    return [(row.key, row.value) for row in rows], skipped


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_TABLE,
        CLEAN_TABLE.replace("007", "7"),
        CLEAN_TABLE.replace('chair"', 'chair" '),
        CLEAN_TABLE.encode("utf-8-sig"),
        CLEAN_TABLE.encode("utf-16"),
        CLEAN_TABLE.encode("cp1252"),
        CLEAN_TABLE.replace("\n", "\r\n"),
        CLEAN_TABLE.replace("\n", "\r"),
        CLEAN_TABLE.replace("\n", "\n\n,\n"),
        "My captions, version 2\n\n" + CLEAN_TABLE,
        CLEAN_TABLE + "id,caption\n",
        "ID;Caption\n007;a tall, narrow chair\nCafé;a café table\nNA;None",
        "caption\tnotes\tid\na tall, narrow chair\t\t007\na café table\tx\tCafé\nNone\t\tNA\n",
        ' id , caption \n007, "a tall,  narrow\nchair"\n Café ,a café table \nNA,None\n',
        'id,caption\nchairs\\007.obj,"a tall, narrow chair"\nCAFE\u0301.STL,a café table\n/my/meshes/NA.ply,None\n',
    ],
)
def test_read_captions_accepts_common_encodings_delimiters_and_id_spellings(tmp_path, content):
    assert read_caption_pairs(tmp_path, content) == (EXPECTED_CAPTIONS, [])


def test_read_captions_lists_unmatched_and_empty_rows(tmp_path):
    rows, skipped = read_caption_pairs(tmp_path, CLEAN_TABLE + "stool,a stool\n007,\n")
    assert rows == EXPECTED_CAPTIONS
    assert skipped == [
        ("captions.csv, line 5", 'no mesh matches "stool"'),
        ("captions.csv, line 6", 'column "caption" has no text'),
    ]


def test_read_captions_uses_the_configured_columns(tmp_path):
    table = "id,modelId,description\n1,a/model,a bed\n"
    assert read_caption_pairs(tmp_path, table, id_column="modelId", text_column="description")[0] == [
        ("a/model.obj", "a bed")
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("name,text\n007,a chair\n", "no header row.*name,text.*\n.*data.captions.id_column"),
        ("id,caption\n", "no rows"),
        ("id,caption\n007,\n", "no text for any mesh"),
        ("id,caption\n17,a chair\n", '0 of 1 values in column "id".*"17".*"007"'),
        ("id,caption\n007,a tall, narrow chair\n", "line 2: 3 values under 2 columns"),
        ('id,caption\n007,"a chair\nNA,a bed\n', "quotation mark"),
        ("id,caption\nmodel,a bed\n", '"model" matches both "a/model.obj" and "b/model.obj"'),
        ("id,caption,caption\n007,a,b\n", "once each"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00\x81\x8d", "not a text table"),
    ],
)
def test_read_captions_rejects_an_invalid_table_with_the_cause(tmp_path, content, message):
    with pytest.raises(ShapewrightError, match=message):
        read_caption_pairs(tmp_path, content)


def read_split_table(tmp_path, content):
    (tmp_path / "splits.csv").write_text(content, encoding="utf-8")
    return read_splits(tmp_path / "splits.csv", ENTRIES)[0]


def test_read_splits_accepts_split_aliases(tmp_path):
    table = "id,split\n007,Training\nNA,validation\nCafé,TEST\n007,train\n"
    assert read_split_table(tmp_path, table) == {"007": "train", "NA": "val", "Café": "test"}


@pytest.mark.parametrize(("rows", "message"), [("007,tarin", '"tarin" is not a split'), ("007,val\n007,test", "both")])
def test_read_splits_rejects_unknown_and_conflicting_splits(tmp_path, rows, message):
    with pytest.raises(ShapewrightError, match=message):
        read_split_table(tmp_path, f"id,split\n{rows}\n")


def write_workbook(path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet()
    for row in (["My captions"], [], ["ID", "Caption"], (7.0, EXPECTED_CAPTIONS[0][1]), *EXPECTED_CAPTIONS[1:]):
        sheet.append(row)
    workbook.save(path)


RECORDS = [{"id": key, "caption": text, "tags": ["a", "b"]} for key, text in EXPECTED_CAPTIONS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.XLSX", write_workbook),
        ("a.json", json.dumps(dict(EXPECTED_CAPTIONS))),
        ("a.json", json.dumps({key: [text] for key, text in EXPECTED_CAPTIONS})),
        ("a.json", json.dumps({key: {"captions": [text]} for key, text in EXPECTED_CAPTIONS})),
        ("a.json", "\ufeff" + json.dumps({"version": 1, "rows": RECORDS}, ensure_ascii=False, indent=1)),
        ("a.jsonl", "\r".join(map(json.dumps, RECORDS))),
        ("a.jsonl", json.dumps(RECORDS, indent=1)),
        ("a.json", "\n".join(map(json.dumps, RECORDS))),
        ("a.json", json.dumps({key: f"{text}\0" for key, text in EXPECTED_CAPTIONS})),
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        ("a.csv", "id,modelId,description\n" + "".join(f'1,{key},"{text}"\n' for key, text in EXPECTED_CAPTIONS)),
    ],
)
def test_read_captions_gives_the_same_rows_for_each_file_format(tmp_path, name, content):
    path = tmp_path / name
    content(path) if callable(content) else path.write_text(content, encoding="utf-8")
    rows, skipped = read_captions(path, ENTRIES, CaptionColumns())
    assert ([(row.key, row.value) for row in rows], skipped) == (EXPECTED_CAPTIONS, [])


@pytest.mark.parametrize(("name", "content"), [("a.json", '{"007": "a chair",'), ("a.json", "[1]"), ("a.xlsx", "id")])
def test_read_captions_names_a_corrupt_file(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ShapewrightError, match=f"{name}: cannot be read as"):
        read_captions(tmp_path / name, ENTRIES, CaptionColumns())


def test_read_captions_accepts_the_headerless_cap3d_table_and_counts_excess_skipped_rows(tmp_path):
    (tmp_path / "cap3d.csv").write_text("".join(f"{number:032x},thing {number}\n" for number in range(10, 510)))
    rows, skipped = read_captions(tmp_path / "cap3d.csv", [MeshEntry(f"{10:032x}", "a.glb", None)], CaptionColumns())
    assert [row.value for row in rows] == ["thing 10"]
    assert skipped[200:] == [("cap3d.csv", "299 more rows match no mesh or are empty")]


def test_read_splits_prefers_the_model_id_column_of_the_shapenet_table(tmp_path):
    assert read_split_table(tmp_path, "id,synsetId,modelId,split\n007,03001627,NA,val\n") == {"NA": "val"}


@pytest.mark.parametrize(
    ("names", "keys", "expected_keys"),
    [
        (["chair/1.obj", "table/4.obj"], ["chair/1.obj", "table/1.obj", "bed/1", "/old/table/1.obj"], ["chair/1.obj"]),
        (["1.obj", "chair/2.obj"], ["chair/2.obj", "table/1.obj"], ["chair/2.obj"]),
        (["1.obj", "2.obj"], ["meshes/2.obj", "table/1.obj"], ["meshes/2.obj"]),
        (["1.obj", "2.obj"], ["./2.obj", "/data/meshes/1.obj", "/data/table/1.obj"], ["./2.obj", "/data/meshes/1.obj"]),
        (["1.obj", "2.obj"], ["C:\\old\\1.obj", "C:\\old\\2.obj"], None),
        (["chair/1.obj", "table/2.obj"], ["old/chair/1.obj", "old/table/2"], None),
        (["zip/chair/1.obj", "zip/table/2.obj"], ["old/chair/1.obj", "old/table/2.obj"], None),
    ],
)
def test_read_captions_drops_only_directories_that_are_above_the_source(tmp_path, names, keys, expected_keys):
    entries = [MeshEntry(name[-5], name, None, root="/data/meshes") for name in names]
    (tmp_path / "captions.csv").write_text("id,caption\n" + "".join(f"{key},{key}\n" for key in keys))
    rows, skipped = read_captions(tmp_path / "captions.csv", entries, CaptionColumns())
    assert [row.value for row in rows] == (expected_keys or keys)
    assert len(skipped) == len(keys) - len(rows)


def test_read_captions_matches_a_shapenet_synset_and_id(tmp_path):
    entries = [MeshEntry("a1", "03001627/a1/models/model_normalized.obj", None)]
    (tmp_path / "captions.csv").write_text("id,caption\n03001627/a1,a chair\n04379243/a1,a table\n")
    assert [row.value for row in read_captions(tmp_path / "captions.csv", entries, CaptionColumns())[0]] == ["a chair"]


def test_read_captions_reads_every_sheet_and_lists_those_without_a_header(tmp_path):
    sheets = {
        "chairs": [["id", "caption"], ["007", "a chair"]],
        "notes": [["Café", "no header"]],
        "template": [["id", "caption"]],
        "tables": [["description", "modelId"], ["a table", "Café"], ["#N/A", "NA"]],
    }
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    rows, skipped = read_captions(tmp_path / "a.xlsx", ENTRIES, CaptionColumns())
    assert [(row.key, row.value) for row in rows] == [("007", "a chair"), ("Café", "a table")]
    assert [location for location, _ in skipped] == ['a.xlsx, sheet "notes"', 'a.xlsx, sheet "tables", row 3']


@pytest.mark.parametrize(
    ("name", "content", "skipped_count"),
    [
        ("a.json", '[{"modelId": "007", "description": ["a chair", "a seat"]}]', 0),
        ("a.json", '{"007": [{"caption": "a chair"}, {"caption": "a seat", "score": 1}]}', 0),
        ("a.json", '{"007": "a chair", "007": "a seat"}', 0),
        ("a.json", '{"007": {"tags": ["x"], "Captions": [["a chair"], {"text": "a seat"}]}}', 0),
        ("a.json", '{"x": [{"id": 7, "caption": "a chair"}], "y": [{"id": 7.0, "captions": ["a seat"]}]}', 0),
        ("a.json", '{"007": ["a chair", null, NaN, true, "a seat"], "NA": [], "Café": {"score": 1}}', 5),
        ("a.jsonl", '{"id": "007", "caption": ["a chair", "a seat"]}\n{"id": "NA", "caption": NaN}', 1),
        ("a.csv", "id,caption\n007,\"['a chair', 'a seat']\"\nNA,nan\nCafé,{'score': 1}\n", 2),
    ],
)
def test_read_captions_flattens_containers_and_skips_values_that_are_not_text(tmp_path, name, content, skipped_count):
    (tmp_path / name).write_text(content, encoding="utf-8")
    rows, skipped = read_captions(tmp_path / name, ENTRIES, CaptionColumns())
    assert [(row.key, row.value) for row in rows] == [("007", "a chair"), ("007", "a seat")]
    assert [reason for _, reason in skipped] == ['column "caption" has no text'] * skipped_count
