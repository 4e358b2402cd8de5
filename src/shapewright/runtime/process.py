"""Process setup, interruption messages, and stopping a stage together with its parent."""

import atexit
import errno
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from shapewright.errors import ShapewrightError, is_out_of_memory

PARENT_POLL_SECONDS = 0.5


class StoppedError(ShapewrightError):
    """The stage was interrupted by Ctrl-C or SIGTERM."""


def reduce_garbage_collections() -> None:
    """Importing torch or Prefect creates a million objects, none of them garbage, which each full collection visits."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # the collections at shutdown would take 2 to 4 seconds


def configure_process() -> None:
    """Call this at the start of each entry point, before torch or Prefect is imported."""
    os.environ.update(DO_NOT_TRACK="1", HF_HUB_DISABLE_TELEMETRY="1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    reduce_garbage_collections()


@contextmanager
def explain_interruptions() -> Iterator[None]:
    """Turn Ctrl-C, a full disk and exhausted memory into errors that say how to resume."""
    resume_hint = "and run again: the stage resumes from what it has saved."
    try:
        yield
    except KeyboardInterrupt:
        raise StoppedError("Stopped. Run again, and the stage resumes from what it has saved.") from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ShapewrightError(
            f"The disk is full ({error}). Free some space, as `dvc gc -w` does, {resume_hint}"
        ) from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        hint = "Close other programs, or lower SHAPEWRIGHT_WORKERS or SHAPEWRIGHT_MEMORY_GB,"
        raise ShapewrightError(f"The stage ran out of memory. {hint} {resume_hint}") from error


def list_stage_ancestors() -> list[psutil.Process]:
    """Return the ancestors of this process up to DVC. Shells and launchers in between inherit DVC_STAGE."""
    ancestors = []
    with suppress(psutil.Error):
        for ancestor in psutil.Process().parents():
            ancestors.append(ancestor)
            if "DVC_STAGE" not in ancestor.environ():
                break
    return ancestors


def is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def stop_with_parent() -> None:
    """Send SIGTERM to this process when DVC exits. An orphaned stage would hold the GPU and write to the outputs.

    The ancestors themselves are polled, since on Windows the parent id of an orphan does not change.
    """
    ancestors = list_stage_ancestors()

    def monitor_ancestors() -> None:
        while all(map(is_alive, ancestors)):
            time.sleep(PARENT_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=monitor_ancestors, daemon=True).start()
