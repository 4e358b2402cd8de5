"""GPU acceleration: `torch.compile`, CUDA graphs and channels-last weights.

In the compact networks, kernel launches take most of a step's time, and replaying a CUDA graph avoids them. The first
result of a compiled or captured function is compared with the eager result. If they differ, or if compilation or
capture fails, the function runs eagerly from then on, with a warning.
"""

import copy
import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from shapewright.runtime.devices import select_compute_dtype, should_compile, should_use_cuda_graphs

MAX_GRAPH_COUNT = 4  # per function; each graph retains the activations of one batch
# Parameter count times samples denoised so far. The papers' networks reach it in about a minute.
COMPILE_WORK_THRESHOLD = 1e12
# Relative L2 errors. A graph differs only by the order of atomic additions. Compiled code also rounds differently, and
# has other dropout masks.
GRAPH_TOLERANCE = 0.05
COMPILE_TOLERANCE = 0.1

TensorTree = Tensor | tuple["TensorTree", ...]  # a tensor, or nested tuples or named tuples of tensors


class ResultMismatchError(RuntimeError):
    """A compiled or captured function's result differs from the eager result."""


def check_results(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    """Raise `ResultMismatchError` if the relative L2 error of any tensor of `actual` exceeds `tolerance`."""
    for index, pair in enumerate(zip(actual, expected, strict=True)):
        tensor, expected_tensor = (tensor.detach().float() for tensor in pair)
        error, norm = float((tensor - expected_tensor).norm()), float(expected_tensor.norm())
        if not error <= tolerance * norm:
            raise ResultMismatchError(f"Result {index} differs by {error:.3g} from the eager one, of norm {norm:.3g}.")


def log_fallback(method: str, function: Callable[..., Any], error: Exception) -> None:
    logging.getLogger(__name__).warning(
        "%s failed for %s, which now runs eagerly. SHAPEWRIGHT_COMPILE=0 skips the attempt.\n%s",
        method,
        getattr(function, "__qualname__", type(function).__name__),
        str(error).strip().partition("\n\n")[0],  # without torch's debugging hints
    )


def preserve_random_state() -> AbstractContextManager[None]:
    """Return a context that restores the generators of the CPU and of the current CUDA device."""
    return torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else [])


