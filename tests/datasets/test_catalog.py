import json
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
import trimesh

from shapewright.config.data import SplitSettings
from shapewright.datasets.catalog import shuffle_shapes
from shapewright.datasets.mesh_archive import read_archived_shape
from shapewright.datasets.splits import read_split_lock
from shapewright.errors import ShapewrightError
from tests.datasets.factories import (
    build_test_catalog,
    create_bracket,
    create_seat,
    get_column,
    write_box,
    write_seat,
    write_seats,
)


@pytest.fixture
def mesh_directory(tmp_path):
    for name, height in (("chair/a.obj", 2), ("chair/b.STL", 3), ("office_table/c.glb", 4), ("office_table/d.ply", 5)):
        write_box(tmp_path / "meshes" / name, 1, height, 1.5)
    (tmp_path / "meshes/notes.txt").write_text("not a mesh")
    (tmp_path / "meshes/chair/._a.obj").write_bytes(b"\0\5\26\7")
    return tmp_path / "meshes"


def write_brackets(directory, **heights):
    directory.mkdir()
    for name, height in heights.items():
        create_bracket(height).export(directory / f"{name}.obj")
    return directory


def test_build_catalog_gives_the_same_shapes_for_a_directory_and_its_zip(mesh_directory, tmp_path):
    shutil.make_archive(mesh_directory, "zip", tmp_path, "meshes")
    with zipfile.ZipFile(tmp_path / "meshes.zip", "a") as archive:
        archive.writestr("__MACOSX/meshes/chair/a.obj", "resource fork")
    catalog = build_test_catalog(mesh_directory, tmp_path)
    assert catalog.shapes.equals(build_test_catalog(tmp_path / "meshes.zip", tmp_path).shapes)
    assert get_column(catalog, "category") == {"a": "chair", "b": "chair", "c": "office_table", "d": "office_table"}


def test_build_catalog_normalizes_meshes_and_records_their_scale(mesh_directory, tmp_path):
    shape = build_test_catalog(mesh_directory, tmp_path).shapes.set_index("id").loc["c"]
    vertices, _ = read_archived_shape(tmp_path / "archive.zip", shape["mesh"])
    np.testing.assert_allclose([vertices.min(0), vertices.max(0)], [[-0.2, -0.8, -0.3], [0.2, 0.8, 0.3]], atol=1e-6)
    assert shape["scale"] == pytest.approx(0.4)


def test_build_catalog_drops_a_duplicate_in_other_units_and_keeps_its_caption(mesh_directory, tmp_path):
    duplicate = trimesh.creation.box((25.4, 50.8, 38.1)).apply_translation((7, 7, 7))
    trimesh.Trimesh(duplicate.vertices, duplicate.faces[::-1, ::-1]).export(mesh_directory / "chair/e.stl")
    catalog = build_test_catalog(mesh_directory, tmp_path, {"captions": "id,caption\ne,a squat chair\n"})
    assert catalog.skipped.to_numpy().tolist() == [["chair/e.stl", 'a duplicate of "a"']]
    assert catalog.captions.query("id == 'a'")["caption"].tolist() == ["a squat chair", "a chair"]
    assert catalog.captions.query("id == 'c'")["caption"].tolist() == ["an office table"]


def test_build_catalog_skips_and_lists_unreadable_meshes(mesh_directory, tmp_path):
    (mesh_directory / "chair/points.obj").write_text("v 0 0 0\nv 1 1 1\n")
    (mesh_directory / "chair/empty.glb").touch()
    catalog = build_test_catalog(mesh_directory, tmp_path)
    reasons = dict(catalog.skipped.to_numpy())
    assert (len(catalog.shapes), list(reasons)) == (4, ["chair/empty.glb", "chair/points.obj"])
    assert "empty" in reasons["chair/empty.glb"]
    assert "no faces" in reasons["chair/points.obj"]


def test_build_catalog_rejects_a_single_mesh(tmp_path):
    write_box(tmp_path / "meshes/a.obj", 1, 2, 3)
    with pytest.raises(ShapewrightError, match="at least 2"):
        build_test_catalog(tmp_path / "meshes", tmp_path)


def test_build_catalog_gives_the_empty_caption_without_categories_or_captions(tmp_path):
    write_box(tmp_path / "meshes/a.obj", 1, 2, 3)
    write_box(tmp_path / "meshes/a.stl", 1, 2, 4)
    captions = build_test_catalog(tmp_path / "meshes", tmp_path).captions
    assert sorted(captions[["id", "caption"]].to_numpy().tolist()) == [["a.obj", ""], ["a.stl", ""]]


