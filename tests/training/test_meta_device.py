"""Training steps and samplers on the meta device, where anything that would stall a GPU is an error."""

from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shapewright.diffusion.conditioning import bind_guided_condition
from shapewright.diffusion.samplers import SAMPLERS, create_clean_estimator, select_noise_levels
from shapewright.generation.inpainting import InpaintingConstraint, sample_repaint
from shapewright.networks.acceleration import AcceleratedDenoiser
from shapewright.training.trainer import Trainer
from tests.training.cases import CPU, SMOKE_PARAMS, parametrize_models

META = torch.device("meta")


class FakeHostCopies(TorchDispatchMode):
    """Lets the setup of an objective read a meta tensor: the values that were copied into it, or else random ones."""

    def __init__(self):
        super().__init__()
        self.host_tensors = {}  # by meta tensor

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        is_copy, keywords = operation is torch.ops.aten._to_copy.default, keywords or {}
        if is_copy and arguments[0].is_meta and keywords.get("device") == CPU:
            values = self.host_tensors.get(arguments[0], 30 * torch.randn(arguments[0].shape))
            return values.to(keywords.get("dtype", arguments[0].dtype))
        output = operation(*arguments, **keywords)
        if is_copy and arguments[0].is_cpu and output.is_meta:
            self.host_tensors[output] = arguments[0]
        return output


class ForbidCpuTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        has_meta_kernel = operation is not torch.ops.aten._fused_adamw_.tensor_lr
        outputs = operation(*arguments, **keywords or {}) if has_meta_kernel else None
        if any(isinstance(leaf, Tensor) and not leaf.is_meta for leaf in tree_leaves((arguments, keywords, outputs))):
            raise RuntimeError(f"{operation} uses a CPU tensor")
        return outputs


class ForbidLiterals(TorchFunctionMode):
    """Fails on Python values that a GPU would receive by a blocking copy, which the meta device skips."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = function.__name__
        is_literal = name in ("tensor", "new_tensor") or (name == "as_tensor" and not torch.is_tensor(arguments[0]))
        if name in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
            is_literal = any(isinstance(item, list) for item in index) or not all(map(torch.is_tensor, arguments[2:]))
        if is_literal:
            raise RuntimeError(f"{name} copies a Python value to the device")
        return function(*arguments, **keywords or {})


@contextmanager
def forbid_synchronization():
    """The meta device itself fails on reading a value and on a data-dependent shape."""
    with ForbidCpuTensors(), ForbidLiterals():
        yield


@pytest.fixture(autouse=True)
def meta_device(monkeypatch):
    monkeypatch.setattr("shapewright.pipeline.calibration.select_device", lambda: META)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it rejects the meta device


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x.sum().item(), id="item"),
        pytest.param(lambda x: x.tolist(), id="tolist"),
        pytest.param(lambda x: x[x > 0], id="mask-index"),
        pytest.param(lambda x: x[[0, 1]], id="list-index"),
        pytest.param(lambda x: x.__setitem__(0, 1), id="scalar-assignment"),
        pytest.param(lambda x: x + torch.rand(2).to(META), id="host-random"),
        pytest.param(lambda x: x * int(torch.randint(2, ())), id="host-random-scalar"),
        pytest.param(lambda x: x + torch.tensor([1, 2], device=META), id="literal"),
    ],
)
def test_forbid_synchronization_detects_each_cause(function):
    tensor = torch.zeros(2, device=META)
    with pytest.raises(RuntimeError), forbid_synchronization():
        function(tensor)


@parametrize_models
def test_train_step_never_waits_for_the_device(calibration, model):
    settings = model.get_settings(SMOKE_PARAMS)
    with FakeHostCopies():
        trainer = Trainer(calibration.create_objective(*model, settings), settings.training)
    with forbid_synchronization():
        trainer.train_step()
    assert len(trainer.unread_totals) == 1


class ScalingNetwork(torch.nn.Linear):
    """A minimal conditional denoiser. The training steps cover the real ones."""

    def bind_condition(self, condition):
        return lambda noisy, noise_input: noisy * self(condition + noise_input[:, None]).view(-1, 1, 1, 1, 1)


@pytest.mark.parametrize("method", [*SAMPLERS, "repaint"])
def test_sampler_never_waits_for_the_device(method):
    diffusion, sampler = SMOKE_PARAMS.text.diffusion, SMOKE_PARAMS.sampler.model_copy(update={"steps": 3})
    network, condition = AcceleratedDenoiser(ScalingNetwork(1, 1, device=META)), torch.zeros(2, 1, device=META)
    sample_noise = partial(torch.randn, 2, 1, 8, 8, 8, device=META)
    constraint = InpaintingConstraint(sample_noise(), sample_noise() > 0, torch.tanh, resample_count=1)
    sample = SAMPLERS.get(method, partial(sample_repaint, constraint=constraint))
    select_noise_levels(diffusion, sampler, META)  # copies the schedule to the device, once per process
    with forbid_synchronization():
        estimate_clean = create_clean_estimator(bind_guided_condition(network, condition, condition[:1], 2), diffusion)
        samples = sample(estimate_clean, select_noise_levels(diffusion, sampler, META), sample_noise, sample_noise())
    assert samples.shape == (2, 1, 8, 8, 8)
