"""The smoke preset through real `dvc repro`."""

import csv
import io

import httpx
import pytest
from safetensors.torch import load_file

from shapewright.config.model import STARTER_DIRECTORY
from shapewright.datasets.shapes import ShapeStore
from shapewright.pipeline.definition import parse_stages
from tests.projects import ROOT, list_executed_stages

pytestmark = pytest.mark.slow


def test_second_run_executes_only_the_check_and_leaves_git_clean(project):
    project.api_url = ""
    output = project.run("shapewright", "run")
    assert list_executed_stages(output) == {"check_params"}
    assert "Watch the run" not in output
    assert all(text in output for text in ("one_piece", "reports/index.html", "Try: shapewright generate"))
    assert project.run("git", "status", "--porcelain") == ""


def test_each_stage_is_a_completed_flow_run_with_progress(smoke):
    def list_records(kind):
        return httpx.post(f"{smoke.api_url}/{kind}/filter", json={}, trust_env=False).json()

    names = {flow["id"]: flow["name"] for flow in list_records("flows")}
    completed = {
        names[run["flow_id"]].partition("@")[0] for run in list_records("flow_runs") if run["state_type"] == "COMPLETED"
    }
    assert completed == parse_stages((ROOT / "dvc.yaml").read_bytes()).keys() - {
        "check_params",
        "inputs",
        "origins",
        "starts",
        "forecast",
    }
    assert any(
        bar["data"] == 100 and "Training the text model" in bar["description"] for bar in list_records("artifacts")
    )


def test_data_report_has_images_and_counts(smoke):
    assert "<img" in (smoke.root / "reports/data/index.html").read_text(encoding="utf-8")
    assert (smoke.root / "reports/data/data.csv").read_text(encoding="utf-8").splitlines()[-1].startswith("all,48,6,6,")


def test_grid_store_has_three_resolutions(smoke):
    store = ShapeStore.open(smoke.root / "data/grids.zarr")
    assert [store.get_array(resolution).shape[0] for resolution in (32, 64, 128)] == [60, 60, 16]


def test_text_metrics_are_complete_and_real_shapes_score_100(smoke):
    text, record = smoke.read_json("reports/metrics/text.json"), smoke.read_json("reports/evaluation.json")
    required = {"iou", "acc", "clip_s", "tmd", "attribute_acc", "one_piece", "intact", "copies", "kid", "training_kid"}
    required |= {"nna_cd", "nna_emd", "training_nna_cd", "source_nna_cd", "source_training_nna_cd"}
    assert required <= {name for name, value in text.items() if value is not None}
    assert text == {name: score and score["value"] for name, score in record["text"].items()}
    assert 0 < record["text"]["iou"]["high"] - record["text"]["iou"]["low"] < 0.5
    assert 0.5 < smoke.read_json("reports/metrics/autoencoder.json")["iou"] < 1
    assert [record["real"][name]["value"] for name in ("one_piece", "intact", "attribute_acc")] == [100] * 3
    assert {row["source"] for row in record["sets"]["scores"]} == {"generated", "training"}
    assert list(smoke.read_json("reports/metrics/ablation.json")) == ["full", "plain_unet", "no_concat", "no_attention"]


def test_cascade_is_scored_over_all_seeds_and_superres_against_its_baseline(smoke):
    metrics, record = (
        smoke.read_json("reports/metrics/cascade.json"),
        smoke.read_json("reports/cascade.json")["runs"]["all"],
    )
    names = {f"{row}{name}" for row in ("", "training_") for name in ("nna", "cov", "mmd")}
    expected = {key for name in names for key in (f"{name}_cd", f"{name}_emd", f"source_{name}_cd")}
    expected |= {"one_piece", "intact", "copies", "kid", "training_kid"}
    assert {name for name, value in metrics.items() if value is not None} == expected
    assert (record["protocol"]["samples"], record["protocol"]["sets"]["generated_sets"]) == (12, 2)
    assert record["real"]["one_piece"]["value"] == 100
    for scores in map(smoke.read_json("reports/metrics/superres.json").get, ("64", "128")):
        assert 0.8 < scores["iou"] < 1
        assert scores["damaged_baseline_iou"] < scores["baseline_iou"] < 1


def test_refiner_is_fine_tuned_exported_and_scored_beside_its_baselines(smoke):
    initial, exported = (
        load_file(path / "refiner.safetensors") for path in (STARTER_DIRECTORY, smoke.root / "data/model")
    )
    assert 0 < max(float((exported[name] - weights).abs().max()) for name, weights in initial.items()) < 0.01
    scores = {name: row["normal_acc"] for name, row in smoke.read_json("reports/metrics/surfaces.json").items()}
    assert scores.keys() == {"final", "unrefined", "direct", "shuffled"}
    assert scores["unrefined"] < scores["final"] < scores["direct"]


def test_every_mode_of_completion_and_editing_is_scored(smoke):
    metrics = smoke.read_json("reports/metrics/completion.json")
    assert all(0 < metrics[mode][key] < 1 for mode in ("text", "voxels", "points") for key in ("iou", "baseline_iou"))
    assert all(metrics[mode]["known_iou"] > 0.8 for mode in ("text", "voxels"))
    assert metrics["points"]["known_iou"] is None
    assert metrics["edit"]["attribute_acc"] is not None


def test_prompts_come_from_val_shapes_only(smoke):
    store = ShapeStore.open(smoke.root / "data/grids.zarr")
    assert set(smoke.read_json("reports/evaluation.json")["protocol"]["prompt_list"]) == set(
        store.select_shapes("val")["id"]
    )


def test_report_has_every_table_and_figure(smoke):
    figures = {"ablation", "copies", "curves", "diversity", "gallery", "prompts", "reconstructions"}
    figures |= {"cascade-all", "copies-all", "resolutions", "denoising", "superres-64", "superres-128", "refinement"}
    figures |= {f"completion-{mode}" for mode in smoke.read_json("reports/metrics/completion.json")}
    assert {file.stem for file in (smoke.root / "reports/figures").glob("*.png")} == figures
    tables = [{file.stem for file in (smoke.root / "reports/tables").glob(kind)} for kind in ("*.csv", "*.md")]
    assert tables[0] == tables[1] >= {"text", "ablation-architecture", "ablation-inner", "sets", "sets-by-category"}
    assert tables[0] >= {"cascade", "cascade-by-category", "cascade-soundness", "superres", "completion", "editing"}
    assert tables[0] >= {"autoencoder", "kid", "cascade-kid", "sets-source", "cascade-source", "surfaces"}
    model, _ = csv.DictReader(io.StringIO((smoke.root / "reports/tables/text.csv").read_text(encoding="utf-8")))
    assert float(model["CLIP-S ↑"]) == pytest.approx(smoke.read_json("reports/metrics/text.json")["clip_s"], abs=0.01)
