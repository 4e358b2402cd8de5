"""Every trained model, stopped and killed in mid-run, ends bit for bit like an uninterrupted run."""

import signal
from dataclasses import dataclass, field

import pytest
import torch

from shapewright.evaluation.ablation import create_ablation_variants
from shapewright.pipeline.trained_models import TrainedModel, list_trained_models
from shapewright.training.trainer import train_network
from tests.training.cases import SMOKE_PARAMS

STEP_COUNT = 6  # with 2 validations, which write checkpoints at steps 3 and 6
CASES = {
    **{"-".join(model): (model, model.get_settings(SMOKE_PARAMS)) for model in list_trained_models(SMOKE_PARAMS)},
    **{
        f"ablation-{name}": (TrainedModel("text"), settings)
        for name, settings in create_ablation_variants(SMOKE_PARAMS.text, STEP_COUNT).items()
        if settings.network != SMOKE_PARAMS.text.network
    },
}


class SimulatedKill(BaseException):
    """Leaves the training loop without saving, as SIGKILL does."""


@dataclass
class InterruptingMonitor:
    """Records the reported steps, and sends SIGTERM or simulates a kill after the given ones."""

    sigterm_step: int | None = None
    kill_step: int | None = None
    reported_steps: list[int] = field(default_factory=list)

    def __call__(self, label, step, *_):
        self.reported_steps.append(step)
        if step == self.sigterm_step:
            signal.raise_signal(signal.SIGTERM)
        if step == self.kill_step:
            raise SimulatedKill

    def offer_preview(self, label, generate_previews):
        """Previews depend on wall time in a real run, so they must not change the result either."""
        if self.sigterm_step is not None:
            generate_previews()


@pytest.mark.parametrize("case_name", CASES)
def test_train_network_resumes_every_model_bit_for_bit(calibration, tmp_path, monkeypatch, case_name):
    monkeypatch.setenv("SHAPEWRIGHT_DEVICE", "cpu")
    monkeypatch.setattr("shapewright.training.objectives.text.MAX_VALIDATION_PAIR_COUNT", 4)  # for speed
    model, settings = CASES[case_name]
    training = settings.training.model_copy(update={"steps": STEP_COUNT, "validations": 2, "warmup": 1})

    def run_training(checkpoint_name, monitor):
        torch.seed()  # a new process has a new generator state, and a new objective
        objective = calibration.create_objective(*model, settings)
        return train_network(objective, training, tmp_path / checkpoint_name, "", monitor)

    expected_network, expected_curve = run_training("reference", InterruptingMonitor())
    monitors = InterruptingMonitor(sigterm_step=1), InterruptingMonitor(kill_step=5), InterruptingMonitor()
    with pytest.raises(KeyboardInterrupt):
        run_training("interrupted", monitors[0])
    with pytest.raises(SimulatedKill):
        run_training("interrupted", monitors[1])
    network, curve = run_training("interrupted", monitors[2])

    assert [monitor.reported_steps for monitor in monitors] == [[0, 1], [2, 3, 4, 5], [3, 4, 5, 6]]
    assert curve == expected_curve
    assert curve[0]["val_loss"] != curve[1]["val_loss"]
    torch.testing.assert_close(network.state_dict(), expected_network.state_dict(), rtol=0, atol=0)
    # The final checkpoint also has the last weights, the EMA weights and the optimizer state.
    assert (tmp_path / "interrupted").read_bytes() == (tmp_path / "reference").read_bytes()
