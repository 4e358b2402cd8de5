"""Detecting user files inside stage outputs, which DVC deletes before it runs or restores a stage.

A file belongs to the pipeline if the ledger of its output lists it with the same size and modification time, or, as
after `dvc pull` or `git clone`, if DVC's own records hold its content. Any other file is foreign.
"""

import hashlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from ruamel.yaml import YAML

from shapewright.errors import ShapewrightError
from shapewright.runtime.cache import write_atomically

LEDGER_DIRECTORY = Path(".cache/outputs")
LOCK_FILE = Path("dvc.lock")
IGNORED_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # written by file managers
HEARTBEAT_SECONDS = 0.5
MAX_LISTED_FILE_COUNT = 10

FileStates = dict[str, list[int]]  # size and modification time, by path


def list_files(output: Path) -> list[Path]:
    entries = [output, *(output.rglob("*") if output.is_dir() else ())]
    return sorted(path for path in entries if path.is_file() and path.name not in IGNORED_NAMES)


def read_file_states(files: Iterable[Path]) -> FileStates:
    return {file.as_posix(): [(status := file.stat()).st_size, status.st_mtime_ns] for file in files}


def get_ledger_path(output: Path) -> Path:
    return LEDGER_DIRECTORY / f"{quote(output.as_posix(), safe='')}.json"


def write_ledger(output: Path, states: FileStates, started: float | None = None) -> None:
    """`started` is the start time of a stage that is still writing `output`."""
    with write_atomically(get_ledger_path(output)) as temporary:
        temporary.write_text(json.dumps({"files": states, "started": started}), encoding="utf-8")


def select_unrecorded_files(output: Path, states: FileStates) -> list[Path]:
    """A killed stage leaves no list. Its files are those modified between its start and its last heartbeat."""
    path = get_ledger_path(output)
    ledger = json.loads(path.read_bytes()) if path.exists() else {"files": {}, "started": None}
    unrecorded = [name for name, state in states.items() if ledger["files"].get(name) != state]
    if ledger["started"] is not None:
        tolerance = 4 * HEARTBEAT_SECONDS
        first, last = ledger["started"] - tolerance, path.stat().st_mtime + tolerance
        unrecorded = [name for name in unrecorded if not first <= states[name][1] / 1e9 <= last]
    return list(map(Path, unrecorded))


@contextmanager
def record_outputs(outputs: Sequence[Path]) -> Iterator[None]:
    """Record what a stage writes to `outputs`, even if it fails or is killed."""
    existing = {output: read_file_states(list_files(output)) for output in outputs}  # none when DVC runs the stage
    foreign = {file for output in outputs for file in select_unrecorded_files(output, existing[output])}
    for output, states in existing.items():
        write_ledger(output, {name: state for name, state in states.items() if Path(name) not in foreign}, time.time())
    finished = threading.Event()

    def send_heartbeats() -> None:
        while not finished.wait(HEARTBEAT_SECONDS):
            for output in outputs:
                with suppress(OSError):
                    get_ledger_path(output).touch()

    threading.Thread(target=send_heartbeats, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        with suppress(OSError):  # on a full disk the heartbeat still identifies the files
            for output in outputs:
                states = read_file_states(list_files(output))
                untouched = {
                    name for name in states if Path(name) in foreign and states[name] == existing[output][name]
                }
                write_ledger(output, {name: state for name, state in states.items() if name not in untouched})


def compute_md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def compute_dvc_hash(output: Path, files: Sequence[Path]) -> str:
    """Return the hash that dvc.lock would hold for `output` if it consisted of `files`."""
    if output.is_file():
        return compute_md5(output)
    names = sorted(file.relative_to(output).as_posix() for file in files)
    listing = json.dumps([{"md5": compute_md5(output / name), "relpath": name} for name in names])
    return f"{hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()}.dir"


class DvcRecords:
    """What dvc.lock and DVC's cache say about files. Each source is read only when it is needed."""

    @cached_property
    def locked_hashes(self) -> dict[str, str]:
        stages = YAML(typ="safe").load(LOCK_FILE)["stages"] if LOCK_FILE.exists() else {}
        return {output["path"]: output["md5"] for stage in stages.values() for output in stage.get("outs", [])}

    @cached_property
    def cache_directory(self) -> Path:
        return Path(subprocess.check_output([sys.executable, "-m", "dvc", "cache", "dir"], text=True).strip())

    def is_cached(self, file: Path) -> bool:
        md5 = compute_md5(file)
        return (self.cache_directory / "files/md5" / md5[:2] / md5[2:]).exists()

    def select_locked_files(self, output: Path, files: Sequence[Path]) -> Sequence[Path]:
        """Return the subset that matches dvc.lock: all `files`, those in git, or none."""
        if (locked_hash := self.locked_hashes.get(output.as_posix())) is None:
            return []
        if compute_dvc_hash(output, files) == locked_hash:
            return files
        listed = subprocess.run(["git", "ls-files", "-z", "--", output], capture_output=True, text=True).stdout
        tracked = [file for file in files if file.as_posix() in listed.split("\0")]
        return tracked if tracked and compute_dvc_hash(output, tracked) == locked_hash else []

    def select_unknown_files(self, output: Path, files: Sequence[Path], candidates: Sequence[Path]) -> list[Path]:
        locked = set(self.select_locked_files(output, files))
        return [file for file in candidates if file not in locked and not self.is_cached(file)]


def raise_for_foreign_files(files: Sequence[Path]) -> None:
    if not files:
        return
    names = [f"  {file.as_posix()}" for file in files[:MAX_LISTED_FILE_COUNT]]
    if len(files) > MAX_LISTED_FILE_COUNT:
        names.append(f"  and {len(files) - MAX_LISTED_FILE_COUNT} more")
    raise ShapewrightError(
        "These files are inside stage outputs, which DVC deletes, but the pipeline did not write them as they are:\n"
        + "\n".join(names)
        + "\nMove them elsewhere, or delete them, and run the command again."
    )


def check_outputs(outputs: Iterable[Path]) -> None:
    """Raise an error that names the foreign files in `outputs`."""
    records, foreign = DvcRecords(), list[Path]()
    for output in outputs:
        files = list_files(output)
        states = read_file_states(files)
        if unrecorded := select_unrecorded_files(output, states):
            unknown = records.select_unknown_files(output, files, unrecorded)
            write_ledger(output, read_file_states(set(files) - set(unknown)))
            foreign += unknown
    raise_for_foreign_files(foreign)
