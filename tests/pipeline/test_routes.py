"""Disabled routes, and several voxel models."""

import pytest

import shapewright

pytestmark = pytest.mark.slow


def test_cascade_runs_alone_and_a_new_voxel_model_retrains_no_other_voxel_model(project):
    with project.edit_params() as params:
        params["text"]["enabled"] = False
        params["voxel"]["runs"]["seats"] = {"categories": ["chair", "sofa"], "by_category": False}
        params["superres"]["resolutions"].clear()
        params["completion"]["modes"].clear()
        params["sample_cascade"]["resolution"] = 32
    executed_stages = {stage for stage in project.repro_in_process() if "@" in stage}
    assert executed_stages == {"train_voxel@seats", "train_prior@seats", "train_prior@all"}  # now without captions
    assert project.read_json("reports/metrics/text.json") == project.read_json("reports/metrics/superres.json") == {}
    metrics = project.read_json("reports/metrics/cascade.json")
    assert metrics["runs"]["seats"].keys() == metrics.keys() - {"runs"}
    model = shapewright.load_model(project.root / "data/model")
    assert (model.text, list(model.voxel_generators), model.upsampler.networks) == (None, ["all", "seats"], {})
    figures = {file.stem for file in (project.root / "reports/figures").iterdir()}
    assert {"cascade-seats", "denoising"} <= figures
    assert not {"prompts", "superres-64"} & figures
    assert not project.list_stale_stages()
