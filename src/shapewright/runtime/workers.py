"""Running jobs on local processes or on a cluster. A job that hangs or crashes its worker affects no other job."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Protocol, TypeVar

from pebble import ProcessExpired, ProcessPool

from shapewright.errors import MeshError
from shapewright.runtime.process import reduce_garbage_collections
from shapewright.runtime.resources import get_worker_count

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_PENDING_JOBS_PER_WORKER = 16  # bounds the memory use


class WorkerPool(Protocol):
    worker_count: int

    def submit_job(self, function: Callable[[Job], Result], job: Job, timeout: float | None) -> Callable[[], Result]:
        """Return a function that waits for the result. It raises TimeoutError, or ChildProcessError after a crash."""


# For jobs that need no local files.
active_cluster: ContextVar[WorkerPool | None] = ContextVar("active_cluster", default=None)


class LocalPool:
    """Processes instead of threads, since mesh readers and mesh2sdf hold the GIL, and a thread cannot be stopped."""

    def __init__(self, worker_count: int, pool: ProcessPool) -> None:
        self.worker_count, self.pool = worker_count, pool

    def submit_job(self, function: Callable[[Job], Result], job: Job, timeout: float | None) -> Callable[[], Result]:
        future = self.pool.schedule(function, [job], timeout=timeout)

        def get_result() -> Result:
            try:
                return future.result()
            except ProcessExpired as error:
                raise ChildProcessError from error

        return get_result


@contextmanager
def start_local_pool(worker_count: int) -> Iterator[WorkerPool]:
    pool = ProcessPool(
        worker_count, initializer=reduce_garbage_collections, context=multiprocessing.get_context("spawn")
    )
    try:
        yield LocalPool(worker_count, pool)
    finally:
        pool.stop()
        pool.join()


def map_jobs(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    max_process_count: int,
    timeout: float | None = None,
    cluster: WorkerPool | None = None,
) -> Iterator[Result | MeshError]:
    """Yield the results in order, with a MeshError for a job that raises one, times out or crashes two workers.

    Starting a process takes a second or two, so small batches set `max_process_count` low. With 0, jobs run inline.
    """

    def wait_for_result(wait: Callable[[], Result], retry: Callable[[], Result] | None = None) -> Result | MeshError:
        try:
            return wait()
        except MeshError as error:
            return error
        except TimeoutError:
            return MeshError(f"it timed out after {timeout:g} s; SHAPEWRIGHT_MESH_SECONDS sets the timeout")
        except (ChildProcessError, MemoryError):
            if retry:
                return wait_for_result(retry)
            return MeshError("it crashed its worker twice, perhaps for lack of memory")

    process_count = min(get_worker_count(), max_process_count)
    if not cluster and not process_count:
        yield from (wait_for_result(partial(function, job)) for job in jobs)
        return
    with nullcontext(cluster) if cluster else start_local_pool(process_count) as pool:
        pending: deque[tuple[Any, Callable[[], Result]]] = deque()

        def pop_oldest_result() -> Result | MeshError:
            job, wait = pending.popleft()
            return wait_for_result(wait, lambda: pool.submit_job(function, job, timeout)())

        for job in jobs:
            pending.append((job, pool.submit_job(function, job, timeout)))
            if len(pending) >= MAX_PENDING_JOBS_PER_WORKER * pool.worker_count:
                yield pop_oldest_result()
        while pending:
            yield pop_oldest_result()


def count_processes(mesh_count: int, meshes_per_process: int) -> int:
    """Return how many processes to start. A single mesh needs none, since its failure can affect no other."""
    return 0 if mesh_count < 2 else -(-mesh_count // meshes_per_process)
