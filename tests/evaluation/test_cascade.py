import numpy as np
import pytest
import trimesh

from shapewright import mesh_to_tsdf
from shapewright.config.evaluation import EvaluateSettings
from shapewright.evaluation.cascade import ISO_LEVELS, BaselineComparison, compute_trilinear_ious, load_set_evaluator
from shapewright.runtime.progress import ignore_progress


def test_compute_trilinear_ious_peaks_at_the_level_that_cancels_the_larger_coarse_offset():
    sphere = trimesh.creation.icosphere(4)
    ious = compute_trilinear_ious(mesh_to_tsdf(sphere, 32), mesh_to_tsdf(sphere, 64).occupancy)
    assert ISO_LEVELS[ious.argmax()] == pytest.approx(-0.5, abs=0.06)
    assert ious.max() > 0.99
    assert ious[np.abs(ISO_LEVELS).argmin()] < 0.92


def test_estimate_error_reduction_is_a_ratio_of_mean_errors():
    reduction = BaselineComparison(np.array([0.99, 0.91]), np.array([0.9, 0.7]), 0).estimate_error_reduction()
    assert (reduction.low, reduction.value, reduction.high) == pytest.approx((70, 75, 90))


def test_estimate_error_reduction_is_none_if_the_baseline_is_exact_on_a_shape():
    assert BaselineComparison(np.array([0.99, 0.91]), np.array([1, 0.7]), 0).estimate_error_reduction() is None


@pytest.mark.parametrize("kid_shapes", [0, 40])
def test_load_set_evaluator_warns_about_unavailable_clip_only_if_kid_is_enabled(kid_shapes, tmp_path, capsys):
    settings = EvaluateSettings(clip={"name": "ViT-Z", "pretrained": "openai"}, kid_shapes=kid_shapes)
    assert load_set_evaluator(settings, 64, tmp_path, tmp_path, ignore_progress).view_encoder is None
    assert ("ViT-Z" in capsys.readouterr().err) == bool(kid_shapes)
