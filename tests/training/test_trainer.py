import signal
from functools import partial

import pytest
import torch

from shapewright.errors import ShapewrightError
from shapewright.runtime.devices import create_autocast, select_device
from shapewright.runtime.progress import ProgressOnlyMonitor
from shapewright.training.trainer import DivergedError, Trainer, train_network
from tests.training.cases import (
    CPU,
    REGRESSION_SETTINGS,
    RegressionObjective,
    compute_gradient_error,
    create_trainer,
    flatten_weights,
    parametrize_models,
)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_train_network_reduces_the_loss(tmp_path, optimizer):
    settings = REGRESSION_SETTINGS.model_copy(update={"optimizer": optimizer, "steps": 120})
    _, curve = train_network(RegressionObjective(), settings, tmp_path / "checkpoint", "")
    assert [row["step"] for row in curve] == [20, 40, 60, 80, 100, 120]
    assert curve[-1]["val_loss"] < 0.02 < curve[0]["loss"]


def train_regression(checkpoint_path):
    """Return the step at which training started, the final weights and the curve."""
    reported_steps = []
    monitor = ProgressOnlyMonitor(lambda label, step, *_: reported_steps.append(step))
    network, curve = train_network(RegressionObjective(), REGRESSION_SETTINGS, checkpoint_path, "", monitor)
    return reported_steps[0], flatten_weights(network).tolist(), curve


@pytest.fixture(params=["synchronous", "asynchronous"])
def read_mode(request):
    """Read the losses at every step, as on a CPU, or every `READ_INTERVAL_STEPS`."""
    if request.param == "asynchronous":
        request.getfixturevalue("asynchronous_cpu")


@pytest.mark.usefixtures("read_mode")
@pytest.mark.parametrize(("signal_number", "resume_step"), [(signal.SIGINT, 36), (signal.SIGTERM, 36), (None, 30)])
def test_train_network_resumes_exactly_after_an_interrupt(tmp_path, signal_number, resume_step):
    def interrupt_training(label, step, *_):
        if step == 35 and signal_number:
            signal.raise_signal(signal_number)
        elif step == 35:
            raise KeyboardInterrupt

    monitor = ProgressOnlyMonitor(interrupt_training)
    with pytest.raises(KeyboardInterrupt):
        train_network(RegressionObjective(), REGRESSION_SETTINGS, tmp_path / "interrupted", "", monitor)
    assert train_regression(tmp_path / "interrupted") == (resume_step, *train_regression(tmp_path / "reference")[1:])


def test_save_checkpoint_reports_a_full_disk_and_preserves_the_previous_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    trainer, limits = Trainer(RegressionObjective(), REGRESSION_SETTINGS), resource.getrlimit(resource.RLIMIT_FSIZE)
    trainer.save_checkpoint(tmp_path / "checkpoint")
    previous_bytes = (tmp_path / "checkpoint").read_bytes()
    trainer.train_step()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(ShapewrightError, match="Free about 1 MB"):
            trainer.save_checkpoint(tmp_path / "checkpoint")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous_bytes]


def test_restore_checkpoint_names_a_corrupt_file(tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"truncated")
    with pytest.raises(ShapewrightError, match=r"checkpoint is corrupt.*Delete it"):
        Trainer(RegressionObjective(), REGRESSION_SETTINGS).restore_checkpoint(tmp_path / "checkpoint")


@pytest.mark.usefixtures("asynchronous_cpu")
@pytest.mark.parametrize("operation", ["validation", "checkpoint"])
def test_an_unread_diverged_step_reaches_neither_the_best_weights_nor_a_checkpoint(tmp_path, operation):
    objective = RegressionObjective(val_losses=[0])
    trainer = Trainer(objective, REGRESSION_SETTINGS.model_copy(update={"steps": 3}))
    trainer.train_step()
    trainer.parameters[0].detach().fill_(float("nan"))
    trainer.train_step()
    trainer.train_step()
    operations = {"validation": trainer.run_validation, "checkpoint": partial(trainer.save_checkpoint, tmp_path / "a")}
    with pytest.raises(DivergedError, match="diverged at step 2"):
        operations[operation]()
    assert flatten_weights(trainer.best_network).isfinite().all()
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("read_mode")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        pytest.param(lambda loss: loss * float("nan"), "diverged at step 36.*learning_rate", id="nan-loss"),
        pytest.param(lambda loss: (loss - loss.detach()).sqrt(), "diverged at step 36", id="infinite-gradient"),
        pytest.param(
            lambda loss: torch.empty(2**50, device=loss.device), "out of memory.*SHAPEWRIGHT_MEMORY_GB=", id="memory"
        ),
    ],
)
def test_train_network_explains_a_fault_and_preserves_the_last_checkpoint(tmp_path, monkeypatch, fault, message):
    monkeypatch.setenv("SHAPEWRIGHT_COMPILE", "0")  # a CUDA graph would not replay the fault
    objective, loss_transforms = RegressionObjective(), [abs]
    compute_loss = objective.compute_loss
    objective.compute_loss = lambda *arguments: loss_transforms[-1](compute_loss(*arguments))

    def inject_fault(label, step, *_):
        if step == 35:
            loss_transforms.append(fault)

    with pytest.raises(ShapewrightError, match=message) as error_info:
        train_network(objective, REGRESSION_SETTINGS, tmp_path / "failed", "", ProgressOnlyMonitor(inject_fault))
    assert train_regression(tmp_path / "failed") == (30, *train_regression(tmp_path / "reference")[1:])
    if isinstance(error_info.value, DivergedError):
        assert torch.equal(flatten_weights(error_info.value.best_network), objective.validated_weights[-1])


