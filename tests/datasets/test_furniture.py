import io
import re
import time
import zipfile
from types import SimpleNamespace

import pandas as pd
import pytest
import trimesh

from shapewright.datasets.furniture.catalogue import CATEGORIES, generate_furniture, write_catalogue
from shapewright.geometry.voxelize import mesh_to_tsdf

EXPECTED_FILE_NAMES = {"meshes.zip", "captions.csv", "splits.csv", "attributes.csv", "mentions.csv"}
HELD_OUT_PHRASES = ("I need", "make me", "featuring", "comes with", "rests on")


def read_dataset(directory):
    """Return the CSV tables as attributes, with each caption's split joined to `captions`."""
    tables = {path.stem: pd.read_csv(path) for path in directory.glob("*.csv")}
    tables["captions"] = tables["captions"].merge(tables["splits"])
    return SimpleNamespace(directory=directory, **tables)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    write_catalogue(directory, count=3000, seed=0)
    return read_dataset(directory)


def pivot_attributes(dataset, category):
    rows = dataset.attributes[dataset.attributes.id.str.startswith(category.name)]
    return rows.pivot(index="id", columns="attribute", values="value").join(dataset.splits.set_index("id"))


def filter_by_combination(shapes, combination):
    return shapes[(shapes[list(combination)] == pd.Series(combination)).all(axis=1)]


def test_write_catalogue_output_depends_on_seed_and_not_on_time(tmp_path, monkeypatch):
    def write_and_read_files(name, seed):
        write_catalogue(tmp_path / name, count=60, seed=seed)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    expected = write_and_read_files("first", seed=1)
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert set(expected) == EXPECTED_FILE_NAMES
    assert write_and_read_files("same_seed", seed=1) == expected
    assert write_and_read_files("other_seed", seed=2)["meshes.zip"] != expected["meshes.zip"]


def test_write_catalogue_splits_each_category_8_1_1_and_reports_progress(tmp_path):
    completed_counts = []
    write_catalogue(tmp_path, 60, seed=0, progress=lambda label, completed, *_: completed_counts.append(completed))
    splits = pd.read_csv(tmp_path / "splits.csv")
    shape_counts = pd.crosstab(splits.id.str.split("_").str[0], splits.split)
    assert shape_counts[["train", "val", "test"]].to_numpy().tolist() == [[8, 1, 1]] * 6
    assert completed_counts == list(range(61))


def test_write_catalogue_archives_a_distinct_mesh_per_id(dataset):
    with zipfile.ZipFile(dataset.directory / "meshes.zip") as archive:
        assert archive.namelist() == [f"{shape_id.split('_')[0]}/{shape_id}.ply" for shape_id in dataset.splits.id]
        assert len({archive.read(name) for name in archive.namelist()}) == 3000


def test_write_catalogue_meshes_are_low_poly_closed_volumes_in_meters_on_the_floor(dataset):
    with zipfile.ZipFile(dataset.directory / "meshes.zip") as archive:
        for name in archive.namelist()[:60]:
            mesh = trimesh.load_mesh(io.BytesIO(archive.read(name)), file_type="ply", process=False)
            assert len(mesh.faces) <= 1500
            assert 0.35 < mesh.extents.max() < 2.6
            assert abs(mesh.bounds[0, 1]) < 0.02
            assert all(part.is_volume for part in mesh.split(only_watertight=False, repair=False)), name


def test_generate_furniture_meshes_voxelize_to_one_component():
    for shape in generate_furniture(180, seed=3):
        assert mesh_to_tsdf(trimesh.Trimesh(shape.vertices, shape.faces, process=False), 64).pieces == 1, shape.id


def test_write_catalogue_mentions_match_the_attributes_of_captioned_shapes(dataset):
    rows = dataset.captions.merge(dataset.mentions).merge(
        dataset.attributes, on=["id", "attribute"], how="left", suffixes=("_mentioned", "_actual")
    )
    assert set(rows.id) == set(dataset.splits.id)
    assert (rows.value_mentioned == rows.value_actual).all()
    assert (rows.id.str.split("_").str[0] == rows.category).all()
    assert not dataset.mentions.duplicated(["caption", "attribute"]).any()


