"""Voxelization and distance matrices on the Dask cluster in SHAPEWRIGHT_DASK. Its workers need no shared files."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from shapewright.errors import ShapewrightError
from shapewright.runtime.workers import Job, Result, active_cluster

CONNECT_TIMEOUT_SECONDS = 30


class DaskPool:
    def __init__(self, client: Any) -> None:
        self.client, self.worker_count = client, max(sum(client.nthreads().values()), 1)

    def submit_job(self, function: Callable[[Job], Result], job: Job, timeout: float | None) -> Callable[[], Result]:
        from distributed import KilledWorker

        future = self.client.submit(function, job, pure=False)

        def get_result() -> Result:
            try:
                return future.result(timeout)
            except KilledWorker as error:
                raise ChildProcessError from error
            except TimeoutError:
                if not self.client.nthreads():  # then the job is not the cause
                    raise ShapewrightError("The Dask cluster has no workers left. Start some, and run again.") from None
                raise

        return get_result


@contextmanager
def connect_dask_cluster() -> Iterator[None]:
    """Enter this before the flow. Jobs are then not Prefect tasks, so workers need no access to the Prefect server."""
    if not (address := os.environ.get("SHAPEWRIGHT_DASK")):
        yield
        return
    with ExitStack() as stack:
        try:
            from prefect_dask import get_dask_client

            options: dict[str, Any] = {"address": address}
            client = stack.enter_context(get_dask_client(CONNECT_TIMEOUT_SECONDS, **options))
            client.wait_for_workers(1, CONNECT_TIMEOUT_SECONDS)
        except ImportError as error:
            raise ShapewrightError('SHAPEWRIGHT_DASK needs the extra "shapewright[dask]". Install it.') from error
        except (OSError, ValueError) as error:
            raise ShapewrightError(
                f"SHAPEWRIGHT_DASK: no cluster with workers responds at {address} ({error})."
            ) from error
        stack.callback(active_cluster.reset, active_cluster.set(DaskPool(client)))
        yield
