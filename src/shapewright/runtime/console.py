"""Console output: progress bars and compilation notices on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich import progress as rich
from rich.console import Console
from rich.table import Column

from shapewright.runtime.progress import Progress

LOG_INTERVAL_SECONDS = 30.0


class ProgressBars:
    """One bar for each label. Without a terminal, as in a log file, one line every `LOG_INTERVAL_SECONDS`."""

    def __init__(self, display: rich.Progress) -> None:
        self.display = display
        self.tasks: dict[str, rich.Task] = {}
        self.printed_at = time.monotonic()

    def __call__(self, label: str, done: int, total: int, message: str = "") -> None:
        if label not in self.tasks:
            self.display.add_task(label, total=total, completed=done, message=message)
            self.tasks[label] = self.display.tasks[-1]
        task = self.tasks[label]
        if done < task.completed:
            self.display.reset(task.id)
        self.display.update(task.id, completed=done, total=total, message=message)
        if not self.display.console.is_terminal and time.monotonic() - self.printed_at > LOG_INTERVAL_SECONDS:
            self.printed_at = time.monotonic()
            remaining = "" if task.time_remaining is None else f"{timedelta(seconds=task.time_remaining)} left"
            self.display.console.out(f"{label}: {done}/{total}", remaining, message, sep="  ")


@contextmanager
def show_progress_bars() -> Iterator[Progress]:
    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=12),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        rich.TextColumn("{task.fields[message]}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
    )
    console = Console(stderr=True)
    display = rich.Progress(*columns, console=console, expand=True, refresh_per_second=2, redirect_stdout=False)
    with display if console.is_terminal else nullcontext():
        yield ProgressBars(display)


@contextmanager
def report_compilation() -> Iterator[None]:
    """Print each Shapewright module that numba compiles. Later runs load the kernels from its cache, silently."""
    from numba.core import event

    reported_modules: set[str] = set()

    class CompilationListener(event.Listener):
        def on_start(self, compilation: event.Event) -> None:
            module = compilation.data["dispatcher"].py_func.__module__
            if module.startswith("shapewright") and module not in reported_modules:
                reported_modules.add(module)
                print(f"Compiling {module}, once for this machine...", file=sys.stderr)

        def on_end(self, compilation: event.Event) -> None:
            """The next line of output marks the end."""

    with event.install_listener("numba:compile", CompilationListener()):
        yield
