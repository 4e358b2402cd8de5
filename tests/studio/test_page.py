"""End-to-end tests of `shapewright studio` in a browser."""

import io
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import psutil
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from shapewright.datasets.furniture.catalogue import generate_furniture
from shapewright.geometry.clouds import sample_surface
from tests.generation.examples import load_merged_mesh
from tests.projects import Project, find_free_port, kill_process_group

pytestmark = pytest.mark.slow

TIMEOUT_MS = 40_000
QUEUE_URL = re.compile("/queue/join")


class StudioServer(NamedTuple):
    url: str
    working_directory: Path
    process: subprocess.Popen


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("gradio")
    directory, port = tmp_path_factory.mktemp("studio"), find_free_port()
    (directory / "private.txt").write_text("private")
    project = Project(directory, variables={"GRADIO_ALLOWED_PATHS": str(directory), "TMPDIR": str(directory)})
    process = project.start("shapewright", "studio", "--no-browser", "--port", str(port))
    assert any("The studio is at" in line for line in process.stdout)
    yield StudioServer(f"http://127.0.0.1:{port}", directory, process)
    process.terminate()
    process.communicate(timeout=60)
    kill_process_group(process)
    assert not list(directory.glob("shapewright-*"))


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--enable-unsafe-swiftshader"])


@pytest.fixture
def page(server, browser):
    page, requested_urls = browser.new_page(device_scale_factor=0.5), []  # WebGL runs on the CPU
    page.set_default_timeout(TIMEOUT_MS)
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(server.url)
    yield page
    page.close()
    assert [url for url in requested_urls if not url.startswith((server.url, "blob:", "data:"))] == []


def wait_for_message(page, pattern):
    expect(page.locator("#message").locator("input, textarea")).to_have_value(re.compile(pattern), timeout=TIMEOUT_MS)


def wait_for_rendering(page, has_known_region=False, previous_mask=None):
    """Wait until the viewer shows a shape that differs from `previous_mask`. Return the mask of its base color."""
    for _ in range(200):
        screenshot = Image.open(io.BytesIO(page.locator("canvas").screenshot())).convert("RGB")
        red, _, blue = np.asarray(screenshot, int).T
        base_color_mask = red - blue > 15
        colors_match = base_color_mask.mean() > 0.005 and ((blue - red > 50).mean() > 0.005) == has_known_region
        if colors_match and (previous_mask is None or (base_color_mask != previous_mask).mean() > 0.005):
            return base_color_mask
        page.wait_for_timeout(100)
    pytest.fail("timed out waiting for the viewer")


def upload_file(page, path):
    page.get_by_role("tab", name="Complete or edit").click()
    page.get_by_role("tabpanel").locator("input[type=file]").set_input_files(path)


def download_mesh(page, file_format):
    page.get_by_label("Format").click()
    page.get_by_role("option", name=file_format).click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download", exact=True).last.click()
    assert download.value.suggested_filename.endswith(f".{file_format}")
    return load_merged_mesh(io.BytesIO(Path(download.value.path()).read_bytes()), file_format)


@contextmanager
def delay_request(page, send_request):
    """Call `send_request`, and deliver its request to the server's queue only after the block."""
    routes = []
    page.route(QUEUE_URL, lambda route: route.continue_() if routes else routes.append(route))
    with page.expect_request(QUEUE_URL):
        send_request()
    yield
    routes[0].continue_()
    assert routes[0].request.response().ok


def create_chair():
    chair = next(generate_furniture(1, seed=9))
    return trimesh.Trimesh(chair.vertices * 1000, chair.faces, process=False).apply_translation((5000, 0, 0))


def test_generate_shows_a_rotatable_shape_and_downloads_every_format(page):
    page.get_by_label("Prompt").fill("an armchair")
    page.keyboard.press("Enter")
    wait_for_message(page, r"faces, watertight, \d+ components?\.$")
    initial_mask = wait_for_rendering(page)
    page.locator("canvas").drag_to(page.locator("canvas"), target_position={"x": 40, "y": 250})
    wait_for_rendering(page, previous_mask=initial_mask)

    page.get_by_label("Longest side").fill("60")
    page.get_by_label("Faces").fill("2000")
    for file_format in ("stl", "3mf", "obj", "ply", "glb"):
        mesh = download_mesh(page, file_format)
        assert (mesh.is_volume, len(mesh.faces)) == (True, 2000)
        assert mesh.extents.max() == pytest.approx(0.06 if file_format == "glb" else 60)

    page.get_by_label("Prompt").fill("a <b>dragon</b>")
    page.get_by_role("button", name="Another").click()
    wait_for_message(page, "far from what the model was trained on.*chair")
    expect(page.get_by_label("Seed")).to_have_value("1")


def test_edit_highlights_the_known_region_and_keeps_source_coordinates(page, tmp_path):
    create_chair().export(tmp_path / "my chair.obj")
    upload_file(page, tmp_path / "my chair.obj")
    wait_for_message(page, "Your upload")
    page.get_by_label("top", exact=True).check()
    wait_for_rendering(page, has_known_region=True)
    page.get_by_label("The shape as it should be").fill("a rocking chair")
    page.get_by_role("button", name="Apply").click()
    wait_for_message(page, "faces, watertight")
    wait_for_rendering(page, has_known_region=True)
    page.get_by_label("top", exact=True).uncheck()
    wait_for_message(page, "Your upload.*Download saves the last result")
    mesh = download_mesh(page, "obj")
    assert mesh.is_volume
    assert mesh.bounds[1, :2] == pytest.approx(create_chair().bounds[1, :2], abs=80)


def test_complete_extends_a_partial_scan(page, tmp_path):
    """The server receives the preview request of the radio button after Apply, which must not affect the result."""
    points = sample_surface(create_chair(), 4000, 0)
    np.savetxt(tmp_path / "scan.xyz", points[points[:, 0] < 5100])
    upload_file(page, tmp_path / "scan.xyz")
    wait_for_message(page, "Your upload")
    with delay_request(page, page.get_by_label("Complete", exact=True).check):
        page.get_by_role("button", name="Apply").click()
        wait_for_message(page, "faces, watertight")
    assert download_mesh(page, "ply").bounds[1, 0] > 5150


def test_invalid_upload_shows_a_plain_text_error(page, tmp_path):
    (tmp_path / "<img src=x>.stl").write_bytes(b"not a mesh")
    upload_file(page, tmp_path / "<img src=x>.stl")
    wait_for_message(page, r"^[^/]*\.stl: \w")
    page.get_by_role("button", name="Download", exact=True).last.click()
    wait_for_message(page, "a shape first")


def test_server_listens_on_loopback_and_serves_only_its_temporary_directory(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert [connection.laddr.ip for connection in connections if connection.status == "LISTEN"] == ["127.0.0.1"]
    [served_directory] = server.working_directory.glob("shapewright-*")
    private_paths = server.working_directory / "private.txt", "private.txt", f"{served_directory}/%2e%2e/private.txt"
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        assert client.get(f"/gradio_api/file={next(served_directory.rglob('*.glb'))}").status_code == 200
        for path in private_paths:
            assert client.get(f"/gradio_api/file={path}").status_code in (403, 404)
        assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
        assert client.get("/config").json()["analytics_enabled"] is False
