"""Several processes and machines, all on loopback."""

import os
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import load_file

from shapewright.errors import ShapewrightError
from shapewright.metrics import distance_matrix
from shapewright.pipeline.orchestration.dask_cluster import connect_dask_cluster
from shapewright.runtime.cache import compute_digest
from tests.projects import find_free_port, wait_until

pytestmark = pytest.mark.slow

STAGE, WEIGHTS = "train_voxel@all", "data/cascade/voxel-all/network.safetensors"


def read_weights(project):
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(project.root / WEIGHTS).items())])


@pytest.fixture(scope="module")
def untrained(smoke, tmp_path_factory):
    project = smoke.copy(tmp_path_factory.mktemp("distributed") / "project")
    project.variables |= {"SHAPEWRIGHT_PRECISION": "float32", "SHAPEWRIGHT_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    with project.edit_params() as params:
        params["voxel"]["training"].update(steps=20, batch=5, learning_rate=0.002)
    return project


@pytest.fixture(scope="module")
def single_process_weights(untrained, tmp_path_factory):
    project = untrained.copy(tmp_path_factory.mktemp("single") / "project")
    project.repro_in_process(STAGE)
    return read_weights(project)


def format_options(machine_count, rank, port):
    address = f"--main_process_ip 127.0.0.1 --main_process_port {port}"
    return f"--multi_gpu --num_processes 2 --num_machines {machine_count} --machine_rank {rank} {address}"


@pytest.mark.parametrize("machine_count", [1, 2])
def test_two_processes_train_to_the_weights_of_one(untrained, single_process_weights, tmp_path, machine_count):
    projects, port = [untrained.copy(tmp_path / str(rank)) for rank in range(machine_count)], find_free_port()
    for rank, project in enumerate(projects):
        project.variables["SHAPEWRIGHT_ACCELERATE"] = format_options(machine_count, rank, port)
    for process in [project.start("dvc", "repro", "--single-item", STAGE) for project in projects]:
        output, _ = process.communicate(timeout=600)
        assert process.returncode == 0, output
    for project in projects:
        difference = (read_weights(project) - single_process_weights).abs().max()
        assert 0 < difference < 1e-3  # a single step moves a weight by 2e-3
        assert torch.equal(read_weights(project), read_weights(projects[0]))


@pytest.fixture(scope="module")
def dask():
    distributed = pytest.importorskip("distributed")
    # Dask sets OMP_NUM_THREADS=1 in this process, and later trainings would inherit it and round in another way.
    with (
        patch.dict(os.environ),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster


def test_cluster_that_loses_a_worker_writes_the_same_store(dask, smoke, project):
    (project.root / ".cache/grids").rename(project.root / ".cache/unused")
    project.variables["SHAPEWRIGHT_DASK"] = dask.scheduler_address
    process = project.start("dvc", "repro", "--force", "--single-item", "voxelize")
    wait_until(lambda: list(project.root.glob(".cache/grids/*/*/*")), process)
    killed_pid = dask.workers[0].pid
    psutil.Process(killed_pid).kill()
    assert not (project.root / "data/grids-skipped.json").exists()
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output
    assert compute_digest(project.root / "data/grids.zarr") == compute_digest(smoke.root / "data/grids.zarr")
    assert dask.scheduler.n_tasks >= 60
    assert dask.workers[0].pid != killed_pid


@pytest.mark.parametrize("distance", ["cd", "emd"])
def test_cluster_computes_the_same_distances(dask, monkeypatch, distance):
    clouds, before = np.random.default_rng(0).random((150, 32, 3)), dask.scheduler.n_tasks
    monkeypatch.setenv("SHAPEWRIGHT_DASK", dask.scheduler_address)
    with connect_dask_cluster():
        remote = distance_matrix(clouds, None, distance, device="cpu")
    assert dask.scheduler.n_tasks >= before + 6
    assert np.array_equal(remote, distance_matrix(clouds, None, distance, device="cpu"))


def test_connect_dask_cluster_rejects_an_address_without_a_cluster(monkeypatch):
    pytest.importorskip("prefect_dask")
    monkeypatch.setattr("shapewright.pipeline.orchestration.dask_cluster.CONNECT_TIMEOUT_SECONDS", 1)
    monkeypatch.setenv("SHAPEWRIGHT_DASK", f"tcp://127.0.0.1:{find_free_port()}")
    with pytest.raises(ShapewrightError, match="no cluster with workers responds"), connect_dask_cluster():
        pass
