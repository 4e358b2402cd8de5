from functools import partial

import pytest
import torch
from torch._inductor import config as inductor_config

from shapewright.networks import acceleration
from shapewright.networks.acceleration import AcceleratedDenoiser, compile_function
from shapewright.runtime.devices import create_autocast
from tests.networks.factories import CPU, create_token_batch, create_uinu, create_voxel_denoiser

TIMESTEPS = torch.tensor([10, 900])


def test_accelerated_denoiser_casts_a_copy_that_approximates_the_network(monkeypatch):
    network = create_voxel_denoiser({"": 1})
    noisy, labels = torch.randn(2, 1, 32, 32, 32), torch.zeros(2, dtype=torch.long)
    monkeypatch.setenv("SHAPEWRIGHT_PRECISION", "bfloat16")
    with monkeypatch.context() as patch:  # only the constructor takes the CUDA path
        patch.setattr(acceleration, "should_use_cuda_graphs", lambda device: True)
        accelerated = AcceleratedDenoiser(network)
    accelerated.graph_function.is_enabled = False
    with create_autocast(CPU):
        prediction = accelerated.bind_condition(labels)(noisy, TIMESTEPS)
    expected = network(noisy, TIMESTEPS, labels)
    assert 0 < (prediction - expected).norm() < 0.05 * expected.norm()
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}


def test_accelerated_denoiser_keeps_bound_conditions_separate():
    network, noisy = create_uinu(), torch.randn(2, 8, 8, 8, 8)
    accelerated, conditions = AcceleratedDenoiser(network), [create_token_batch(3, 5), create_token_batch(4, 2)]
    denoisers = [accelerated.bind_condition(condition) for condition in conditions]
    for denoiser, condition in zip(denoisers, conditions, strict=True):
        assert torch.equal(denoiser(noisy, TIMESTEPS), network(noisy, TIMESTEPS, condition))


def test_compile_function_falls_back_only_for_the_function_that_fails(monkeypatch, caplog):
    compiled_graphs = []

    def compile_unless_sine(graph, example_inputs):
        compiled_graphs.append(graph)
        if "sin" in graph.code:
            raise RuntimeError("no C compiler")
        return lambda *inputs: [output + 0.0625 for output in graph(*inputs)]  # marks the compiled path

    def compute_sine(x):
        return x.sin()

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compile_unless_sine))
    failing, working = compile_function(compute_sine), compile_function(lambda x: x.cos())
    assert [function(torch.zeros(1)).item() for function in (failing, working, failing, working)] == [
        0,
        1.0625,
        0,
        1.0625,
    ]
    assert len(compiled_graphs) == 2
    [message] = [record.getMessage() for record in caplog.records if record.name == acceleration.__name__]
    assert "compute_sine" in message
    assert "no C compiler" in message
    assert not torch._dynamo.config.suppress_errors


def test_compile_function_falls_back_if_its_first_result_differs(monkeypatch, caplog):
    monkeypatch.setattr(torch, "compile", lambda function: lambda x: -function(x))
    function = compile_function(torch.cos)
    assert [function(torch.zeros(1)).item() for _ in range(2)] == [1, 1]
    assert caplog.text.count("differs by 2 from the eager one") == 1


def test_compile_function_propagates_an_error_of_the_function():
    with pytest.raises(RuntimeError, match="must match the size"):
        compile_function(lambda first, second: first + second)(torch.zeros(2), torch.zeros(3))


@pytest.mark.slow
def test_compile_function_runs_eagerly_without_a_compiler(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with inductor_config.patch({"cpp.cxx": (str(tmp_path / "missing-compiler"),)}):
        assert compile_function(lambda x: 2 * x + 1)(torch.ones(2)).tolist() == [3, 3]
    assert "now runs eagerly" in caplog.text
    assert "missing-compiler" in caplog.text