def test_train_network_returns_the_weights_with_the_lowest_val_loss(tmp_path):
    objective = RegressionObjective(val_losses=[5, 4, 1, 3, 2, 2])
    best_weights = flatten_weights(train_network(objective, REGRESSION_SETTINGS, tmp_path / "checkpoint", "")[0])
    assert [index for index, weights in enumerate(objective.validated_weights) if weights.equal(best_weights)] == [2]


def test_run_validation_selects_weights_within_the_tolerance_of_either_metric(tmp_path):
    objective, metric_values = RegressionObjective(), iter([(5, 9), (4, 9.5), (6, 3), (7, 2), (8, 2.4), (7.5, 2.8)])
    objective.metric_tolerances = {"val_loss": 0, "other": 0.25}
    objective.compute_validation_metrics = lambda _: dict(zip(("val_loss", "other"), next(metric_values), strict=True))
    _, curve = train_network(objective, REGRESSION_SETTINGS, tmp_path / "checkpoint", "")
    assert [row["kept"] for row in curve] == [1, 1, 1, 1, 1, 0]


def test_train_step_updates_the_ema_weights_with_the_configured_decay():
    trainer = Trainer(RegressionObjective(), REGRESSION_SETTINGS)
    for _ in range(40):
        previous_ema = flatten_weights(trainer.ema_network)
        trainer.train_step()
    expected = 0.8 * previous_ema + 0.2 * flatten_weights(trainer.network)
    torch.testing.assert_close(flatten_weights(trainer.ema_network), expected)


def test_train_network_is_determined_by_the_seed(tmp_path):
    curves = []
    for index, seed in enumerate((1, 1, 2)):
        settings = REGRESSION_SETTINGS.model_copy(update={"seed": seed})
        curves.append(train_network(RegressionObjective(), settings, tmp_path / str(index), "")[1])
    assert curves[0] == curves[1] != curves[2]


def test_select_device_names_an_unavailable_device():
    with pytest.raises(ShapewrightError, match="cuda:99"):
        select_device("cuda:99")


@parametrize_models
def test_generate_previews_returns_labeled_finite_grids(calibration, model):
    previews = create_trainer(calibration, model).generate_previews()
    assert previews == [] if model.kind == "refiner" else len(previews) >= 2  # the refiner outputs no grid
    assert all(isinstance(label, str) and tsdf.ndim == 4 and tsdf.isfinite().all() for label, tsdf in previews)


@pytest.mark.slow
@pytest.mark.usefixtures("float32_precision")
@parametrize_models
def test_train_step_gives_the_same_gradient_when_compiled(calibration, monkeypatch, caplog, model):
    """On a CPU, the graphs are traced and differentiated without generating kernels, which would take minutes."""
    eager_trainer = create_trainer(calibration, model)
    monkeypatch.setenv("SHAPEWRIGHT_COMPILE", "1")
    if eager_trainer.objective.device.type != "cuda":
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    compiled_trainer = create_trainer(calibration, model)
    assert compute_gradient_error(eager_trainer, compiled_trainer) < 1e-2
    assert "torch.compile failed" not in caplog.text


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@parametrize_models
def test_compute_loss_under_gpu_autocast_matches_the_cpu(calibration, model):
    trainer = create_trainer(calibration, model)
    objective, batch = trainer.objective, trainer.objective.sample_batch()
    with create_autocast(objective.device):
        gpu_loss = objective.compute_loss(trainer.network, *batch).item()
    objective.device = CPU
    cpu_loss = objective.compute_loss(trainer.network.cpu(), *(tensor.cpu() for tensor in batch)).item()
    assert gpu_loss == pytest.approx(cpu_loss, rel=0.03)
