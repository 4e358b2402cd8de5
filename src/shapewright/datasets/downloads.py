"""Fetch a data source: from URLs, with resume, retries and checksums, or from Hugging Face."""

import hashlib
import shutil
import tarfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urldefrag, urlsplit

import requests

from shapewright.config.data import DataSettings
from shapewright.datasets.furniture.catalogue import write_catalogue
from shapewright.datasets.hub import HubClient, download_objaverse, download_shapenet
from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.progress import Progress

RETRY_DELAYS = (1, 2, 4, 8, 16)  # seconds after each consecutive attempt that received no new bytes
MAX_RETRY_AFTER = 600  # seconds; if the server requests a longer delay, the download fails instead
REQUEST_TIMEOUT = 60  # seconds
CHUNK_SIZE = 2**16
VALIDATOR_SUFFIX = ".version"
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_EXTRACTED_BYTES = 2e12


def fetch_source(
    data: DataSettings, output_directory: Path, cache_directory: Path, revisions_path: Path, progress: Progress
) -> None:
    """Generate or download `data.source` into `output_directory`. Local files are not copied.

    `revisions_path` pins the commit of each Hugging Face dataset.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    if data.source == "builtin":
        write_catalogue(output_directory, data.builtin.shapes, data.builtin.seed, progress, data.builtin.everyday)
    elif data.source == "shapenet" and "meshes" not in data.files:
        download_shapenet(HubClient(revisions_path), data.categories, output_directory, progress)
    elif data.source == "objaverse":
        download_objaverse(HubClient(revisions_path), data.categories, output_directory, progress)
    elif data.urls:
        download_urls([str(url) for url in data.urls], output_directory, cache_directory, progress)
    else:
        (output_directory / "nothing-to-download").touch()


def parse_file_name(url: str) -> str:
    """Return the last path component that has a suffix, since SourceForge URLs end in "NAME.zip/download"."""
    path = PurePosixPath(unquote(urlsplit(url).path).replace("\\", "/"))
    parts = [part for part in path.parts if PurePosixPath(part).suffix]
    if not parts:
        raise ShapewrightError(f"{url}: the URL does not name a file, such as a .zip or an .sh3f.")
    return parts[-1]


def read_validator(partial_path: Path) -> str:
    """Return the If-Range value with which `partial_path` can be resumed, or "" if it cannot be."""
    validator_path = partial_path.with_suffix(VALIDATOR_SUFFIX)
    validator = validator_path.read_text("latin-1") if partial_path.exists() and validator_path.exists() else ""
    return "" if validator.startswith("W/") else validator


def select_validator(headers: Mapping[str, str]) -> str:
    """Return the strong ETag or else the modification date. If-Range must not carry a weak ETag (RFC 9110, 13.1.5)."""
    if headers.get("Accept-Ranges") == "none":
        return ""
    etag = headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else headers.get("Last-Modified", "")


def resume_download(url: str, partial_path: Path, progress: Progress) -> None:
    """Append the missing bytes to `partial_path`. With If-Range, the server resends a changed file in full."""
    validator_path = partial_path.with_suffix(VALIDATOR_SUFFIX)
    headers = {"Accept-Encoding": "identity"}
    if validator := read_validator(partial_path):
        headers |= {"Range": f"bytes={partial_path.stat().st_size}-", "If-Range": validator}
    with requests.get(url, headers=headers, stream=True, timeout=REQUEST_TIMEOUT) as response:
        if response.status_code == requests.codes.range_not_satisfiable:
            partial_path.unlink(missing_ok=True)
        response.raise_for_status()
        is_resumed, label = response.status_code == requests.codes.partial, f"Downloading {parse_file_name(url)}, MB"
        with partial_path.open("ab" if is_resumed else "wb") as file:
            validator_path.write_text(validator if is_resumed else select_validator(response.headers), "latin-1")
            total_size = file.tell() + int(response.headers.get("Content-Length", 0))
            for chunk in response.iter_content(CHUNK_SIZE):
                file.write(chunk)
                progress(label, file.tell() // 10**6, max(total_size, file.tell()) // 10**6)
    validator_path.unlink()


def parse_retry_after(response: requests.Response | None) -> float:
    """Return the seconds that a Retry-After header requests, or 0 if it is missing or invalid."""
    value = "" if response is None else response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    date = parsedate_tz(value)
    return max(mktime_tz(date) - time.time(), 0) if date else 0


def describe_failure(error: requests.RequestException, partial_path: Path) -> str:
    status = None if error.response is None else error.response.status_code
    if status in (401, 403):
        hint = "It requires a login: download the file yourself, and set data.files.meshes to its path."
    elif status in (404, 410):
        hint = "Check the URL."
    elif read_validator(partial_path):
        size = partial_path.stat().st_size / 1e6
        hint = f"Run again: it resumes at {size:.1f} MB if the server supports range requests."
    else:
        hint = "Run again: it restarts from the beginning."
    if retry_after := parse_retry_after(error.response):
        hint = f"The server asks to wait {retry_after:.0f} s. {hint}"
    return f"the download failed ({f'HTTP status {status}' if status else type(error).__name__}). {hint}"


def download_file(url: str, path: Path, progress: Progress) -> None:
    """Download `url` to `path` unless it exists, retrying transient errors."""
    partial_path, failure_count, max_size = path.with_name(f"{path.name}.partial"), 0, 0
    path.parent.mkdir(parents=True, exist_ok=True)
    while not path.exists():
        try:
            resume_download(url, partial_path, progress)
            partial_path.replace(path)
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            size = partial_path.stat().st_size if partial_path.exists() else 0
            failure_count, max_size = (0, size) if size > max_size else (failure_count + 1, max_size)
            is_transient = not status or status >= 500 or status in (408, 416, 429)
            retry_after = parse_retry_after(error.response)
            if not is_transient or failure_count > len(RETRY_DELAYS) or retry_after > MAX_RETRY_AFTER:
                raise ShapewrightError(f"{url}: {describe_failure(error, partial_path)}") from None
            time.sleep(max(RETRY_DELAYS[failure_count - 1] if failure_count else 0, retry_after))


def verify_checksum(url: str, path: Path, expected_checksum: str) -> None:
    """Delete the downloaded file and raise unless its SHA-256 is `expected_checksum`."""
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum != expected_checksum.lower():
        path.unlink()
        raise ShapewrightError(
            f"{url}: its SHA-256 is {checksum}, expected {expected_checksum}. The file has changed or is corrupt."
        )


def check_free_space(url: str, extracted_size: int, directory: Path) -> None:
    limit = min(shutil.disk_usage(directory).free, MAX_EXTRACTED_BYTES)
    if extracted_size > limit:
        raise ShapewrightError(
            f"{url}: the archive extracts to {extracted_size / 1e9:.1f} GB, but {limit / 1e9:.1f} GB are available."
        )


def extract_archive(url: str, archive_path: Path, output_directory: Path) -> None:
    """Extract only into `output_directory`: zipfile strips ".." and roots, and the tar filter rejects them."""
    is_zip = archive_path.suffix.lower() == ".zip"
    try:
        if is_zip:
            with zipfile.ZipFile(archive_path) as zip_file:
                check_free_space(url, sum(info.file_size for info in zip_file.infolist()), output_directory.parent)
                zip_file.extractall(output_directory)
        else:
            with tarfile.open(archive_path) as tar_file:
                check_free_space(url, sum(info.size for info in tar_file), output_directory.parent)
                tar_file.extractall(output_directory, filter="data")
    except tarfile.FilterError as error:
        raise ShapewrightError(f"{url}: the archive is rejected: {error}.") from error
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        archive_path.unlink()
        raise ShapewrightError(f"{url}: the response is not a valid {'zip' if is_zip else 'tar'} file.") from error


def download_urls(urls: Sequence[str], output_directory: Path, cache_directory: Path, progress: Progress) -> None:
    """Download each URL once into the cache, then copy or extract it. A URL may end in "#sha256=CHECKSUM"."""
    names = [parse_file_name(url) for url in urls]
    output_directory.mkdir(parents=True, exist_ok=True)
    for (url, fragment), name in zip(map(urldefrag, urls), names, strict=True):
        cached_path = cache_directory / f"{compute_digest(url)}-{name}"
        download_file(url, cached_path, progress)
        if fragment:
            verify_checksum(url, cached_path, fragment.removeprefix("sha256="))
        output_path = output_directory / (name if names.count(name) == 1 else cached_path.name)
        if name.lower().endswith((".zip", *TAR_SUFFIXES)):
            extract_archive(url, cached_path, output_path.with_name(output_path.stem.removesuffix(".tar")))
        else:
            shutil.copyfile(cached_path, output_path)
