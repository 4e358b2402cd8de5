"""The Prefect UI, and absent or failing servers."""

import re
import shutil
import sqlite3
import time
from contextlib import closing

import httpx
import psutil
import pytest
from playwright.sync_api import sync_playwright

from shapewright.pipeline.orchestration.server import is_listening
from tests.projects import Project, kill_process_group, start_prefect_server, start_training, wait_until

pytestmark = pytest.mark.slow


def test_run_passes_its_arguments_and_exit_code_through(tmp_path, prefect_api):
    assert "'absent'" in Project.create(tmp_path, prefect_api).run("shapewright", "run", "absent", should_fail=True)


def test_run_serves_all_stages_in_the_ui_with_progress_and_preview_until_it_is_killed(long_training):
    browser_path = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with long_training.edit_params() as params:
        params["autoencoder"]["training"]["steps"] = 10**6
        params["classifier"]["training"]["steps"] = 2
    long_training.api_url, commit = "", long_training.run("git", "rev-parse", "--short", "HEAD").strip()
    process = long_training.start("shapewright", "run", "--single-item", "train_classifier", "train_autoencoder")
    try:
        address = process.stdout.readline().split()[-1]

        def list_previews():
            artifacts = httpx.post(f"{address}/api/artifacts/filter", json={}, trust_env=False).json()
            return [artifact for artifact in artifacts if artifact["type"] == "image"]

        assert address.startswith("http://127.0.0.1:")
        wait_until(list_previews, process)
        assert httpx.post(f"{address}/api/flow_runs/count", json={}, trust_env=False).json() == 2
        for child in psutil.Process(process.pid).children(recursive=True):
            if "flows" in child.cmdline():
                child.suspend()  # leaves the core to the browser
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=browser_path).new_page()
            page.set_default_timeout(120_000)
            page.goto(f"{address}/runs/flow-run/{list_previews()[-1]['flow_run_id']}?tab=Artifacts")
            page.get_by_text(f"train_autoencoder at {commit}").first.wait_for()
            for pattern in (r"of 1000000, .* left", r"loss \d", r"\d samples/s"):
                page.get_by_text(re.compile(pattern)).first.wait_for()
            page.get_by_text("train-autoencoder-preview").first.click()
            page.wait_for_function("[...document.images].some(image => image.naturalWidth == 800)")
    finally:
        kill_process_group(process)
    deadline = time.monotonic() + 30
    while is_listening(httpx.URL(address).port):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_server_failure_loses_no_work_and_the_next_stage_uses_a_temporary_server(long_training):
    with start_prefect_server(long_training.root) as (long_training.api_url, server):
        training = start_training(long_training)
        kill_process_group(server)
    output, _ = training.communicate()
    assert training.returncode == 0, output
    assert "train_autoencoder" not in long_training.list_stale_stages()
    assert "Using a temporary one" in long_training.run("dvc", "repro", "--force", "--single-item", "download")
    with closing(sqlite3.connect(long_training.root / ".prefect/prefect.db")) as database:
        states = database.execute("select state_type from flow_run order by created").fetchall()
    assert states == [("RUNNING",), ("COMPLETED",)]
