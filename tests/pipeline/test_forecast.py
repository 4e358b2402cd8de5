from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

from shapewright.config.params import Params
from shapewright.config.presets import load_preset
from shapewright.evaluation.ablation import create_ablation_variants
from shapewright.pipeline import forecast
from shapewright.pipeline.forecast import Costs, TrainingCost, VoxelizationCost
from shapewright.pipeline.trained_models import MODEL_KINDS, list_trained_models

ROOT = Path(__file__).parents[2]
SMOKE_PARAMS = load_preset(ROOT / "presets/smoke.yaml")
VOXELIZATION_COST = VoxelizationCost(seconds=0.5, bytes=1000, fine_seconds=3, fine_bytes=7000)
TRAINING_COST = TrainingCost(seconds=0.25, bytes=1e6)
EVALUATION_PHASE = "sampling and evaluation"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHAPEWRIGHT_WORKERS", "2")
    monkeypatch.delenv("SHAPEWRIGHT_DEVICE", raising=False)


@pytest.fixture
def measurements(monkeypatch):
    """Replace the calibration run by constant costs, and return the list of what it is asked to measure."""
    names = []

    class ConstantCalibrationRun:
        def __init__(self, *arguments):
            pass

        def measure_voxelization(self):
            names.append("voxelize")
            return VOXELIZATION_COST._asdict()

        def measure_training_step(self, model):
            names.append(" ".join(model).strip())
            return TRAINING_COST._asdict()

    monkeypatch.setattr("shapewright.pipeline.calibration.CalibrationRun", ConstantCalibrationRun)
    return names


def create_params(overrides):
    """Return the smoke params with `overrides`, whose keys are dotted paths."""
    values = SMOKE_PARAMS.model_dump(mode="json")
    for dotted_key, value in overrides.items():
        *section_names, key = dotted_key.split(".")
        section = values
        for name in section_names:
            section = section[name]
        section[key] = value
    return Params.model_validate(values)


def create_shape_table(train_count=100):
    return pd.DataFrame({"mesh": "key", "split": ["val"] * 10 + ["train"] * train_count})


def call_estimator(estimator, overrides=None, train_count=100, caption_count=0):
    params = create_params(overrides or {})
    costs = Costs(VOXELIZATION_COST, dict.fromkeys(list_trained_models(params), TRAINING_COST))
    return estimator(params, create_shape_table(train_count), caption_count, costs)


def compute_time_changes(**arguments):
    """Return the change in seconds of each phase that changes, relative to the smoke params."""
    before, after = call_estimator(forecast.estimate_seconds), call_estimator(forecast.estimate_seconds, **arguments)
    return {phase: after[phase] - before[phase] for phase in before if after[phase] != pytest.approx(before[phase])}


def compute_disk_change(**arguments):
    return call_estimator(forecast.estimate_disk_bytes, **arguments) - call_estimator(forecast.estimate_disk_bytes)


def test_model_kinds_lists_every_training_stage():
    stage_names = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    assert {name for name in stage_names if name.startswith("train_")} == {f"train_{kind}" for kind in MODEL_KINDS}


@pytest.mark.parametrize(
    ("kind", "phases"),
    [("text", ["text"]), ("voxel", ["voxel all"]), ("completion", ["completion voxels", "completion points"])],
)
def test_estimate_seconds_adds_the_step_time_for_each_added_step(kind, phases):
    steps = getattr(SMOKE_PARAMS, kind).training.steps + 1000
    assert compute_time_changes(overrides={f"{kind}.training.steps": steps}) == dict.fromkeys(phases, 250)


def test_estimate_seconds_counts_the_steps_of_every_ablation_variant():
    changes = compute_time_changes(overrides={"ablate.steps": SMOKE_PARAMS.ablate.steps + 100})
    assert changes == {"ablation": len(create_ablation_variants(SMOKE_PARAMS.text, 1)) * 100 * 0.25}


def test_estimate_seconds_divides_voxelization_among_the_workers():
    # Two workers, at 0.5 s a shape and 3 s more at 128³. Training time does not depend on the shape count.
    assert compute_time_changes(train_count=1100) == pytest.approx({"data": 250, EVALUATION_PHASE: 20})
    assert compute_time_changes(overrides={"voxelize.shapes_at_128": 26}) == pytest.approx({"data": 10 * 3 / 2})
    assert compute_time_changes(overrides={"voxelize.shapes_at_128": 9999}) == pytest.approx({"data": 94 * 3 / 2})


