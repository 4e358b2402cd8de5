import pytest

from shapewright.evaluation.mesh_validity import check_mesh_validity
from tests.evaluation.synthetic_shapes import CELL_SIZE, create_shape


@pytest.mark.parametrize(("joint_depth", "expected"), [(0.6, (True, True)), (0.4, (True, False)), (-1, (False, False))])
def test_check_mesh_validity_requires_a_joint_to_be_half_a_cell_deep(joint_depth, expected):
    shape = create_shape(((-8, 8), (0, 2), (0, 2)))
    shape.values[32, 32:34, 32:34] = -joint_depth * CELL_SIZE
    assert check_mesh_validity(shape) == expected


def test_check_mesh_validity_connects_corners_only_for_intact():
    assert check_mesh_validity(create_shape([(-2, 0)] * 3, [(0, 2)] * 3)) == (False, True)


def test_check_mesh_validity_rejects_an_empty_shape():
    assert check_mesh_validity(create_shape()) == (False, False)
