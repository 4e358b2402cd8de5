import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
import typer
from scipy import stats
from typer.testing import CliRunner

from shapewright.cli.evaluate import evaluate
from shapewright.errors import ShapewrightError
from shapewright.geometry.clouds import sample_surface
from shapewright.geometry.voxelize import mesh_to_tsdf
from shapewright.geometry.writing import write_shape
from tests.metrics.shapes import create_chairs

INPUTS = Path(__file__).parents[1] / "inputs"
Y_UP_TO_Z_UP = trimesh.transformations.rotation_matrix(np.pi / 2, (1, 0, 0))
IDENTITY = np.eye(4)
APP = typer.Typer()
APP.command()(evaluate)


def write_chairs(directory, suffix, seed, transform=IDENTITY, count=10):
    directory.mkdir(exist_ok=True)
    for index, chair in enumerate(create_chairs(count, seed)):
        chair.apply_transform(transform).export(directory / f"{index}{suffix}")


def get_mmd(report):
    return report["scores"][0]["mmd"]["value"]


def write_boxes(directory, count, seed, suffix=".obj", offset=0.0):
    directory.mkdir(parents=True, exist_ok=True)
    for index, extents in enumerate(np.random.default_rng(seed).uniform(0.2, 1, (count, 3))):
        box = trimesh.creation.box(extents).apply_translation([offset] * 3)
        if suffix == ".npy":
            np.save(directory / f"{index}.npy", sample_surface(box, 300, seed))
        else:
            box.export(directory / f"{index}{suffix}")