def test_estimate_seconds_scales_sampling_with_sampler_steps_and_sample_count():
    # 6 shapes with 2 seeds, and a forward pass at a third of a step of batch size 4.
    changes = compute_time_changes(overrides={"voxel_sampler.steps": SMOKE_PARAMS.voxel_sampler.steps + 12})
    assert changes == pytest.approx({EVALUATION_PHASE: 6 * 2 * 12 * 0.25 / (3 * 4)})
    all_val_shapes, too_many = (compute_time_changes(overrides={"sample.shapes": count}) for count in (10, 500))
    assert all_val_shapes == too_many
    assert all_val_shapes[EVALUATION_PHASE] > 0


@pytest.mark.parametrize(
    ("overrides", "removed_phases"),
    [
        ({"ablate.enabled": False}, {"ablation"}),
        ({"text.enabled": False}, {"autoencoder", "text", "classifier", "ablation"}),
        ({"voxel.runs": {}}, {"voxel all", "prior all"}),
        ({"text.latent": False}, {"autoencoder", "text", "ablation"}),
        ({"completion.modes": []}, {"completion voxels", "completion points"}),
        (
            {"text.enabled": False, "completion.modes": []},
            {"autoencoder", "text", "classifier", "ablation", "completion voxels", "completion points", "placer"},
        ),
    ],
)
def test_estimate_seconds_omits_disabled_stages(overrides, removed_phases):
    before, after = call_estimator(forecast.estimate_seconds), call_estimator(forecast.estimate_seconds, overrides)
    assert before.keys() - after.keys() == removed_phases
    assert after[EVALUATION_PHASE] < before[EVALUATION_PHASE]


def test_estimate_disk_bytes_grows_with_the_data_but_not_with_the_steps():
    latent_bytes = 2 * 2 * 8 * 8**3
    assert compute_disk_change(train_count=101) == 3 * 1000 + 2 * latent_bytes + 256 * 48
    assert compute_disk_change(overrides={"voxelize.shapes_at_128": 17}) == 3 * 7000
    assert compute_disk_change(caption_count=1) == 2 * 16 * 512 * 2
    assert compute_disk_change(overrides={"text.training.steps": 10**6}) == 0


def test_estimate_disk_bytes_omits_disabled_stages():
    assert compute_disk_change(overrides={"completion.modes": ["points"]}) == -3e6
    assert compute_disk_change(overrides={"text.enabled": False}) == -3 * 3e6 - 2 * 110 * (2 * 2 * 8 * 8**3)


@pytest.mark.parametrize(
    ("overrides", "expected_measurements"),
    [
        ({}, []),
        ({"text.training.steps": 999, "text.training.learning_rate": 0.5, "sampler.steps": 9}, []),
        ({"text.training.batch": 3}, ["text"]),
        ({"placer.training.optimizer": "adamw"}, ["placer"]),
        ({"superres.network.width": 64}, ["superres 64", "superres 128"]),
        ({"voxelize.offset": 1.5}, ["voxelize"]),
    ],
)
def test_measure_costs_repeats_only_the_affected_timings(measurements, tmp_path, overrides, expected_measurements):
    expected_costs = forecast.measure_costs(SMOKE_PARAMS, create_shape_table(), tmp_path)
    assert len(measurements) == 12
    assert forecast.measure_costs(create_params(overrides), create_shape_table(), tmp_path) == expected_costs
    assert measurements[12:] == expected_measurements


def test_measure_costs_repeats_the_timings_on_another_device(measurements, tmp_path, monkeypatch):
    forecast.measure_costs(SMOKE_PARAMS, create_shape_table(), tmp_path)
    monkeypatch.setenv("SHAPEWRIGHT_DEVICE", "cpu")
    forecast.measure_costs(SMOKE_PARAMS, create_shape_table(), tmp_path)
    assert measurements[12:] == measurements[:12]


@pytest.mark.usefixtures("measurements")
def test_format_cost_estimate_lists_the_longest_phase_first():
    params, captions = create_params({"placer.training.steps": 144_000}), pd.DataFrame({"caption": ["a vase"]})
    text = forecast.format_cost_estimate(params, create_shape_table(), captions)
    assert "takes about 10 h: placer 10 h, " in text
    assert "needs about 0.1 GB of disk" in text


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0.2, "0 s"), (119, "119 s"), (120, "2 min"), (7199, "120 min"), (7200, "2 h"), (3 * 86400, "3 days")],
)
def test_format_duration_uses_the_largest_unit_with_a_count_of_two(seconds, expected):
    assert forecast.format_duration(seconds) == expected