def test_build_catalog_reads_caption_files_and_a_category_column(tmp_path):
    for index in range(3):
        write_seat(tmp_path / f"meshes/{index}.obj", index)
    (tmp_path / "meshes/0.txt").write_text("a café seat\r\n\r\n a pew \r\n", encoding="utf-16")
    tables = {"captions": "id,caption,kind\n0,,Bench\n1,tall,bench\n2,taller,Throne\n"}
    options = {"tables": tables, "captions": {"category_column": "kind"}}
    captions = build_test_catalog(tmp_path / "meshes", tmp_path, categories=["Bench"], **options).captions
    assert set(captions["id"]) == {"0", "1"}
    assert captions.query("id == '0'")["caption"].tolist() == ["a café seat", "a pew", "a bench"]
    with pytest.raises(ShapewrightError, match=r'no mesh is in "sofa".*Bench, Throne'):
        build_test_catalog(tmp_path / "meshes", tmp_path, categories=["sofa"], **options)


def test_shuffle_shapes_puts_every_split_first_and_keeps_the_order_within_each():
    shapes = pd.DataFrame({"id": list(map(str, range(70))), "split": "train"})
    shuffled = shuffle_shapes(shapes).reset_index(drop=True)
    shuffled.loc[[40, 50], "split"], shuffled.loc[30, "split"] = "val", "test"
    expected_rows = [0, 40, 30, *(row for row in range(1, 70) if row not in (30, 40))]
    assert list(shuffle_shapes(shuffled.sort_values("id")).index) == expected_rows


def test_build_catalog_follows_the_splits_table(mesh_directory, tmp_path):
    catalog = build_test_catalog(mesh_directory, tmp_path, {"splits": "id,split\na,val\nb,train\nc,test\n"})
    assert get_column(catalog, "split") == {"a": "val", "b": "train", "c": "test"}
    assert catalog.skipped.to_numpy().tolist() == [["office_table/d.ply", "not listed in the splits table"]]


def test_build_catalog_rejects_a_splits_table_without_val(mesh_directory, tmp_path):
    with pytest.raises(ShapewrightError, match='no usable mesh is in "val"'):
        build_test_catalog(mesh_directory, tmp_path, {"splits": "id,split\na,train\nb,test\n"})


def test_build_catalog_lists_near_duplicates_that_a_splits_table_separates(tmp_path):
    source = write_brackets(tmp_path / "meshes", a=3, b=3.05)
    catalog = build_test_catalog(source, tmp_path, {"splits": "id,split\na,train\nb,val\n"})
    assert get_column(catalog, "split") == {"a": "train", "b": "val"}
    assert catalog.near_duplicates.to_numpy().tolist() == [["a", "b"], ["b", "a"]]
    with pytest.raises(ShapewrightError, match="not near-duplicates"):
        build_test_catalog(source, tmp_path)


def test_build_catalog_follows_split_directories_and_takes_val_from_train(tmp_path):
    for index, directory in enumerate(["Train/stool", "Train/stool", "Train/bench", "test/stool", "test/bench"]):
        write_seat(tmp_path / f"meshes/{directory}/{index}.obj", index)
    shapes = build_test_catalog(tmp_path / "meshes", tmp_path).shapes.sort_values("id")
    assert shapes["category"].tolist() == ["stool", "stool", "bench", "stool", "bench"]
    assert (set(shapes["split"][:3]), set(shapes["split"][3:])) == ({"train", "val"}, {"test"})


def test_build_catalog_keeps_renamed_meshes_in_their_split_and_excludes_one_between_two_splits(tmp_path):
    first = build_test_catalog(write_brackets(tmp_path / "first", low=3, high=3.16), tmp_path)
    source = write_brackets(tmp_path / "second", renamed=3, high=3.16, between=3.08, higher=3.2)
    second = build_test_catalog(source, tmp_path, split_lock=first.split_lock)
    splits = get_column(first, "split")
    assert get_column(second, "split") == {"renamed": splits["low"], "high": splits["high"], "higher": splits["high"]}
    [(name, reason)] = second.skipped.to_numpy()
    assert name == "between.obj"
    assert f'"renamed" in {splits["low"]}' in reason
    assert "between" not in set(second.captions["id"])


