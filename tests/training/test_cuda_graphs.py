"""The logic around CUDA graphs, on a CPU with a substitute for the capture."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from shapewright.networks import acceleration
from shapewright.networks.acceleration import MAX_GRAPH_COUNT, CudaGraphFunction
from shapewright.training.trainer import CAPTURE_THRESHOLD_STEPS, train_network
from tests.training.cases import CPU, REGRESSION_SETTINGS, RegressionObjective

SETTINGS = REGRESSION_SETTINGS.model_copy(update={"steps": CAPTURE_THRESHOLD_STEPS, "validations": 2})


class FakeCapture:
    """Like a CUDA graph, a replay takes no arguments and overwrites the outputs of the capture."""

    def __init__(self, fault=None):
        self.fault, self.capture_count, self.replay_count = fault, 0, 0

    def __call__(self, function):
        self.capture_count += 1
        outputs = function()
        if self.fault == "exception":
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay():
            self.replay_count += 1
            if self.fault == "stale-output":
                for output in tree_leaves(outputs):
                    output.zero_()
            elif self.fault != "stale-state":
                for output, new_output in zip(tree_leaves(outputs), tree_leaves(function()), strict=True):
                    output.copy_(new_output)

        return replay, outputs


@pytest.fixture
def install_capture(monkeypatch):
    monkeypatch.setenv("SHAPEWRIGHT_DEVICE", "cpu")
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "float32")

    def install_fake_capture(fault=None):
        capture = FakeCapture(fault)
        monkeypatch.setattr(acceleration, "should_use_cuda_graphs", lambda device: True)
        monkeypatch.setattr(acceleration, "capture_graph", capture)
        return capture

    return install_fake_capture


@pytest.mark.parametrize(
    ("fault", "replay_count", "message", "message_count"),
    [
        (None, 3 * (1 + SETTINGS.steps), "runs eagerly", 0),
        ("exception", 0, "not permitted when stream is capturing", 3),
        ("stale-output", 3, "from the eager one", 3),
    ],
)
def test_train_network_gives_the_eager_checkpoint_with_or_without_a_fault_in_the_graphs(
    install_capture, tmp_path, caplog, fault, replay_count, message, message_count
):
    train_network(RegressionObjective(), SETTINGS, tmp_path / "eager", "")
    capture = install_capture(fault)
    train_network(RegressionObjective(), SETTINGS, tmp_path / "captured", "")
    assert (tmp_path / "captured").read_bytes() == (tmp_path / "eager").read_bytes()
    assert (capture.capture_count, capture.replay_count) == (3, replay_count)
    assert caplog.text.count(message) == message_count


def test_train_network_does_not_capture_a_short_run(install_capture, tmp_path):
    capture, settings = install_capture(), SETTINGS.model_copy(update={"steps": CAPTURE_THRESHOLD_STEPS - 1})
    train_network(RegressionObjective(), settings, tmp_path / "checkpoint", "")
    assert capture.capture_count == 0


def test_cuda_graph_function_falls_back_if_a_replay_omits_a_small_change_of_the_state(install_capture, caplog):
    install_capture("stale-state")
    weights = torch.full([2], 1000.0)

    def increment_weights():
        weights.add_(1)
        return torch.ones(1)

    CudaGraphFunction(increment_weights, CPU, [weights])()
    assert weights.tolist() == [1001, 1001]
    assert "increment_weights, which now runs eagerly" in caplog.text


def test_cuda_graph_function_returns_copies_and_evicts_the_least_recently_used_graph(install_capture):
    capture, function = install_capture(), CudaGraphFunction(torch.neg, CPU)
    sizes = [*range(1, MAX_GRAPH_COUNT + 1), 1, MAX_GRAPH_COUNT + 1, 1, 2]
    inputs = [torch.randn(size) for size in sizes]
    torch.testing.assert_close([function(tensor) for tensor in inputs], [-tensor for tensor in inputs])
    assert capture.capture_count == MAX_GRAPH_COUNT + 2
