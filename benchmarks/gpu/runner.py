"""Run checks and timings in a worker process, and print their results."""

import multiprocessing
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple


class Comparison(NamedTuple):
    error: float
    tolerance: float

    @property
    def passed(self) -> bool:
        """False also if the error is NaN."""
        return self.error <= self.tolerance


Task = Callable[[], Comparison | str]  # a check or a timing; it must be picklable


def start_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_tasks(tasks: Mapping[str, Task]) -> list[str]:
    """Print each result as it finishes, and return the names of the tasks that failed.

    A CUDA error can leave its process unusable, so the tasks run in a worker that is replaced after any exception.
    """
    failed_names, worker = [], start_worker()
    try:
        for name, task in tasks.items():
            start_time = time.perf_counter()
            try:
                result = worker.submit(task).result()
            except Exception as error:
                status, detail = "FAIL", f"{type(error).__name__}: {error}"
                traceback.print_exception(error.__cause__ or error)
                worker.shutdown()
                worker = start_worker()
            else:
                if isinstance(result, Comparison):
                    status = "ok" if result.passed else "FAIL"
                    detail = f"error {result.error:.1e}, tolerance {result.tolerance:g}"
                else:
                    status, detail = "", result
            print(f"{status:4} {time.perf_counter() - start_time:5.1f} s  {name}: {detail}", flush=True)
            if status == "FAIL":
                failed_names.append(name)
    finally:
        worker.shutdown()
    return failed_names
