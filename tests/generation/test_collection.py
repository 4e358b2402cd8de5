from dataclasses import replace

import numpy as np
import pytest

from shapewright import ShapewrightError, Tsdf
from shapewright.generation.collection import SampleCollector
from shapewright.runtime.progress import ignore_progress


def create_bar(joint_index=None, joint_depth=-1.0):
    """Return a bar of 16 cells that is `joint_depth` cells deep at `joint_index`. A negative depth separates it."""
    values = np.ones((16,) * 3, np.float32)
    values[:, 7:9, 7:9] = -1
    if joint_index is not None:
        values[joint_index, 7:9, 7:9] = -joint_depth
    return Tsdf(values / 8, 1 / 8, 0)


VALID, THREAD, HALVES, CHIPPED = create_bar(), create_bar(8, 0.3), create_bar(8), create_bar(2)
EMPTY = replace(VALID, values=np.abs(VALID.values))


def collect_shapes(attempts_by_index, retry=True, refine_shape=lambda shape: shape):
    """Return the shapes, and the seeds that were refined."""
    refined_seeds = []

    def refine_shapes(shapes, seeds):
        refined_seeds.extend(seeds)
        return map(refine_shape, shapes)

    def sample_shapes(seeds):
        return (attempts_by_index[index][attempt] for _, index, attempt in seeds)

    collector = SampleCollector(sample_shapes, refine_shapes, lambda shape: shape)
    return collector.collect_shapes(len(attempts_by_index), 7, retry, ignore_progress), refined_seeds


def test_collect_shapes_refines_only_the_first_valid_attempt_or_else_the_best():
    shapes, refined_seeds = collect_shapes([[HALVES, THREAD, VALID], [VALID], [HALVES, CHIPPED, EMPTY, THREAD]])
    assert shapes == [VALID, VALID, CHIPPED]
    assert sorted(refined_seeds) == [(7, 0, 2), (7, 1, 0), (7, 2, 1)]


def test_collect_shapes_without_retry_skips_only_empty_samples():
    assert collect_shapes([[HALVES], [EMPTY, THREAD]], retry=False)[0] == [HALVES, THREAD]


@pytest.mark.parametrize(("attempts", "refined_shape"), [([EMPTY] * 4, VALID), ([VALID] * 4, EMPTY)])
def test_collect_shapes_raises_if_every_attempt_is_empty(attempts, refined_shape):
    with pytest.raises(ShapewrightError, match="1 of 1 samples were empty"):
        collect_shapes([attempts], refine_shape=lambda _: refined_shape)
