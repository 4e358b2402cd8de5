"""Downloads from a local server that also mocks the Hugging Face Hub."""

import gzip
import hashlib
import io
import json
import tarfile
import time
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from huggingface_hub import constants as hub_constants
from pydantic import ValidationError

from shapewright.config.base import format_validation_error
from shapewright.config.data import DataSettings
from shapewright.datasets import downloads
from shapewright.datasets.downloads import download_urls, parse_file_name
from shapewright.datasets.hub import HubClient
from shapewright.datasets.stores import read_records
from shapewright.errors import ShapewrightError
from shapewright.pipeline import paths
from shapewright.runtime.progress import ignore_progress
from stages import catalog as catalog_stage
from stages import download as download_stage
from tests.datasets.factories import create_zip
from tests.sites import COMMIT, TOKEN, serve_files

BODY = np.random.default_rng(0).bytes(400_000)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "RETRY_DELAYS", (0, 0))
    with serve_files({"/large.stl": BODY}) as server:
        yield server


@pytest.fixture
def hub(server, tmp_path, monkeypatch):
    """Point the Hugging Face client at `server`, and change to an empty project directory."""
    monkeypatch.delenv("HF_TOKEN", raising=False)
    constants = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(hub_constants, name, value)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return server


def download_path(server, tmp_path, path, output_name="source"):
    download_urls([f"{server.url}/{path}"], tmp_path / output_name, tmp_path / "cache", ignore_progress)


def run_data_stages(source, categories):
    data = DataSettings(source=source, files={}, categories=categories)
    params = SimpleNamespace(data=data, text=SimpleNamespace(enabled=True))
    download_stage.run(params, ignore_progress)
    catalog_stage.run(params, ignore_progress)


@pytest.fixture
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    return durations


def create_tar(member_name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(member_name))
    return buffer.getvalue()


def export_box(height, file_type):
    return trimesh.creation.box((1, height, 2)).export(file_type=file_type)


def test_parse_file_name_handles_sourceforge_urls():
    assert parse_file_name("https://example.org/files/Models-1.8/Scopia-1.8.zip/download") == "Scopia-1.8.zip"


def test_download_urls_resumes_after_a_disconnect(server, tmp_path):
    server.faults += ["disconnect", "unavailable", "disconnect"]
    download_path(server, tmp_path, f"large.stl#sha256={hashlib.sha256(BODY).hexdigest()}")
    assert (tmp_path / "source/large.stl").read_bytes() == BODY
    assert 0 == server.offsets[0] < server.offsets[1] == server.offsets[2] < server.offsets[3]


@pytest.mark.parametrize("last_modified", [None, formatdate(10**9, usegmt=True)])
def test_download_urls_sends_no_weak_etag_in_if_range(server, tmp_path, last_modified):
    server.response_headers |= {"ETag": 'W/"1"', "Last-Modified": last_modified}
    server.faults.append("disconnect")
    download_path(server, tmp_path, "large.stl")
    assert (tmp_path / "source/large.stl").read_bytes() == BODY
    assert server.validators == [None, last_modified]


@pytest.mark.parametrize(("etag", "message"), [('"1"', r"resumes at 0\.2 MB"), (None, "restarts from the beginning")])
def test_download_urls_reports_whether_the_next_run_resumes(server, tmp_path, etag, message):
    server.response_headers["ETag"] = etag
    server.faults += ["disconnect", "unavailable", "unavailable", "unavailable"]
    with pytest.raises(ShapewrightError, match=message):
        download_path(server, tmp_path, "large.stl")
    download_path(server, tmp_path, "large.stl")
    assert (server.offsets[-1] > 0) == bool(etag)


@pytest.mark.parametrize(("header", "expected_delay"), [("30", 30), ("date", 30), ("soon", 0)])
def test_download_urls_waits_for_retry_after(server, tmp_path, sleep_durations, header, expected_delay):
    server.response_headers["Retry-After"] = formatdate(time.time() + 30, usegmt=True) if header == "date" else header
    server.faults.append("unavailable")
    download_path(server, tmp_path, "large.stl")
    assert sleep_durations == [pytest.approx(expected_delay, abs=10)]


def test_download_urls_fails_instead_of_waiting_for_hours(server, tmp_path, sleep_durations):
    server.response_headers["Retry-After"] = "7200"
    server.faults.append("unavailable")
    with pytest.raises(ShapewrightError, match="asks to wait 7200 s"):
        download_path(server, tmp_path, "large.stl")
    assert (sleep_durations, len(server.offsets)) == ([], 1)


def test_download_urls_restarts_if_the_file_changed_between_runs(server, tmp_path):
    server.faults += ["disconnect", "unavailable", "unavailable", "unavailable"]
    with pytest.raises(ShapewrightError, match=r"503.*Run again"):
        download_path(server, tmp_path, "large.stl")
    server.files["/large.stl"] = BODY[::-1]
    download_path(server, tmp_path, "large.stl")
    assert (tmp_path / "source/large.stl").read_bytes() == BODY[::-1]


