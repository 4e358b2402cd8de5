import pytest

from shapewright.pipeline.trained_models import TrainedModel
from shapewright.training.memory import enable_activation_checkpointing, measure_activation_bytes
from tests.training.cases import compute_gradient_error, create_trainer, parametrize_models

pytestmark = pytest.mark.usefixtures("float32_precision")


@parametrize_models
def test_micro_batching_and_activation_checkpointing_preserve_the_gradient(calibration, monkeypatch, model):
    unconstrained_trainer = create_trainer(calibration, model)
    monkeypatch.setenv("SHAPEWRIGHT_MEMORY_GB", "0.00001")
    constrained_trainer = create_trainer(calibration, model)
    assert constrained_trainer.micro_batch_size == 1 < unconstrained_trainer.micro_batch_size
    constrained_trainer.micro_batch_size = max(len(constrained_trainer.objective.sample_batch()[0]) // 3, 1)
    assert compute_gradient_error(unconstrained_trainer, constrained_trainer) < 1e-3


def test_enable_activation_checkpointing_halves_the_saved_activations(calibration):
    trainer = create_trainer(calibration, TrainedModel("text"))
    arguments = trainer.objective, trainer.network, trainer.objective.sample_batch(), 8
    original_bytes = measure_activation_bytes(*arguments)
    enable_activation_checkpointing(trainer.network)
    assert measure_activation_bytes(*arguments) < original_bytes / 2