def compile_function(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Apply `torch.compile`, with an eager fallback, as is needed without Triton or a C compiler.

    Compilation happens during a call, and again for new input shapes. After a failure, `function` is never compiled
    again; other functions are unaffected.
    """
    from torch._dynamo.exc import TorchDynamoException  # a slow import

    compiled_function, has_failed, is_checked = torch.compile(function), False, False

    def call_and_check(*arguments: Any) -> Tensor:
        nonlocal is_checked
        with preserve_random_state():
            expected = function(*arguments).detach()
        result = compiled_function(*arguments)
        check_results([result], [expected], COMPILE_TOLERANCE)
        is_checked = True
        return result

    def call_with_fallback(*arguments: Any) -> Tensor:
        nonlocal has_failed
        if not has_failed:
            try:
                return compiled_function(*arguments) if is_checked else call_and_check(*arguments)
            except (TorchDynamoException, ResultMismatchError) as error:
                has_failed = True
                log_fallback("torch.compile", function, error)
        return function(*arguments)

    return call_with_fallback


def convert_to_channels_last(network: nn.Module) -> None:
    """Store the convolution kernels of `network` in the memory format that tensor cores read."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d):
            layer.to(memory_format=torch.channels_last_3d)


@cache
def get_capture_stream(device_index: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device_index)


@contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Make a CUDA operation raise RuntimeError if it would wait for the device."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


def capture_graph(function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
    """Return a function that replays `function`, and the outputs that it overwrites. This also runs `function` once."""
    graph, stream = torch.cuda.CUDAGraph(), get_capture_stream(torch.cuda.current_device())
    capture = partial(torch.cuda.graph, stream=stream, capture_error_mode="thread_local")
    gc.collect()  # destroying another graph would invalidate the capture
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(stream):
            # CUDA libraries initialize at their first use on a stream, which cannot be captured.
            with forbid_synchronization():
                function()
            try:
                with capture(graph):
                    outputs = function()
            except RuntimeError:
                # A failed capture leaves the random generator in capture mode, and a successful one resets it.
                with capture(torch.cuda.CUDAGraph()):
                    torch.zeros(1, device="cuda")
                raise
    finally:
        torch.cuda.synchronize()
    return graph.replay, outputs


class CudaGraphFunction:
    """Captures `function` at the first call with each combination of input shapes, and replays it.

    `function` must not read tensor values in Python or copy from the CPU. `state` has the tensors that it modifies.
    Without CUDA, or while `is_enabled` is False, `function` is only called.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device, state: Sequence[Tensor] = ()) -> None:
        self.function, self.device, self.state = function, device, [tensor.detach() for tensor in state]
        self.is_enabled = should_use_cuda_graphs(device)
        self.graphs: dict[object, Callable[..., Any]] = {}  # least recently used first

    def __call__(self, *inputs: TensorTree) -> Any:
        if not self.is_enabled:
            return self.function(*inputs)
        shapes = [(tensor.shape, tensor.dtype) for tensor in tree_leaves(inputs)]
        key = torch.is_autocast_enabled(self.device.type), *shapes
        if key not in self.graphs and len(self.graphs) == MAX_GRAPH_COUNT:
            del self.graphs[next(iter(self.graphs))]
        try:
            self.graphs[key] = self.graphs.pop(key) if key in self.graphs else self.capture_checked_graph(inputs)
        except RuntimeError as error:
            self.is_enabled, self.graphs = False, {}
            log_fallback("CUDA graph capture", self.function, error)
        return self.graphs.get(key, self.function)(*inputs)

    def capture_checked_graph(self, inputs: tuple[TensorTree, ...]) -> Callable[..., Any]:
        """Return the replaying equivalent of `function`. `state` and the random state end as they began."""
        static_inputs = tree_map(torch.clone, inputs)
        initial_state = [tensor.to("cpu", copy=True) for tensor in self.state]

        @contextmanager
        def preserve_state() -> Iterator[None]:
            try:
                with preserve_random_state():
                    yield
            finally:
                for tensor, initial_tensor in zip(self.state, initial_state, strict=True):
                    tensor.copy_(initial_tensor)

        def record_results(function: Callable[..., Any]) -> list[Tensor]:
            """Return the outputs and the changes of `state`."""
            with preserve_state():
                outputs = [output.clone() for output in tree_leaves(function(*static_inputs))]
                return outputs + [new.cpu() - old for new, old in zip(self.state, initial_state, strict=True)]

        def replay_graph(*new_inputs: TensorTree) -> Any:
            for static_input, tensor in zip(tree_leaves(static_inputs), tree_leaves(new_inputs), strict=True):
                static_input.copy_(tensor)
            replay()
            return tree_map(torch.clone, static_outputs)

        # Autocast frees its cached weights when its context exits, so a graph must not capture them.
        device_type = self.device.type
        dtype, is_autocast = torch.get_autocast_dtype(device_type), torch.is_autocast_enabled(device_type)
        with (
            torch.cuda.device(self.device if device_type == "cuda" else -1),
            torch.autocast(device_type, dtype, is_autocast, cache_enabled=False),
        ):
            expected_results = record_results(self.function)
            with preserve_state():
                replay, static_outputs = capture_graph(partial(self.function, *static_inputs))
            check_results(record_results(replay_graph), expected_results, GRAPH_TOLERANCE)
        return replay_graph


class AcceleratedDenoiser:
    """Wraps a frozen network that has `bind_condition`, for sampling under `create_autocast`.

    On CUDA it casts a copy of the weights once instead of at every step, and replays CUDA graphs. Beyond
    `COMPILE_WORK_THRESHOLD` it also compiles the network. The condition is an input of the graph, so one graph serves
    all conditions of the same shape.
    """

    def __init__(self, network: Any) -> None:
        self.device = next(network.parameters()).device
        self.parameter_count = sum(parameter.numel() for parameter in network.parameters())
        self.sample_count, self.is_compiled = 0, False
        if should_use_cuda_graphs(self.device):
            network = copy.deepcopy(network)
            convert_to_channels_last(network)
            for layer in network.modules():
                if isinstance(layer, nn.Linear | nn.Conv3d):
                    layer.to(select_compute_dtype(self.device))

        def denoise_batch(noisy: Tensor, noise_input: Tensor, condition: TensorTree) -> Tensor:
            return network.bind_condition(condition)(noisy, noise_input)

        self.graph_function = CudaGraphFunction(denoise_batch, self.device)

    def bind_condition(self, condition: TensorTree) -> Callable[[Tensor, Tensor], Tensor]:
        return partial(self.run_denoiser, condition=condition)

    def run_denoiser(self, noisy: Tensor, noise_input: Tensor, condition: TensorTree) -> Tensor:
        self.sample_count += len(noisy)
        exceeds_threshold = self.parameter_count * self.sample_count > COMPILE_WORK_THRESHOLD
        if not self.is_compiled and should_compile(self.device, exceeds_threshold):
            self.graph_function = CudaGraphFunction(compile_function(self.graph_function.function), self.device)
            self.is_compiled = True
        return self.graph_function(noisy, noise_input, condition)