@pytest.mark.parametrize(("name", "output_name"), [("Models-1.8.zip", "Models-1.8/Maker.sh3f"), ("Maker.sh3f",) * 2])
def test_download_urls_requests_each_file_once_and_extracts_only_archives(server, tmp_path, name, output_name):
    library = create_zip({"chair.obj": "v 0 0 0"})
    server.files |= {"/Maker.sh3f": library, "/Models-1.8.zip": create_zip({"Maker.sh3f": library})}
    for output_directory in ("first", "second"):
        download_path(server, tmp_path, name, output_directory)
        assert (tmp_path / output_directory / output_name).read_bytes() == library
    assert len(server.offsets) == 1


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing.zip", "404"),
        ("page.zip", "not a valid zip"),
        (f"large.stl#sha256={'0' * 64}", f"SHA-256 is {hashlib.sha256(BODY).hexdigest()}"),
    ],
)
def test_download_urls_reports_an_invalid_download_and_keeps_no_file(server, tmp_path, path, message):
    server.files["/page.zip"] = b"<html>Your download will start shortly</html>"
    with pytest.raises(ShapewrightError, match=message):
        download_path(server, tmp_path, path)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_extract_archive_stays_in_the_output_directory_and_within_the_size_limit(server, tmp_path, monkeypatch):
    server.files |= {
        "/a.zip": create_zip({"../../up.obj": "x"}),
        "/b.tgz": create_tar("../../up.obj"),
        "/c.tar.gz": create_tar("in.obj"),
    }
    download_path(server, tmp_path, "a.zip")
    download_path(server, tmp_path, "c.tar.gz")
    with pytest.raises(ShapewrightError, match="outside"):
        download_path(server, tmp_path, "b.tgz")
    assert set(tmp_path.rglob("*.obj")) == {tmp_path / "source/a/up.obj", tmp_path / "source/c/in.obj"}
    monkeypatch.setattr(downloads, "MAX_EXTRACTED_BYTES", 0)
    with pytest.raises(ShapewrightError, match="extracts to"):
        download_path(server, tmp_path, "a.zip")


@pytest.mark.parametrize(
    "url", ["https://me:{}@example.org/a.zip", "https://example.org/a.zip?token={}", "ftp://{}@x/a.zip"]
)
def test_data_settings_reject_a_url_with_a_secret_without_printing_it(url):
    with pytest.raises(ValidationError) as caught:
        DataSettings(source="folder", files={}, urls=[url.format(TOKEN)])
    assert "urls.0" in format_validation_error(caught.value)
    assert TOKEN not in format_validation_error(caught.value)


def test_download_shapenet_explains_gated_access_and_never_writes_the_token(hub, tmp_path, monkeypatch, capfd):
    models = {f"03001627/a{index}/models/model_normalized.obj": export_box(3 + index, "obj") for index in range(2)}
    hub.files["/datasets/ShapeNet/ShapeNetCore/resolve/main/03001627.zip"] = create_zip(models)
    with pytest.raises(ShapewrightError, match=r"is gated\. Request access"):
        run_data_stages("shapenet", ["chair"])
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    run_data_stages("shapenet", ["chair"])
    assert TOKEN not in "".join(capfd.readouterr())
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]
    shapes = read_records(paths.SHAPES)
    assert sorted(shapes[["id", "category"]].to_numpy().tolist()) == [["a0", "chair"], ["a1", "chair"]]


def test_download_objaverse_selects_by_category_and_attaches_cap3d_captions(hub):
    a, b, c = (letter * 32 for letter in "abc")
    indices = {
        "lvis-annotations.json.gz": {"stool": [a, b], "vase": [c]},
        "object-paths.json.gz": {uid: f"glbs/000-001/{uid}.glb" for uid in (a, b, c)},
    }
    files = {name: gzip.compress(json.dumps(content).encode()) for name, content in indices.items()}
    files |= {f"glbs/000-001/{uid}.glb": export_box(3 + index, "glb") for index, uid in enumerate((a, b))}
    for index, (name, content) in enumerate(files.items()):  # all requests after the first name the commit
        hub.files[f"/datasets/allenai/objaverse/resolve/{COMMIT if index else 'main'}/{name}"] = content
    table = f'{a},"A low, round stool."\n{c},A vase.\n'
    hub.files["/datasets/tiange/Cap3D/resolve/main/Cap3D_automated_Objaverse_full.csv"] = table.encode()
    run_data_stages("objaverse", ["stool"])
    assert sorted(read_records(paths.CAPTIONS)["caption"]) == ["A low, round stool.", "a stool", "a stool"]


def test_hub_client_keeps_the_first_revision_after_the_repository_changes(hub):
    prefix, lock_path = "/datasets/lab/chairs/resolve", Path("revisions.lock")
    hub.files[f"{prefix}/main/meshes/a.obj"] = b"first"
    HubClient(lock_path).download_file("lab/chairs", "meshes/a.obj")
    assert json.loads(lock_path.read_bytes()) == {"lab/chairs": COMMIT}
    hub.files |= {f"{prefix}/main/b.obj": b"updated", f"{prefix}/{COMMIT}/b.obj": b"pinned"}
    assert HubClient(lock_path).download_file("lab/chairs", "b.obj").read_bytes() == b"pinned"


def test_hub_client_reports_a_transfer_error_and_restarts_the_file(hub, sleep_durations):
    hub.files["/datasets/lab/chairs/resolve/main/a.zip"] = BODY[:1]  # so that a disconnect transfers nothing
    hub.faults += ["disconnect"] * 20
    client = HubClient(Path("revisions.lock"))
    with pytest.raises(ShapewrightError, match=r"lab/chairs failed to transfer a\.zip .*restarts from the beginning"):
        client.download_file("lab/chairs", "a.zip")
    hub.faults.clear()
    assert client.download_file("lab/chairs", "a.zip").read_bytes() == BODY[:1]