@pytest.fixture
def run_evaluate(tmp_path, monkeypatch):
    """Return a function that runs the command, by default on `generated` (4 meshes) and `reference` (6 clouds)."""
    monkeypatch.chdir(tmp_path)
    write_boxes(tmp_path / "generated", 4, seed=0)
    write_boxes(tmp_path / "reference", 6, seed=1, suffix=".npy")

    def run_command(*options, directories=("generated", "reference")):
        arguments = [*directories, "--points", "256", "--cache", "cache", *options]
        result = CliRunner().invoke(APP, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in options else result.stdout

    return run_command


def test_evaluate_json_has_counts_intervals_and_protocol_for_each_distance(run_evaluate):
    report = run_evaluate(
        "--json", "--distance", "cd", "--distance", "emd-pointflow", "--emd-points", "32", "--seed", "7"
    )
    rows = [(row["distance"], row["points"], row["samples"], row["references"]) for row in report["scores"]]
    assert rows == [("cd", 256, 4, 6), ("emd-pointflow", 32, 4, 6)]
    for coverage in (row["cov"] for row in report["scores"]):
        expected = stats.binomtest(round(coverage["value"] / 100 * 6), 6).proportion_ci(method="wilson")
        assert (coverage["low"], coverage["high"]) == pytest.approx((100 * expected.low, 100 * expected.high))
    assert (report["protocol"]["seed"], report["protocol"]["normalise"]) == (7, "grid")


def test_evaluate_is_deterministic_for_a_seed(run_evaluate):
    report = run_evaluate("--json")
    assert report == run_evaluate("--json")
    assert report["scores"] != run_evaluate("--json", "--seed", "1")["scores"]


def test_evaluate_text_has_labels_ideal_values_intervals_and_protocol(run_evaluate):
    nna, text = run_evaluate("--json")["scores"][0]["nna"], run_evaluate()
    (line,) = (line for line in text.splitlines() if "1-NNA" in line)
    assert line.split()[2:] == [f"{nna['value']:.1f}", f"[{nna['low']:.1f},", f"{nna['high']:.1f}]", "50"]
    for expected in ("MMD (x1000)", "at most 67", "256 points", "6 references", "longest side 1.6", "seed: 0"):
        assert expected in text


def test_evaluate_counts_unreadable_samples_as_failed_and_lists_unreadable_references(run_evaluate, tmp_path):
    (tmp_path / "generated" / "[bold]empty\x1b.stl").touch()
    (tmp_path / "reference" / "truncated.ply").write_text("ply")
    (tmp_path / "generated" / "notes.txt").touch()
    (tmp_path / "generated" / "._0.obj").touch()
    report, text = run_evaluate("--json"), run_evaluate()
    assert [report["scores"][0][key] for key in ("samples", "failed", "references")] == [5, 1, 6]
    assert list(report["folders"]["reference"]["unreadable"]) == ["truncated.ply"]
    assert r"[bold]empty\x1b.stl: the file is empty" in text and "truncated.ply" in text and "5 (1 failed)" in text


def test_evaluate_lists_files_in_unsupported_formats_without_counting_them(run_evaluate, tmp_path):
    (tmp_path / "generated" / "chair.fbx").touch()
    report = run_evaluate("--json")
    assert (report["scores"][0]["samples"], list(report["folders"]["generated"]["skipped"])) == (4, ["chair.fbx"])
    assert "chair.fbx: .fbx files are not read" in run_evaluate()


def test_evaluate_with_training_adds_its_row_and_lists_copies(run_evaluate, tmp_path):
    write_boxes(tmp_path / "training", 5, seed=2, suffix=".stl")
    shutil.copy(tmp_path / "training" / "3.stl", tmp_path / "generated" / "copy.stl")
    report, text = run_evaluate("--json", "--training", "training"), run_evaluate("--training", "training")
    assert [row["source"] for row in report["scores"]] == ["generated", "training"]
    assert report["copies"]["files"]["copy.stl"] == "3.stl"
    assert "training set" in text and "copy.stl: nearest to 3.stl" in text


def test_evaluate_by_category_scores_each_subdirectory(run_evaluate, tmp_path):
    for seed, name in enumerate(["a/crate", "a/tray", "b/crate", "b/tray"]):
        write_boxes(tmp_path / name, 3, seed)
    pooled, by_category = (run_evaluate("--json", *flags, directories="ab") for flags in ([], ["--by-category"]))
    assert [row["category"] for row in pooled["scores"]] == [None]
    assert [row["category"] for row in by_category["scores"]] == [None, "crate", "tray"]


def test_evaluate_keeps_precision_far_from_the_origin(run_evaluate, tmp_path):
    write_boxes(tmp_path / "translated", 4, seed=0, offset=1e7)
    expected, actual = (
        run_evaluate("--json", directories=(name, "reference"))["scores"][0]["mmd"]["value"]
        for name in ("generated", "translated")
    )
    assert actual == pytest.approx(expected, rel=1e-4)


def test_evaluate_reports_clouds_with_too_few_points(run_evaluate):
    assert "6 have fewer than 400 points" in run_evaluate("--points", "400")


def test_evaluate_rejects_a_directory_without_readable_shapes_by_name(run_evaluate, tmp_path):
    with pytest.raises(ShapewrightError, match="missing is not a directory"):
        run_evaluate(directories=("generated", "missing"))
    (tmp_path / "empty").mkdir()
    with pytest.raises(ShapewrightError, match=r"empty: .* found 0"):
        run_evaluate(directories=("empty", "reference"))
    for name in ("a.obj", "b.obj"):
        (tmp_path / "empty" / name).touch()
    with pytest.raises(ShapewrightError, match=r"a\.obj: the file is empty"):
        run_evaluate(directories=("generated", "empty"))


def test_evaluate_ignores_faces_sealed_inside_the_references(run_evaluate):
    directories = [INPUTS / "hidden-faces-scored" / name for name in ("generated", "reference")]
    report = run_evaluate("--json", "--points", "2048", directories=directories)
    meshes = [trimesh.load_mesh(path) for path in directories[0].iterdir()]
    mean_area = np.mean([mesh.area * (1.6 / mesh.extents.max()) ** 2 for mesh in meshes])
    assert get_mmd(report) == pytest.approx(1000 * 2 * mean_area / (np.pi * 2048), rel=0.05)  # the sampling floor
    assert report["scores"][0]["nna"]["value"] <= 50


def test_evaluate_flags_mirror_images_as_copies(run_evaluate):
    generated, reference, training = (
        INPUTS / "mirrored-copies" / name for name in ("generated", "reference", "training")
    )
    report = run_evaluate("--json", "--points", "1024", "--training", training, directories=(generated, reference))
    assert report["copies"]["share"]["value"] == 100
    assert report["copies"]["files"] == {f"mirrored-{index:02}.obj": f"desk-{index:02}.obj" for index in range(6)}
    assert not any(alignment["rotated"] for alignment in report["alignment"])


@pytest.mark.parametrize(("generated_suffix", "reference_suffix"), [(".stl", ".glb"), (".glb", ".stl")])
def test_evaluate_aligns_the_formats_that_write_shape_writes(
    run_evaluate, tmp_path, generated_suffix, reference_suffix
):
    for name, suffix, seed in (("a", generated_suffix, 0), ("b", reference_suffix, 1), ("c", reference_suffix, 0)):
        (tmp_path / name).mkdir()
        for index, chair in enumerate(create_chairs(3, seed)):
            write_shape(tmp_path / name / f"{index}{suffix}", mesh_to_tsdf(chair, 32), size_mm=60)
    report = run_evaluate("--json", directories="ab")
    assert get_mmd(report) == pytest.approx(get_mmd(run_evaluate("--json", directories="cb")), rel=0.15)
    ups = ["+z" if suffix == ".stl" else "+y" for suffix in (generated_suffix, reference_suffix)]
    assert [(entry["up"], entry["reference_up"]) for entry in report["alignment"]] == [tuple(ups)]
    assert f"Rotated 3 generated shapes from up axis {ups[0]}" in run_evaluate(directories="ab")


def test_evaluate_aligns_training_shapes_and_mixed_directories_before_finding_copies(run_evaluate, tmp_path):
    write_chairs(tmp_path / "a", ".glb", seed=0, count=3)
    write_chairs(tmp_path / "a", ".stl", seed=0, transform=Y_UP_TO_Z_UP, count=3)
    write_chairs(tmp_path / "b", ".glb", seed=1)
    write_chairs(tmp_path / "c", ".obj", seed=0, transform=Y_UP_TO_Z_UP)
    report = run_evaluate("--json", "--training", "c", directories="ab")
    assert report["copies"]["files"] == {f"{k}{suffix}": f"{k}.obj" for k in range(3) for suffix in (".glb", ".stl")}
    rotated = [(entry["set"], entry["shapes"], entry["up"]) for entry in report["alignment"] if entry["rotated"]]
    assert rotated == [("generated", 3, "+z"), ("training", 10, "+z")]


def test_evaluate_does_not_rotate_an_stl_set_that_is_y_up(run_evaluate, tmp_path):
    write_chairs(tmp_path / "a", ".stl", seed=0, count=3)
    write_chairs(tmp_path / "b", ".glb", seed=1, count=3)
    assert run_evaluate(directories="ab").startswith("All shapes")


def test_evaluate_up_overrides_the_estimate_and_warns_of_a_better_match(run_evaluate, tmp_path):
    write_chairs(tmp_path / "a", ".stl", seed=0, transform=Y_UP_TO_Z_UP, count=4)
    write_chairs(tmp_path / "b", ".glb", seed=1, count=4)
    expected = get_mmd(run_evaluate("--json", directories="ab"))
    assert get_mmd(run_evaluate("--json", "--up", "z", directories="ab")) == expected
    assert get_mmd(run_evaluate("--json", "--up", "all=y", directories="ab")) > 3 * expected
    text = run_evaluate("--up", "y", directories="ab")
    assert text.startswith("Warning: 4 generated shapes")
    assert get_mmd(run_evaluate("--json", *text.splitlines()[1].split(), directories="ab")) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--up", "w"], '--up takes an axis.*"w"'),
        (["--up", "samples=z"], 'SET=AXIS.*"samples=z"'),
        (["--front", "x"], "add --up generated=AXIS"),
        (["--up", "z", "--front", "-z"], "parallel"),
    ],
)
def test_evaluate_rejects_invalid_axes(run_evaluate, options, message):
    with pytest.raises(ShapewrightError, match=message):
        run_evaluate(*options)


def test_evaluate_rejects_points_above_the_limit():
    result = CliRunner().invoke(APP, ["generated", "reference", "--points", "100000000"])
    assert result.exit_code == 2 and re.search(r"\b100000\b", result.output)


@pytest.mark.parametrize(
    ("options", "option_to_lower"),
    [(["--points", "100000"], "--points"), (["--points", "4000", "--distance", "emd"], "--emd-points")],
)
def test_evaluate_rejects_points_that_exceed_memory_before_reading(run_evaluate, monkeypatch, options, option_to_lower):
    monkeypatch.setenv("SHAPEWRIGHT_MEMORY_GB", "0.02")
    monkeypatch.delattr("shapewright.evaluation.directories._read_points")
    with pytest.raises(ShapewrightError, match=f"GB of memory for 10 shapes.*\nLower {option_to_lower}"):
        run_evaluate(*options)