@pytest.mark.parametrize(
    ("held_out", "others"),
    [("test", ["."]), ("testing", ["train", "val"]), ("eval", ["train"]), ("chair/Test", ["chair", "table"])],
)
def test_build_catalog_never_trains_on_a_held_out_directory(tmp_path, held_out, others):
    names = [f"{others[index % len(others)]}/{index}.obj" for index in range(8)]
    source = write_seats(tmp_path / "meshes", names + [f"{held_out}/held{index}.obj" for index in range(6)])
    splits = get_column(build_test_catalog(source, tmp_path), "split")
    assert len(splits) == 14
    assert {shape_id for shape_id in splits if splits[shape_id] == "test"} == {f"held{index}" for index in range(6)}


def test_build_catalog_keeps_the_held_out_copy_of_a_duplicate_even_if_the_lock_has_it_in_train(tmp_path):
    source = write_seats(tmp_path / "meshes", [f"{index}.obj" for index in range(6)])
    first = build_test_catalog(source, tmp_path)
    training_id = first.shapes.query("split == 'train'")["id"].iloc[0]
    (source / "test").mkdir()
    shutil.copy(source / f"{training_id}.obj", source / "test/copy.obj")
    catalog = build_test_catalog(source, tmp_path, split_lock=first.split_lock)
    assert get_column(catalog, "split")["copy"] == "test"
    assert catalog.skipped.to_numpy().tolist() == [[f"{training_id}.obj", 'a duplicate of "copy"']]


def test_build_catalog_keeps_a_category_named_train(tmp_path):
    names = [f"{category}/{category}{index}.obj" for category in ("bus", "car", "train") for index in range(8)]
    shapes = build_test_catalog(write_seats(tmp_path / "meshes", names), tmp_path, split={"test": 0.4}).shapes
    assert shapes["category"].value_counts().to_dict() == {"bus": 8, "car": 8, "train": 8}
    assert "test" in set(shapes.query("category == 'train'")["split"])


@pytest.mark.parametrize("name", ["{}/chair_000{}.off", "chair/{}/chair_000{}.off", "{}/{}.obj"])
def test_build_catalog_keeps_equal_names_in_train_and_test(tmp_path, name):
    names = [name.format(split, index) for split in ("train", "test") for index in range(3)]
    catalog = build_test_catalog(write_seats(tmp_path / "meshes", names), tmp_path)
    splits = get_column(catalog, "split")
    assert [splits[name] == "test" for name in names] == [False] * 3 + [True] * 3


def write_two_formats(directory):
    directory.mkdir()
    for index in range(12):
        create_seat(index).export(directory / f"{index}.obj")
        create_seat(index, up="z").export(directory / f"{index}.stl")
    return directory


def test_build_catalog_keeps_one_model_in_two_formats_and_axis_conventions_in_one_split(tmp_path):
    tables = {"captions": "id,caption\n3,a pew\n"}
    catalog = build_test_catalog(
        write_two_formats(tmp_path / "meshes"), tmp_path, tables, split={"val": 0.3, "test": 0.3}, up="y"
    )
    splits = get_column(catalog, "split")
    assert [splits[f"{index}.obj"] for index in range(12)] == [splits[f"{index}.stl"] for index in range(12)]
    assert len(set(splits.values())) == 3
    assert sorted(catalog.captions.query("given")["id"]) == ["3.obj", "3.stl"]


def test_build_catalog_drops_a_copy_in_another_axis_convention_once_it_is_rotated(tmp_path):
    catalog = build_test_catalog(write_two_formats(tmp_path / "meshes"), tmp_path)
    assert sorted(catalog.shapes["id"]) == sorted(f"{index}.obj" for index in range(12))


@pytest.mark.parametrize(("file_up", "data_up"), [("y", "z"), ("y", "-x"), ("y", "1,1,0"), ("z", "z")])
def test_build_catalog_moves_no_shape_when_files_are_renamed_and_data_up_changes(tmp_path, file_up, data_up):
    source, split = write_seats(tmp_path / "first", [f"{index}.obj" for index in range(12)]), {"val": 0.3, "test": 0.3}
    first = build_test_catalog(source, tmp_path, split=split)
    (tmp_path / "second").mkdir()
    for index in range(12):
        create_seat(index, file_up).export(tmp_path / f"second/renamed{index}.obj")
    second = build_test_catalog(tmp_path / "second", tmp_path, split_lock=first.split_lock, split=split, up=data_up)
    expected = {f"renamed{shape_id}": name for shape_id, name in get_column(first, "split").items()}
    assert get_column(second, "split") == expected


def write_released_lock_inputs(directory):
    """Write the meshes of RELEASED_HASHES: one model in two axis conventions, and one on a ground plane."""
    write_seats(directory, ["a.obj", "b.obj", "c.obj"])
    create_seat(0, up="z").export(directory / "rotated.obj")
    ground = trimesh.Trimesh([[-99, 0, -99], [99, 0, -99], [99, 0, 99], [-99, 0, 99]], [[0, 2, 1], [0, 3, 2]])
    (create_seat(9) + ground).export(directory / "grounded.obj")
    return directory


