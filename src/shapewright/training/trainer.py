"""The training loop of every model: optimization steps, EMA weights, validation, and checkpoints with exact resume."""

import copy
import json
import math
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from types import MethodType
from typing import Generic

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shapewright.config.training import TrainingSettings
from shapewright.errors import ShapewrightError, is_out_of_memory
from shapewright.networks.acceleration import CudaGraphFunction, compile_function, convert_to_channels_last
from shapewright.runtime.cache import write_atomically
from shapewright.runtime.devices import create_autocast, get_device_memory, is_asynchronous, should_compile
from shapewright.runtime.progress import NULL_MONITOR, TrainingMonitor
from shapewright.training.distributed import join_process_group
from shapewright.training.memory import WEIGHT_COPY_COUNT, count_weight_bytes, select_micro_batch_size
from shapewright.training.objective import Batch, NetworkT, Objective, Previews
from shapewright.training.optimizers import Optimizer, compute_learning_rate

CAPTURE_THRESHOLD_STEPS = 20  # capturing and checking the CUDA graphs costs a few eager steps
COMPILE_THRESHOLD_STEPS = 50_000
READ_INTERVAL_STEPS = 10  # between reads of the losses from an asynchronous device
CHECKPOINT_INTERVAL_SECONDS = 60.0
MAX_CHECKPOINT_TIME_FRACTION = 0.05  # of the training time, so that a large network is saved less often

Curve = list[dict[str, float]]  # one row per validation


class DivergedError(ShapewrightError):
    """The loss or the gradient is not finite. `best_network` is None if no validation has finished."""

    def __init__(self, step: int, best_network: nn.Module | None) -> None:
        super().__init__(
            f"Training diverged at step {step}: the loss or its gradient is not finite. "
            "Lower this model's training.learning_rate."
        )
        self.best_network = best_network


@dataclass
class History:
    """The part of a checkpoint that is not tensors."""

    step: int = 0  # seeds the generator that samples the batch, so there is no data loader state to save
    losses: list[float] = field(default_factory=list)  # since the last validation
    curve: Curve = field(default_factory=list)


