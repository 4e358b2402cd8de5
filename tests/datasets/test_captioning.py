import json

import numpy as np
import pandas as pd
import pytest

from shapewright.datasets.captioning.embedded_names import read_embedded_name
from shapewright.datasets.captioning.names import find_path_names, format_name_caption, parse_name
from shapewright.datasets.captioning.proportions import describe_proportions
from shapewright.datasets.captioning.table import MODEL_SOURCE, build_caption_table
from shapewright.datasets.source_files import SourceFile
from shapewright.datasets.sources import MeshEntry
from tests.datasets.factories import build_test_catalog, create_zip, write_box, write_seats


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Oil_Tin_Can_01", "an oil tin can"),
        ("SM_tableRound_B_small_v2_FINAL (1)", "a small round table"),
        ("Copy of TVStand-low-poly.LOD0", "a tv stand"),
        ("table-1a6f615e8b1b5ae4dbbc9440457e303e", "a table"),
        ("high_chair_rev3", "a high chair"),
        ("chest_of_drawers", "a chest of drawers"),
        ("carrot_sliced", "a sliced carrot"),
        ("bunk_bed", "a bunk bed"),
        ("I_beam", "an i beam"),
        ("test_tube", "a test tube"),
        ("plane_07", "a plane"),
        ("stairs2", "stairs"),
        ("wine glass", "a wine glass"),
        ("cafe\u0301 table", "a café table"),
        ("椅子_01", "椅子"),
    ],
)
def test_parse_name_gives_a_caption(name, expected):
    assert format_name_caption(parse_name(name)) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("0017", "a", "x_1", "model_normalized", "Cube.001", "Plane.003", "untitled", "Part 3", "IMG_0042", "DSC0042"),
        *("1a6f615e8b1b5ae4dbbc9440457e303e", "deadbeef01", "123e4567-e89b-12d3-a456-fadedbeefcab", "B07XK3LAOU"),
        *("uHaQeWoLimPa7TuRaNeKoSaBiDeF", "u481ebf18-4bbb-4b49-90c9-7a1e9348b647", "tall_02", "mesh_final_fixed", ""),
    ],
)
def test_parse_name_ignores_identifiers_and_generic_names(name):
    assert parse_name(name) == ""


def test_parse_name_applies_adjectives_to_the_category():
    assert [parse_name(name, "Office_chair") for name in ("tall_02", "02")] == ["tall office chair", ""]


@pytest.mark.parametrize(
    "expected",  # path -> name
    [
        {"shop/OilCan/source/scene.gltf": "oil can", "shop/1.obj": None, "shop/test/2.obj": None},
        {"train_01.obj": "train", "bus_01.obj": "bus"},
        {"lamp_round_floor.obj": "round floor lamp", "lamp_tall.obj": "tall lamp", "lamp_wall.obj": "wall lamp"},
        {"apple_sliced.obj": "sliced apple", "apple_core.obj": "apple core"},
        {"train_01.obj": None, "test_01.obj": None},
    ],
)
def test_find_path_names_interprets_each_path_among_the_others(expected):
    names = find_path_names([MeshEntry(path, path, None) for path in expected])
    assert {path: names[path].text if path in names else None for path in expected} == expected


def format_gltf(*nodes):
    return json.dumps({"asset": {}, "scenes": [{"name": "Sketchfab_Scene", "nodes": [0]}], "nodes": nodes}).encode()