# The geometry hashes that release 0.1.0 wrote to splits.lock, by data.up.
RELEASED_HASHES = {
    "y": {
        "a": "550204c7fa2c64fdd57160b78c5f1123",
        "b": "8c9b3e93ca27554f52197b7c288085c3",
        "c": "b4e2eb903b2cd8f7ea93828ae5521f84",
        "grounded": "58ffda7c069eb499652df291d25ff4a5",
        "rotated": "709914da226e57675ea344573227ae6b",
    },
    "z": {
        "a": "67d17414b74eabfc26c9d056a900c8bd",
        "b": "40a628201b6f2e311645aa6c7d5144ed",
        "c": "0370a10d81067460412b8caa78e7ac10",
        "grounded": "09c340a81c32b06bf041e2ee4705a4b9",
        "rotated": "550204c7fa2c64fdd57160b78c5f1123",
    },
}


@pytest.mark.parametrize("up", ["y", "z"])
def test_build_catalog_keeps_every_split_of_a_released_lock_and_reports_its_leak(tmp_path, up):
    expected = {"a": "train", "b": "val", "c": "test", "grounded": "test", "rotated": "val"}
    stored_splits = {RELEASED_HASHES[up][shape_id]: split for shape_id, split in expected.items()}
    (tmp_path / "splits.lock").write_text(
        json.dumps({"settings": SplitSettings().model_dump(), "splits": stored_splits})
    )
    source, lock = (
        write_released_lock_inputs(tmp_path / "meshes"),
        read_split_lock(tmp_path / "splits.lock", SplitSettings()),
    )
    for _ in range(2):
        catalog = build_test_catalog(source, tmp_path, split_lock=lock, up=up)
        assert get_column(catalog, "split") == expected
        assert '2 shapes have a near-duplicate in another split, such as "a" in train' in catalog.format_summary()
        lock = catalog.split_lock


def test_build_catalog_removes_and_reports_a_ground_plane(tmp_path):
    catalog = build_test_catalog(write_released_lock_inputs(tmp_path / "meshes"), tmp_path, up="y")
    assert get_column(catalog, "scale")["grounded"] == pytest.approx(1.6 / 11)
    [(name, message)] = catalog.list_reported_items().to_numpy()
    assert name.startswith("grounded.obj")
    assert "removed a ground plane" in message
    assert f"Warning: grounded.obj: {message}" in catalog.format_summary()


def test_build_catalog_lists_unsupported_formats_without_changing_ids_or_categories(mesh_directory, tmp_path):
    expected = build_test_catalog(mesh_directory, tmp_path).shapes
    hints = {"a.FBX": "Blender", "b.blend": "Blender", "c.step": "FreeCAD", "d.usdz": "Blender", "more.7z": "extract"}
    (mesh_directory / "originals").mkdir()
    for name in hints:
        (mesh_directory / "originals" / name).write_bytes(b"binary")
    catalog = build_test_catalog(mesh_directory, tmp_path)
    assert catalog.shapes.equals(expected)
    assert list(catalog.skipped["name"]) == [f"originals/{name}" for name in hints]
    assert all(hint in reason for hint, reason in zip(hints.values(), catalog.skipped["reason"], strict=True))
    with pytest.raises(ShapewrightError, match=r"a\.FBX: \.fbx files are not read: convert"):
        build_test_catalog(mesh_directory / "originals", tmp_path)


def test_build_catalog_skips_the_caption_of_a_missing_mesh_with_the_name_of_another(mesh_directory, tmp_path):
    table = "id,caption\nchair/a.obj,a kitchen chair\noffice_table/a.obj,a round table\n"
    catalog = build_test_catalog(mesh_directory, tmp_path, {"captions": table})
    assert catalog.captions.query("given")[["id", "caption"]].to_numpy().tolist() == [["a", "a kitchen chair"]]
    assert catalog.skipped.to_numpy().tolist() == [["captions.csv, line 3", 'no mesh matches "office_table/a.obj"']]


def test_build_catalog_rejects_a_source_whose_meshes_are_all_held_out(tmp_path):
    source = write_seats(tmp_path / "meshes", ["chair/test/a.obj", "chair/test/b.obj", "table/test/c.obj"])
    with pytest.raises(ShapewrightError, match="outside test directories"):
        build_test_catalog(source, tmp_path)
