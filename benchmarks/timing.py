"""Time and memory measurement, and Markdown table output, for all benchmarks."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import psutil

T = TypeVar("T")


class CommandCost(NamedTuple):
    seconds: float
    peak_gigabytes: float  # the largest resident set size of any single process


def time_function(function: Callable[[], T], repeat_count: int = 3) -> tuple[T, float]:
    """Return the result of one warm-up call, and the median wall time in seconds of `repeat_count` further calls."""
    result, durations = function(), []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return result, median(durations)


def get_max_rss(root: psutil.Process) -> float:
    """Return the largest resident set size, in GB, among `root` and its descendants."""
    return max(process.memory_info().rss for process in (root, *root.children(recursive=True))) / 1e9


def measure_command(command: Sequence[str | Path], working_directory: Path | None = None) -> CommandCost:
    """Run `command` and return the cost of its process tree. Raise RuntimeError if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak_gigabytes = time.perf_counter(), 0.0
        process = psutil.Popen(command, cwd=working_directory, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_gigabytes = max(peak_gigabytes, get_max_rss(process))
                process.wait(0.05 if time.perf_counter() - start < 2 else 0.2)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(f"{command} exited with status {process.returncode}:\n{output.read()}")
    return CommandCost(time.perf_counter() - start, peak_gigabytes)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_header(*column_names: str) -> None:
    print()
    print_row(*column_names)
    print("|---" + "|--:" * (len(column_names) - 1) + "|")