@pytest.mark.parametrize(
    ("pattern", "category", "attribute", "value"),
    [
        ("no arm|armless", "chair", "arms", "no"),
        ("rock|runners", "chair", "base", "rocker"),
        ("round|circular", "table", "top", "round"),
        ("L-shaped|sectional|chaise", "sofa", "layout", "chaise"),
        ("arched|rounded", "bed", "headboard", "arched"),
        ("tripod|three", "lamp", "base", "tripod"),
        ("four", "shelf", "tiers", "four"),
    ],
)
def test_write_catalogue_mentions_list_a_value_iff_the_caption_names_it(dataset, pattern, category, attribute, value):
    rows = dataset.mentions[dataset.mentions.category == category]
    expected = {caption for caption in rows.caption if re.search(pattern, caption)}
    assert expected
    assert set(rows[(rows.attribute == attribute) & (rows.value == value)].caption) == expected


def test_sample_captions_returns_3_to_5_short_captions_naming_one_to_all_attributes(dataset):
    captions = dataset.captions
    attribute_counts = captions.caption.map(dataset.mentions.caption.value_counts()).fillna(0)
    assert captions.groupby("id").caption.nunique().between(3, 5).all()
    assert (attribute_counts == 1).groupby(captions.id).any().all()
    assert (attribute_counts.groupby(captions.id).max() == dataset.attributes.groupby("id").size()).all()
    assert (attribute_counts[captions.split != "train"] > 0).all()
    assert captions.caption.nunique() <= 4000
    assert captions.caption.str.split().str.len().max() <= 16


def test_format_captions_uses_correct_articles_and_puts_negated_features_last(dataset):
    error_pattern = r"\ba [aeiouL]|\ban [^aeiouL]|  | ,|\bno [a-z ]+ and (?!no )"
    assert not dataset.captions.caption.str.contains(error_pattern).any()


def test_sample_captions_keeps_held_out_captions_and_templates_out_of_training(dataset):
    is_training = dataset.captions.split == "train"
    training, held_out = dataset.captions.caption[is_training], dataset.captions.caption[~is_training]
    assert not held_out.isin(training).any()
    for phrase in HELD_OUT_PHRASES:
        assert held_out.str.contains(phrase).any()
        assert not training.str.contains(phrase).any()


@pytest.mark.parametrize("category", CATEGORIES, ids=lambda category: category.name)
def test_generate_furniture_trains_on_every_value_but_no_held_out_combination(dataset, category):
    shapes = pivot_attributes(dataset, category)
    assert len(category.held_out) >= 2
    for combination in category.held_out:
        assert set(filter_by_combination(shapes, combination).split) == {"val", "test"}
    for combination in category.excluded:
        assert filter_by_combination(shapes, combination).empty
    training_shapes = shapes[shapes.split == "train"]
    for attribute, values in category.attributes.items():
        assert min((training_shapes[attribute] == value).mean() for value in values) > 0.1


def test_write_catalogue_augments_only_training_captions_and_omits_mentions_of_extra_categories(tmp_path):
    write_catalogue(tmp_path, 1300, seed=1, everyday=True)
    dataset = read_dataset(tmp_path)
    is_training = dataset.captions.split == "train"
    training, held_out = dataset.captions.caption[is_training], dataset.captions.caption[~is_training]
    assert not set(training) & set(held_out)
    assert not training.str.contains("|".join(HELD_OUT_PHRASES)).any()
    assert training.str.contains("walnut").any()
    assert not held_out.str.contains("walnut").any()
    assert dataset.captions.id.str[:-5].nunique() == 13
    assert set(dataset.mentions.category) == {category.name for category in CATEGORIES}