class LossModule(nn.Module):
    """A network whose `forward` returns its loss. `DistributedDataParallel` tracks only calls of `forward`."""

    def __init__(self, network: nn.Module, compute_loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self.compute_loss = network, compute_loss

    def forward(self, *batch: Tensor) -> Tensor:
        return self.compute_loss(self.network, *batch)


class Trainer(Generic[NetworkT]):
    """The state of a training job, and the operations that change it."""

    def __init__(
        self,
        objective: Objective[NetworkT],
        settings: TrainingSettings,
        initialize_weights: Callable[[NetworkT], None] | None = None,
    ) -> None:
        """`initialize_weights` overwrites the random weights of the new network, for a warm start."""
        self.objective, self.settings, self.history = objective, settings, History()
        self.process_group = join_process_group()
        self.seed_generator(0)
        self.network = objective.build_network()
        if initialize_weights:
            initialize_weights(self.network)
        device = objective.device
        is_compiled = should_compile(device, settings.steps >= COMPILE_THRESHOLD_STEPS)
        if is_compiled:
            convert_to_channels_last(self.network)
        self.best_network = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.ema_network = copy.deepcopy(self.best_network).to(device)
        self.parameters: list[Tensor] = list(self.network.to(device).parameters())
        # Every gradient is a view of one vector, so that zeroing and clipping take one kernel each, and an unused
        # parameter has a zero gradient.
        sizes = [parameter.numel() for parameter in self.parameters]
        self.flat_gradient = torch.zeros(sum(sizes), device=device)
        for parameter, gradient in zip(self.parameters, self.flat_gradient.split(sizes), strict=True):
            parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
        self.optimizer = Optimizer(self.network, settings)
        batch, is_distributed = objective.sample_batch(), self.process_group.world_size > 1
        self.micro_batch_size = select_micro_batch_size(objective, self.network, batch, is_distributed)
        self.compute_loss = compile_function(objective.compute_loss) if is_compiled else objective.compute_loss
        self.learning_rate, self.ema_weight = (torch.zeros((), device=device) for _ in range(2))
        self.read_interval = READ_INTERVAL_STEPS if is_asynchronous(device) else 1
        self.unread_totals: list[Tensor] = []  # for each step: the loss, the stop requests and the gradient's norm

        # Separate graphs, so that data in host memory or a process group leaves the other phases captured.
        updated_state = [*self.parameters, *self.ema_network.parameters(), *self.optimizer.list_state_tensors()]
        proxy = weakref.proxy(self)  # a reference cycle would delay the release of the device memory
        self.batch_phase = CudaGraphFunction(objective.sample_batch, device)
        self.gradient_phase = CudaGraphFunction(
            MethodType(Trainer.accumulate_gradient, proxy), device, [self.flat_gradient]
        )
        self.update_phase = CudaGraphFunction(
            MethodType(Trainer.update_weights, proxy), device, [self.flat_gradient, *updated_state]
        )
        for phase in (self.batch_phase, self.gradient_phase, self.update_phase):
            phase.is_enabled &= settings.steps >= CAPTURE_THRESHOLD_STEPS
        # A graph retains its activations during validation. A step that fills the memory gains little from one.
        has_spare_memory = self.micro_batch_size >= 2 * len(batch[0])
        self.gradient_phase.is_enabled &= has_spare_memory and not is_distributed

    @cached_property
    def loss_module(self) -> nn.Module:
        """Created at the first step, after `restore_checkpoint` has checked that all processes train the same model."""
        module = LossModule(self.network, self.compute_loss)
        if self.process_group.world_size == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=True)

    def seed_generator(self, step: int) -> None:
        """Seed torch from `settings.seed` and `step`, so that a resumed run repeats an uninterrupted run's samples."""
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, step]).generate_state(1)[0]))

    def accumulate_gradient(self, batch: Batch) -> Tensor:
        """Set every process's gradient to that of the mean loss of `batch`. Return this shard's part of that loss."""
        module, row_count = self.loss_module, len(batch[0])
        shard = self.process_group.get_shard(row_count)
        # A process with an empty shard must still join the gradient exchange, so it takes row 0 with weight 0.
        rows = shard or range(1)
        self.flat_gradient.zero_()
        shard_loss = torch.zeros((), device=self.objective.device)
        for start in rows[:: self.micro_batch_size]:
            stop = min(start + self.micro_batch_size, rows.stop)
            weight = (stop - start) / row_count if shard else 0.0
            is_last = stop == rows.stop  # gradients are exchanged once, in the last backward pass
            with module.no_sync() if isinstance(module, DistributedDataParallel) and not is_last else nullcontext():
                with create_autocast(self.objective.device):
                    loss = module(*(tensor[start:stop] for tensor in batch)) * weight
                # `DistributedDataParallel` averages over the processes, and the weighted losses must be summed.
                (loss * self.process_group.world_size).backward()
            shard_loss += loss.detach()
        return shard_loss

    @torch.no_grad()
    def update_weights(self) -> Tensor:
        """Clip the gradient to norm 1, then update the weights and the EMA weights. Return the unclipped norm."""
        norm = self.flat_gradient.norm()
        self.flat_gradient /= norm.clamp(min=1)
        self.optimizer.step(self.learning_rate)
        ema_parameters: list[Tensor] = list(self.ema_network.parameters())
        torch._foreach_lerp_(ema_parameters, self.parameters, [self.ema_weight] * len(ema_parameters))
        return norm

    def train_step(self, stop_requested: bool = False) -> bool:
        """Take one optimization step. It waits for the device only every `read_interval` steps, or to stop.

        Return whether to stop because a process passed `stop_requested`. All processes stop at the same step.
        """
        step = self.history.step + 1
        self.seed_generator(step)
        batch = self.batch_phase()
        if rank := self.process_group.rank:  # otherwise every shard would get the same dropout masks
            torch.manual_seed(torch.initial_seed() + rank)
        shard_loss = self.gradient_phase(batch)
        totals = torch.stack([shard_loss, torch.full_like(shard_loss, stop_requested)])
        self.process_group.all_reduce(totals)
        self.learning_rate.fill_(compute_learning_rate(step, self.settings))
        ema_decay = min(self.settings.ema, step / (step + 9))  # the warm-up discards the random initial weights
        self.ema_weight.fill_(1 - ema_decay)
        self.unread_totals.append(torch.cat([totals, self.update_phase()[None]]))
        self.history.step = step
        can_stop_now = stop_requested and self.process_group.world_size == 1
        return (can_stop_now or step % self.read_interval == 0) and self.read_losses()

    def read_losses(self) -> bool:
        """Wait for the device, and append the unread losses to the history. Raise if any step diverged.

        Return whether a process requested a stop at the last of those steps.
        """
        rows, stop_count = torch.stack(self.unread_totals).tolist() if self.unread_totals else [], 0
        for step, row in enumerate(rows, self.history.step - len(rows) + 1):
            loss, stop_count, norm = row
            self.check_finite(loss + norm, step)
        self.history.losses += [loss for loss, _, _ in rows]
        self.unread_totals = []
        return stop_count > 0

    def check_finite(self, value: float, step: int) -> None:
        if not math.isfinite(value):
            raise DivergedError(step, self.best_network if self.history.curve else None)

    def run_validation(self) -> None:
        """Validate the EMA weights, append a row to the curve, and update the best weights."""
        history = self.history
        self.read_losses()
        self.seed_generator(0)
        with torch.no_grad(), create_autocast(self.objective.device):
            # All processes use the metrics of rank 0, so that they select the same weights.
            metrics = self.process_group.all_gather(self.objective.compute_validation_metrics(self.ema_network))[0]
        self.check_finite(metrics["val_loss"], history.step)
        is_best = any(
            all(metrics[name] <= (1 + tolerance) * row[name] for row in history.curve)
            for name, tolerance in self.objective.metric_tolerances.items()
        )
        if is_best:
            self.best_network.load_state_dict(self.ema_network.state_dict())
        history.curve.append(
            {"step": history.step, "loss": float(np.mean(history.losses)), **metrics, "kept": int(is_best)}
        )
        history.losses = []

    def generate_previews(self) -> Previews:
        """Return outputs of the EMA weights, from the same noise at every call."""
        self.seed_generator(0)
        with torch.no_grad(), create_autocast(self.objective.device):
            return self.objective.generate_previews(self.ema_network)

    def get_state_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of a checkpoint by key. They share memory with the training state."""
        networks = {"network": self.network, "average": self.ema_network, "best": self.best_network}
        tensors = {
            f"{prefix}.{name}": tensor
            for prefix, network in networks.items()
            for name, tensor in network.state_dict().items()
        }
        optimizer_state = self.optimizer.list_state_tensors()
        return tensors | {f"optimizer.{index}": tensor for index, tensor in enumerate(optimizer_state)}

    def save_checkpoint(self, path: Path) -> None:
        self.read_losses()
        try:
            with write_atomically(path) as temporary_path:
                tensors = {name: tensor.contiguous() for name, tensor in self.get_state_tensors().items()}
                save_file(tensors, temporary_path, {"history": json.dumps(asdict(self.history))})
                with temporary_path.open("rb+") as file:
                    os.fsync(file.fileno())
        except (OSError, SafetensorError) as error:
            megabytes = math.ceil(WEIGHT_COPY_COUNT * count_weight_bytes(self.network) / 1e6)
            raise ShapewrightError(
                f"Cannot write a checkpoint ({error}). Free about {megabytes} MB for {path.parent} and run again: "
                "training resumes from the previous checkpoint."
            ) from error

    def restore_checkpoint(self, path: Path) -> None:
        """Resume from `path` if it exists. A process group resumes from the latest checkpoint on any machine."""
        if len(set(names := self.process_group.all_gather(path.name))) > 1:
            raise ShapewrightError(
                f"The machines differ in their params, data or code (checkpoint names by rank: {', '.join(names)}). "
                "Check out the same commit on all of them, and run `dvc pull`."
            )
        if self.process_group.is_local_main and path.exists():
            try:
                with safe_open(path, "pt") as checkpoint:
                    for name, tensor in self.get_state_tensors().items():
                        tensor.copy_(checkpoint.get_tensor(name))
                    self.history = History(**json.loads(checkpoint.metadata()["history"]))
            except SafetensorError as error:
                raise ShapewrightError(
                    f"The checkpoint {path} is corrupt ({error}). Delete it to train from step 0."
                ) from error
        histories = self.process_group.all_gather(self.history)
        latest_rank = max(range(len(histories)), key=lambda rank: histories[rank].step)
        self.history = histories[latest_rank]
        self.process_group.broadcast_tensors(latest_rank, self.get_state_tensors().values())


@contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM in the yielded list, so that a step can finish and be saved. A second SIGINT raises."""
    received_signals: list[int] = []

    def record_signal(signal_number: int, frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received_signals:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def explain_out_of_memory(device: torch.device) -> Iterator[None]:
    """Convert an out-of-memory error on `device` to a `ShapewrightError` that suggests a lower memory limit."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ShapewrightError(
            f"Training ran out of memory on {device}. Set SHAPEWRIGHT_MEMORY_GB="
            f"{0.7 * get_device_memory(device) / 1e9:.1f} and run again: training resumes from the last checkpoint "
            "with smaller micro-batches. If that also fails, reduce the network's width."
        ) from error


def run_training_loop(trainer: Trainer[NetworkT], checkpoint_path: Path, label: str, monitor: TrainingMonitor) -> None:
    """Train up to `settings.steps`. After SIGINT or SIGTERM, save a checkpoint and raise `KeyboardInterrupt`."""
    settings, history = trainer.settings, trainer.history
    validation_steps = {
        math.ceil(settings.steps * (index + 1) / settings.validations) for index in range(settings.validations)
    }
    start_step, start_time, loss_message = history.step, time.monotonic(), ""
    next_checkpoint_time = start_time + CHECKPOINT_INTERVAL_SECONDS
    monitor(label, start_step, settings.steps)
    with defer_stop_signals() as received_signals:
        while history.step < settings.steps:
            should_stop = trainer.train_step(bool(received_signals))
            if history.losses:
                loss_message = f"loss {np.mean(history.losses[-50:]):.4f}, "
            if history.step in validation_steps:
                trainer.run_validation()
            is_synchronized = not trainer.unread_totals
            is_checkpoint_due = is_synchronized and time.monotonic() > next_checkpoint_time
            should_save = should_stop or history.step in validation_steps or is_checkpoint_due
            if should_save and trainer.process_group.is_local_main:
                save_time = time.monotonic()
                trainer.save_checkpoint(checkpoint_path)
                min_interval = (time.monotonic() - save_time) / MAX_CHECKPOINT_TIME_FRACTION
                next_checkpoint_time = save_time + max(CHECKPOINT_INTERVAL_SECONDS, min_interval)
            if should_stop:
                raise KeyboardInterrupt
            message = loss_message + (f"val loss {history.curve[-1]['val_loss']:.4f}, " if history.curve else "")
            throughput = (history.step - start_step) * settings.batch / (time.monotonic() - start_time)
            monitor(label, history.step, settings.steps, f"{message}{throughput:.1f} samples/s")
            if is_synchronized:
                monitor.offer_preview(f"{label}, step {history.step}", trainer.generate_previews)
    if received_signals:
        raise KeyboardInterrupt


def train_network(
    objective: Objective[NetworkT],
    settings: TrainingSettings,
    checkpoint_path: Path,
    label: str,
    monitor: TrainingMonitor = NULL_MONITOR,
    initialize_weights: Callable[[NetworkT], None] | None = None,
) -> tuple[NetworkT, Curve]:
    """Train, resuming from `checkpoint_path` if it exists. Return the best EMA weights, on the CPU, and the curve."""
    with explain_out_of_memory(objective.device):
        trainer = Trainer(objective, settings, initialize_weights)
        trainer.restore_checkpoint(checkpoint_path)
        run_training_loop(trainer, checkpoint_path, label, monitor)
    return trainer.best_network, trainer.history.curve
