from functools import partial
from operator import call
from os import _exit, getpid
from time import sleep

from shapewright.errors import MeshError
from shapewright.runtime.workers import map_jobs


def test_map_jobs_isolates_jobs_that_hang_or_crash(monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_WORKERS", "2")
    jobs = [partial(abs, -number) for number in range(60)]
    jobs[3], jobs[40], jobs[50] = partial(_exit, 1), partial(sleep, 1000), getpid
    results = list(map_jobs(call, jobs, 2, timeout=4))
    errors = {index: str(result) for index, result in enumerate(results) if isinstance(result, MeshError)}
    assert errors.keys() == {3, 40}
    assert ("crashed" in errors[3], "timed out after 4 s" in errors[40]) == (True, True)
    assert [result for index, result in enumerate(results) if index not in (3, 40, 50)] == [
        number for number in range(60) if number not in (3, 40, 50)
    ]
    assert results[50] != getpid()
