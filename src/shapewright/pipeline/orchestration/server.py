"""A local Prefect server that stops when its standard input closes, so it never outlives a killed parent."""

import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shapewright.runtime.process import configure_process

HOST, DEFAULT_PORT = "127.0.0.1", 4200
START_TIMEOUT_SECONDS, STOP_TIMEOUT_SECONDS = 120, 10
LOG_FILE = Path(".prefect/server.log")
# These serve deployments and automations, which the pipeline does not use, and their polling would slow training.
UNUSED_SERVICES = "CANCELLATION_CLEANUP", "FOREMAN", "LATE_RUNS", "PAUSE_EXPIRATIONS", "SCHEDULER", "TRIGGERS"


def disable_unused_features() -> None:
    """Configure each server that this process runs or starts. Registering block types takes seconds at start-up."""
    os.environ.update({f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false" for name in UNUSED_SERVICES})
    os.environ["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def find_free_port() -> int:
    with socket.socket() as probe:
        try:
            probe.bind((HOST, DEFAULT_PORT))
        except OSError:
            probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def start_prefect_server(environment: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Run a server during the block, and yield the environment variable that sends flow runs to it."""
    port = find_free_port()
    variables = {"PREFECT_API_URL": f"http://{HOST}:{port}/api"}
    LOG_FILE.parent.mkdir(exist_ok=True)
    with LOG_FILE.open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(port)],
            env={**environment, **variables},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,  # it must survive a Ctrl-C to record the cancellation
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while server.poll() is None and time.monotonic() < deadline and not is_listening(port):
            time.sleep(0.1)
        if is_listening(port):
            print(f"Watch the run at http://{HOST}:{port}", flush=True)
            yield variables
        else:
            print(f"The Prefect server did not start; see {LOG_FILE}. Continuing without it.", file=sys.stderr)
            yield {}
    finally:
        with suppress(subprocess.TimeoutExpired):
            server.communicate(timeout=STOP_TIMEOUT_SECONDS)
        server.kill()


def stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.raise_signal(signal.SIGTERM)


def main() -> None:
    configure_process()
    disable_unused_features()
    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    sys.argv[1:] = ["server", "start", "--host", HOST, "--port", sys.argv[1]]
    runpy.run_module("prefect", run_name="__main__")


if __name__ == "__main__":
    main()
