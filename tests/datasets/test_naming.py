from pathlib import PurePosixPath

import pytest

from shapewright.datasets.naming import (
    extract_head_noun,
    format_caption,
    infer_categories,
    match_public_layout,
    parse_directories,
)


@pytest.mark.parametrize(
    "path", ["20240301/face/model.obj", "02032024/chair/model.obj", "001-100/chair.glb", "my/train/chair_0001.off"]
)
def test_match_public_layout_ignores_paths_that_only_resemble_a_public_layout(path):
    assert match_public_layout(path) is None


@pytest.mark.parametrize("name", ["Chair", "Oak chair 2", "Chair with arms", "Office chair (red)"])
def test_extract_head_noun_ignores_modifiers(name):
    assert extract_head_noun(name) == "chair"


@pytest.mark.parametrize(("name", "expected"), [("Office_chair", "an office chair"), ("Bed", "a bed"), ("0300", "")])
def test_format_caption_adds_the_article_unless_the_name_has_no_letters(name, expected):
    assert format_caption(name) == expected


@pytest.mark.parametrize(
    "expected",  # directory -> "split:category"
    [
        {".": ":", "test": "test:"},
        {"train": "train:", "val": "val:", "Testing": "test:"},
        {"train": "train:", "eval": "test:"},
        {"train": "train:", "eval": "val:", "test": "test:"},
        {"train2017": "train:", "dev": "val:", "test_set": "test:", "held-out": "test:"},
        {"train": "train:", "train/test": "test:"},
        {"train/train": "train:", "test/test": "test:"},
        {"bus": ":bus", "car": ":car", "train": ":train"},
        {"car": ":car", "train": ":train", "test_tube": ":test_tube"},
        {"bus": ":bus", "car": ":car", "train": ":train", "test/bus": "test:bus", "test/train": "test:train"},
        {"train/bus": "train:bus", "train/train": "train:train", "test/train": "test:train"},
        {"bus/train": "train:bus", "bus/test": "test:bus", "train/train": "train:train", "train/test": "test:train"},
        {"train": "train:", "test": "test:", "extra": ":extra"},
        {"test/train": "train:", "test/val": "val:"},
        {"test/bus": ":bus", "test/car": ":car"},
    ],
    ids=str,
)
def test_parse_directories_separates_splits_from_categories(expected):
    names = [PurePosixPath(directory, name) for directory in expected for name in ("a.obj", "b.obj")]
    splits, directories = parse_directories(names)
    labels = [f"{split}:{category}" for split, category in zip(splits, infer_categories(directories), strict=True)]
    assert labels[::2] == list(expected.values())
