"""Two gloo processes on loopback, compared with one process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from shapewright.training.distributed import ProcessGroup
from tests.training.cases import parametrize_models
from tests.training.distributed_worker import SHARDINGS, record_model_gradient, record_sharded_gradients, run_training

TIMEOUT_SECONDS = 300


@pytest.fixture(scope="module", autouse=True)
def cpu_float32():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SHAPEWRIGHT_DEVICE", "cpu")
        monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")
        yield


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("distributed")


@pytest.fixture(scope="module")
def rank_results(calibration, work_directory):
    """The results of `distributed_worker.main`, by rank."""
    store_path = calibration.store.group.store.root
    run_training(work_directory / "from-one-process", sigterm_step=5)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "tests.training.distributed_worker", work_directory, store_path]
    root = Path(__file__).parents[2]
    processes = [
        subprocess.Popen(command, cwd=root, env=environment | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"
    ]
    try:
        assert [process.wait(TIMEOUT_SECONDS) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(work_directory / f"rank-{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize(("row_count", "world_size"), [(8, 2), (5, 2), (1, 2), (7, 4), (3, 8)])
def test_get_shard_partitions_the_batch_evenly(row_count, world_size):
    shards = [ProcessGroup(rank, world_size).get_shard(row_count) for rank in range(world_size)]
    assert [row for shard in shards for row in shard] == list(range(row_count))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("sharding", SHARDINGS)
def test_train_step_gives_the_gradient_and_loss_of_one_process(rank_results, sharding):
    batch_size, _ = SHARDINGS[sharding]
    expected = record_sharded_gradients(batch_size, batch_size)
    assert expected[0].norm(dim=1).max() < 1
    torch.testing.assert_close(rank_results[0][sharding], expected, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(rank_results[1][sharding], rank_results[0][sharding], rtol=0, atol=0)


@pytest.mark.slow
@parametrize_models
def test_train_step_gives_the_gradient_of_one_process_for_every_model(rank_results, calibration, model):
    expected_gradient, expected_loss = record_model_gradient(calibration, model)
    for results in rank_results:
        gradient, loss = results["-".join(model)]
        assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm()
        torch.testing.assert_close(loss, expected_loss)


@pytest.mark.slow
def test_train_step_exchanges_the_gradient_once_for_all_micro_batches(rank_results):
    assert [results["exchange-count"] for results in rank_results] == [1, 1]


@pytest.mark.slow
def test_train_step_gives_each_process_its_own_dropout_mask(rank_results):
    assert not torch.equal(*(results["dropout-mask"] for results in rank_results))


@pytest.mark.slow
def test_train_network_stops_all_processes_if_one_receives_sigterm(rank_results):
    assert [results["stopped"] for results in rank_results] == [(list(range(6)), None, None)] * 2
    assert [results["stopped-asynchronously"] for results in rank_results] == [(list(range(10)), None, None)] * 2


@pytest.mark.slow
def test_train_network_resumes_exactly_with_the_same_process_count(rank_results):
    _, expected_weights, expected_curve = rank_results[0]["uninterrupted"]
    for results in rank_results:
        reported_steps, weights, curve = results["stopped-and-resumed"][1]
        assert (reported_steps[0], curve) == (6, expected_curve)
        assert torch.equal(weights, expected_weights)


@pytest.mark.slow
def test_train_network_resumes_with_another_process_count(rank_results, work_directory, tmp_path):
    _, expected_weights, _ = run_training(tmp_path / "reference")
    from_two_processes = run_training(work_directory / "stopped")
    for reported_steps, weights, _ in (from_two_processes, *(results["from-one-process"] for results in rank_results)):
        assert reported_steps[0] == 6
        torch.testing.assert_close(weights, expected_weights, rtol=0, atol=1e-4)


@pytest.mark.slow
def test_restore_checkpoint_rejects_processes_with_different_resume_keys(rank_results):
    for results in rank_results:
        assert "differ in their params, data or code" in results["mismatch-error"]