@pytest.mark.parametrize(
    ("suffix", "content", "expected"),
    [
        ("obj", b"o Teapot_Cube.001\r\ng lid\ng spout\n", "teapot"),
        ("obj", b"o Bookcase\no Books_1\n", ""),
        ("obj", b"g Box001\n", ""),
        ("stl", b"solid WallHook\n facet normal 0 0 1\n", "wall hook"),
        ("stl", b"solid OpenSCAD_Model\n facet normal 0 0 1\n", ""),
        ("stl", b"solid binary header by Acme\0\0\0", ""),
        ("gltf", format_gltf({"name": "RootNode", "children": [1]}, {"name": "mug_01", "mesh": 0}), "mug"),
        ("gltf", format_gltf({"children": [1, 2]}, {"name": "wheel", "mesh": 0}, {"mesh": 1}), ""),
        ("gltf", format_gltf({"name": 7, "children": [0]}), ""),
        ("dae", b'<node id="a" name="Camera"/><node id="b" name="Anvil"/>', "anvil"),
        ("3mf", create_zip({"3D/3dmodel.model": '<object id="1" name="cable_clip.stl">'}), "cable clip"),
        ("3mf", b"not a zip", ""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_embedded_name_returns_only_a_name_of_the_whole_object(tmp_path, suffix, content, expected):
    (tmp_path / f"1.{suffix}").write_bytes(content)
    assert read_embedded_name(SourceFile(tmp_path / f"1.{suffix}")) == expected


def test_describe_proportions_compares_with_the_reference_shapes_at_any_scale():
    expected = {(2, 3, 2): "", (20, 30, 22): "", (4, 3, 2): "tall", (1, 3, 2): "low", (2, 6, 1): "long narrow"}
    sides = np.array([(2, 3, 2)] * 8 + list(expected) * 9, float)
    assert describe_proportions(sides, np.arange(len(sides)) < 8)[8:13] == list(expected.values())
    assert not any(describe_proportions(sides, np.arange(len(sides)) < 7))


def list_captions(catalog):
    return {
        id_: list(zip(rows["caption"], rows["source"], strict=True)) for id_, rows in catalog.captions.groupby("id")
    }


def test_build_catalog_generates_captions_only_for_shapes_without_the_users(tmp_path):
    names = [
        "OakBench_1.obj",
        "pew.obj",
        "stool.obj",
        "0.obj",
        "1.obj",
        "2.obj",
        "3.obj",
        "throne/4.obj",
        "throne/5.obj",
    ]
    source, classified_keys = write_seats(tmp_path / "meshes", names), []
    (source / "0.obj").write_text("o GardenSeat\n" + (source / "0.obj").read_text())

    def classify_shapes(mesh_keys):
        classified_keys.extend(mesh_keys)
        return ["chair"] * len(mesh_keys)

    tables = {"captions": "id,caption\npew,a church seat\nstool,-\n2,a low seat\n3,\n"}
    settings = {"up": "y", "generate_captions": ["names", "proportions", "clip"]}
    catalog = build_test_catalog(source, tmp_path, tables, classify_shapes=classify_shapes, **settings)
    assert list_captions(catalog) == {
        "OakBench_1": [("an oak bench", "file name")],
        "pew": [("a church seat", "user")],
        "stool": [("", "category")],
        "0": [("a garden seat", "name inside the file")],
        "1": [("", "category"), ("a chair", MODEL_SOURCE)],
        "2": [("a low seat", "user")],
        "3": [("", "category"), ("a chair", MODEL_SOURCE)],
        "4": [("a throne", "category")],
        "5": [("a throne", "category")],
    }
    assert sorted(catalog.captions.query("given")["id"]) == ["2", "pew"]
    assert len(classified_keys) == 2

    disabled = build_test_catalog(source, tmp_path, classify_shapes=classify_shapes, up="y", generate_captions=[])
    assert set(disabled.captions["caption"]) == {"", "a throne"}
    assert disabled.shapes.equals(catalog.shapes)


def test_build_catalog_describes_proportions_relative_to_training_shapes(tmp_path):
    heights = {f"train/lamp_{index}": 2 + index / 20 for index in range(8)}
    heights |= {f"val/desk_lamp_{index}": 5 + index for index in range(9)} | {"val/short_lamp": 1}
    for name, height in heights.items():
        write_box(tmp_path / f"meshes/{name}.obj", 1, height, 1)
    captions = build_test_catalog(tmp_path / "meshes", tmp_path, up="y").captions.query("source == 'proportions'")
    assert dict(captions[["id", "caption"]].to_numpy()) == {f"desk_lamp_{index}": "a tall lamp" for index in range(9)}


def test_build_caption_table_drops_generated_captions_that_only_held_out_shapes_have():
    shapes = pd.DataFrame({"id": ["0", "mug"], "category": "", "split": ["train", "val"]})
    assert list(build_caption_table(shapes, [], [("mug", "a mug", "file name")])["caption"]) == ["", ""]
