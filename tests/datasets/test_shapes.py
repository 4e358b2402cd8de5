import numpy as np
import pytest

from shapewright.datasets.shapes import quantize_distances
from shapewright.errors import ShapewrightError


def test_quantize_distances_preserves_sign_and_clips():
    assert quantize_distances(np.array([-2, -1e-9, 0, 1e-9, 0.5, 2])).tolist() == [-127, -1, 1, 1, 64, 127]


def test_select_shapes_filters_by_split_and_category(tetrahedron_store):
    assert list(tetrahedron_store.select_shapes("val", ["a"]).index) == [0, 2]
    with pytest.raises(ShapewrightError, match=r'category "c".*categories: a, b'):
        tetrahedron_store.select_shapes("val", ["c"])
    with pytest.raises(ShapewrightError, match='"test" has no shapes'):
        tetrahedron_store.select_shapes("test")
