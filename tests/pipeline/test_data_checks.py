from pathlib import Path

import pandas as pd
import pytest

from shapewright.config.presets import load_preset
from shapewright.config.training import VoxelModelSettings
from shapewright.errors import ShapewrightError
from shapewright.pipeline.data_checks import check_data_size

QUICK_PARAMS = load_preset(Path(__file__).parents[2] / "presets/quick.yaml")


def create_shape_table(train_count, val_count):
    return pd.DataFrame({"category": "vase", "split": ["val"] * val_count + ["train"] * train_count})


def override_section(section, **changes):
    return QUICK_PARAMS.model_copy(update={section: getattr(QUICK_PARAMS, section).model_copy(update=changes)})


def test_check_data_size_warns_once_per_small_split():
    assert check_data_size(QUICK_PARAMS, create_shape_table(900, 100)) == []
    train_warning, val_warning = check_data_size(QUICK_PARAMS, create_shape_table(9, 1))
    assert "Only 9 training shapes" in train_warning
    assert "will be null" in val_warning


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (override_section("sample", split="test"), 'split "test" has no shapes'),
        (override_section("sample", categories=("jug",)), 'sample.categories: No shape is in the category "jug"'),
        (
            override_section("voxel", runs={"jugs": VoxelModelSettings(categories=("jug",), by_category=False)}),
            "voxel.runs.jugs.categories: No shape",
        ),
        (override_section("voxelize", shapes_at_128=3), "No train shape would be stored at 128³.*at least 6"),
    ],
)
def test_check_data_size_rejects_what_would_fail_a_later_stage(params, message):
    with pytest.raises(ShapewrightError, match=message):
        check_data_size(params, create_shape_table(20, 5))
