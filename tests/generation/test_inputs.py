import numpy as np
import pytest

from shapewright.errors import MeshError
from shapewright.generation.inputs import read_source
from shapewright.geometry.clouds import sample_surface
from tests.generation.examples import CHAIR_OFFSET, create_chair


def test_read_source_ignores_point_order_duplicates_and_outliers():
    cloud = sample_surface(create_chair(), 500, 0)
    assert np.array_equal(read_source(cloud), read_source(np.concatenate([cloud[::-1], cloud[:9]])))
    assert read_source(np.concatenate([cloud, [CHAIR_OFFSET + 9000]])).max(0) == pytest.approx(cloud.max(0))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.obj", "missing.obj: .*cannot be opened"),
        ("notes.txt", "not a mesh or point cloud file"),
        (np.zeros((0, 3)), "no points"),
        (np.eye(3), "at least 200"),
        (np.zeros((300, 2)), r"shape \(n, 3\), got shape \(300, 2\)"),
    ],
)
def test_read_source_rejects_invalid_inputs_in_one_line(source, message):
    with pytest.raises(MeshError, match=message) as error:
        read_source(source)
    assert "\n" not in str(error.value)


def test_read_source_accepts_a_transposed_array_with_nan_points():
    cloud = sample_surface(create_chair(), 500, 0)
    assert np.array_equal(read_source(np.concatenate([cloud, [[np.nan] * 3]]).T), read_source(cloud))
