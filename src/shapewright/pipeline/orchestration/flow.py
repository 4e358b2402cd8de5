"""Running a stage inside a Prefect flow run. A failing server delays the stage by seconds and loses no work."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

import psutil
from prefect import flow, get_client
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings
from prefect.states import Cancelled, Failed, State

from shapewright.errors import ShapewrightError
from shapewright.pipeline.orchestration.artifacts import publish_artifacts
from shapewright.pipeline.orchestration.server import disable_unused_features
from shapewright.runtime.console import show_progress_bars
from shapewright.runtime.process import StoppedError, explain_interruptions
from shapewright.runtime.progress import ProgressOnlyMonitor, TrainingMonitor

SHUTDOWN_TIMEOUT_SECONDS = 9.0  # for Prefect to record the end of a stage


def select_server() -> AbstractContextManager[object]:
    """Use the server in Prefect's settings if it responds. Otherwise Prefect starts a temporary one."""
    # A temporary server inherits this. Without it, its database pool sometimes logs a traceback at shutdown.
    os.environ.setdefault("PREFECT_LOGGING_ROOT_LEVEL", "CRITICAL")
    disable_unused_features()
    url = get_current_settings().api.url
    if url:
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(sync_client=True, httpx_settings={"timeout": 3}) as client,
        ):
            is_healthy = client.api_healthcheck() is None
        if not is_healthy:
            print(f"The Prefect server at {url} does not respond. Using a temporary one.", file=sys.stderr)
            return temporary_settings({PREFECT_API_URL: ""})
    return nullcontext()


def get_commit_hash() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(
            ["git", "rev-parse", "--short", "HEAD"], text=True, stderr=subprocess.DEVNULL
        ).strip()
    return "no commit"


def start_shutdown_timer(name: str, error: BaseException | None) -> None:
    """Exit after a timeout, since Prefect would retry a lost server for minutes. The outputs are already written."""

    def force_exit() -> None:
        print(f"\n{error!s}" if error else f"{name} is done, but Prefect could not record that.", file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
        for child in psutil.Process().children():  # a temporary server
            with suppress(psutil.Error):
                child.terminate()
        os._exit(1 if error else 0)

    timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, force_exit)
    timer.daemon = True
    timer.start()


def run_as_flow(name: str, description: str | None, body: Callable[[TrainingMonitor], None]) -> None:
    has_run, body_error = False, None

    def run_body(monitor: TrainingMonitor) -> None:
        nonlocal has_run, body_error
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # replaces Prefect's handler
        try:
            with explain_interruptions():
                body(monitor)
        except Exception as error:
            body_error = error
        has_run = True
        start_shutdown_timer(name, body_error)

    # DVC alone decides what is up to date, so Prefect persists no result.
    @flow(name=name, flow_run_name=f"{name} at {get_commit_hash()}", description=description, persist_result=False)
    def run_flow() -> State | None:
        with show_progress_bars() as progress, publish_artifacts(name, progress) as monitor:
            run_body(monitor)
        if isinstance(body_error, ShapewrightError):  # a final state suppresses Prefect's traceback
            return (Cancelled if isinstance(body_error, StoppedError) else Failed)(message=str(body_error))
        if body_error:
            raise body_error
        return None

    try:
        with select_server():
            run_flow()
    except Exception as error:
        if not has_run:
            print(f"Prefect cannot record {name} ({error}). Continuing without it.", file=sys.stderr)
            with show_progress_bars() as progress:
                run_body(ProgressOnlyMonitor(progress))
    if body_error:
        raise body_error from None
