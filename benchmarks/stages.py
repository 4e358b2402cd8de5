"""Time each stage of `shapewright run`, in `--project` or in new projects with the smoke and quick presets.

python -m benchmarks.stages [--project DIR]
"""

import re
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import typer

from benchmarks.timing import get_max_rss, measure_command, print_header, print_row


def time_stages(project: Path) -> None:
    """Print each stage's cost. A stage lasts until the next one starts, so DVC and Prefect overhead is included."""
    process = psutil.Popen(["shapewright", "run"], cwd=project, stdout=subprocess.PIPE, text=True)
    start_times, peak_gigabytes = {"(start)": time.perf_counter()}, {"(start)": 0.0}

    def record_stage_starts() -> None:
        for line in process.stdout or ():
            if match := re.match(r"Running stage '(.+)'", line):
                peak_gigabytes[match[1]], start_times[match[1]] = 0.0, time.perf_counter()

    threading.Thread(target=record_stage_starts, daemon=True).start()
    while process.poll() is None:
        with suppress(psutil.Error):
            stage = next(reversed(peak_gigabytes))
            peak_gigabytes[stage] = max(peak_gigabytes[stage], get_max_rss(process))
        time.sleep(0.5)
    if process.returncode:
        raise typer.Exit(process.returncode)
    end_times = [*start_times.values(), time.perf_counter()][1:]
    print_header(f"Stage of {project.name}", "Seconds", "Peak RSS, GB")
    for (stage, start), end in zip(start_times.items(), end_times, strict=True):
        print_row(stage, round(end - start), peak_gigabytes[stage])
    print_row("total", round(end_times[-1] - start_times["(start)"]), max(peak_gigabytes.values()))


def main(project: Path | None = None) -> None:
    if project:
        time_stages(project)
        return
    for preset in ("smoke", "quick"):
        with tempfile.TemporaryDirectory() as directory:
            measure_command(["shapewright", "init", Path(directory, preset), "--preset", preset])
            time_stages(Path(directory, preset))


if __name__ == "__main__":
    typer.run(main)
