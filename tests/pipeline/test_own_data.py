"""A user's meshes and captions through the pipeline."""

import json
import shutil

import pytest
import trimesh
from playwright.sync_api import sync_playwright

from shapewright.pipeline import calibration
from tests.projects import Project, invoke_command

pytestmark = pytest.mark.slow

CAPTION = "</script><img src=x onerror=\"document.title='run'\"> $a_b$ **box**"
BROKEN = "=1+<b>broken.obj"


def write_box(project, index, height):
    trimesh.creation.box((1, height, 2)).export(project.root / f"my meshes/box{index}.stl")


def write_captions(project, text):
    quoted = text.replace('"', '""')
    (project.root / "captions.csv").write_text("id,caption\n" + "".join(f'box{n},"{quoted}"\n' for n in range(8)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trained"))
    (project.root / "my meshes").mkdir()
    for index in range(8):
        write_box(project, index, 0.5 + index / 4)
    (project.root / "my meshes" / BROKEN).write_text("not a mesh")
    write_captions(project, CAPTION)
    project.run("shapewright", "init", ".", "--preset", "smoke", "--meshes", "my meshes", "--captions", "captions.csv")
    with project.edit_params() as params:
        params["data"]["split"]["val"] = 0.3
        params["ablate"]["enabled"] = False
        params["superres"]["resolutions"].remove(128)
        params["completion"]["modes"].remove("voxels")
        for section in ("voxel", "completion", "placer"):
            params[section]["training"]["steps"] = 40
    project.repro_in_process()
    project.commit("Train on boxes")
    return project


def test_data_without_categories_has_no_accuracy_metrics(trained):
    null_metrics = {name for name, value in trained.read_json("reports/metrics/text.json").items() if value is None}
    assert null_metrics == {"acc", "attribute_acc", "attribute_acc_shuffled", "kid", "training_kid"}  # 2 val shapes


def test_editing_a_caption_invalidates_the_text_model_but_not_the_autoencoder(trained, tmp_path):
    project = trained.copy(tmp_path / "project")
    write_captions(project, "a crate")
    assert project.repro_in_process("embed_captions") == {"inputs@captions", "catalog", "embed_captions"}
    stale_stages = project.list_stale_stages()
    assert {stage for stage in stale_stages if stage.startswith(("train_", "voxelize"))} == {
        "train_text",
        "train_prior@all",
    }


def test_editing_a_mesh_invalidates_the_grids_and_keeps_the_splits(trained, tmp_path):
    project = trained.copy(tmp_path / "project")
    write_box(project, 3, 7)
    assert project.repro_in_process("catalog") == {"inputs@meshes", "catalog"}
    assert "voxelize" in project.list_stale_stages()
    assert trained.read_json("splits.lock")["splits"].items() < project.read_json("splits.lock")["splits"].items()


def test_meshes_without_captions_run_on_the_mesh2sdf_engine(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "SHAPE_COUNT", 5)  # mesh2sdf takes seconds for each
    project = trained.copy(tmp_path / "project")
    with project.edit_params() as params:
        del params["data"]["files"]["captions"]
        params["data"]["generate_captions"] = []  # box0.stl would give "a box"
        params["data"]["split"]["val"] = 0.01
        params["voxelize"].update(engine="mesh2sdf", shapes_at_128=0)
        params["voxel"]["runs"] = {}
        params["completion"]["modes"].clear()
        params["superres"]["resolutions"].clear()
    project.repro_in_process()
    assert project.read_json("data/model/model.json")["grid"]["engine"] == "mesh2sdf"
    assert project.read_json("reports/metrics/text.json")["clip_s"] is None
    assert project.read_json("reports/metrics/cascade.json") == {}
    with project.enter_directory():
        assert "takes no prompt" in invoke_command("generate", "a box", "-o", "out")
    assert project.read_json("reports/metrics/autoencoder.json")["iou"] > 0.5


def test_fresh_clone_diffs_metrics_and_plots_between_commits(trained, tmp_path):
    project = trained.copy(tmp_path / "project")
    with project.edit_params() as params:
        params["prior"]["training"]["steps"] += 7
    project.repro_in_process("evaluate")
    project.commit("Train for longer")
    project.run("git", "clone", "--quiet", ".", str(tmp_path / "clone"))
    clone = Project(tmp_path / "clone")
    changed = json.loads(clone.run("dvc", "metrics", "diff", "HEAD~1", "HEAD", "--json"))
    assert project.read_json("reports/evaluation.json")["protocol"]["route"] == "prior"
    assert set(changed) == {"reports/metrics/text.json"}
    assert changed["reports/metrics/text.json"]["iou"]["old"] == trained.read_json("reports/metrics/text.json")["iou"]
    plots = json.loads(clone.run("dvc", "plots", "diff", "HEAD~1", "HEAD", "--json"))
    points = plots["data"]["reports/curves/cascade/prior-all.csv"][0]["content"]["data"]["values"]
    last = {revision: max(int(p["step"]) for p in points if p["rev"] == revision) for revision in ("HEAD~1", "HEAD")}
    assert plots["data"]["Text model, loss"][0]["content"]["data"]["values"]
    assert last["HEAD"] == last["HEAD~1"] + 7


def test_report_works_offline_in_a_browser_and_escapes_user_text(trained):
    browser_path = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=["--enable-unsafe-swiftshader"])
        page, problems, requests = browser.new_page(offline=True), [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((trained.root / "reports/index.html").as_uri())

        assert page.title() == "Shapewright report"
        assert CAPTION in page.locator("option").all_text_contents()
        assert BROKEN in page.locator("#skipped td").all_text_contents()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)").count(True) >= 5
        assert "cannot be ranked" in page.inner_text("body")

        canvas = page.locator("canvas")
        views = [canvas.screenshot()]
        canvas.hover()
        page.mouse.down()
        page.mouse.move(500, 400, steps=3)
        page.mouse.up()
        views.append(canvas.screenshot())
        page.select_option("select", index=1)
        assert len({*views, canvas.screenshot()}) == 3
        assert (problems, [url for url in requests if not url.startswith("data:")]) == ([], [page.url])
