"""The interface between a model and the training loop, and batch loading from Zarr arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch
import zarr
from numpy.typing import ArrayLike
from torch import Tensor, nn

from shapewright.config.training import TrainingSettings
from shapewright.datasets.stores import MAX_MEMORY_FRACTION, read_rows
from shapewright.runtime.devices import get_device_memory

NetworkT = TypeVar("NetworkT", bound=nn.Module)
Batch = tuple[Tensor, ...]  # tensors of equal length; row i is sample i, including all of its random inputs
Previews = list[tuple[str, Tensor]]  # labels with normalized TSDFs (1, n, n, n)

PREVIEW_COUNT = 4
CPU = torch.device("cpu")


class Objective(Protocol[NetworkT]):
    """A model as the trainer sees it. All randomness comes from torch's global generator, which the trainer seeds."""

    device: torch.device
    # Validation metrics to minimize, each with a relative tolerance for its noise. New weights replace the best
    # weights if any of these metrics is within its tolerance of its minimum so far.
    metric_tolerances: ClassVar[Mapping[str, float]]

    def build_network(self) -> NetworkT:
        """Return a randomly initialized network."""

    def sample_batch(self) -> Batch:
        """Return a random training batch.

        On an asynchronous device, this and `compute_loss` may be replayed as CUDA graphs. They must then create every
        tensor on `device`, read no tensor's value, and use the same shapes at every step.
        """

    def compute_loss(self, network: NetworkT, *batch: Any, **_: Any) -> Tensor:
        """Return the mean loss of any rows of a batch. Rows are independent, so a batch can be split freely."""

    def compute_validation_metrics(self, network: NetworkT) -> dict[str, float]:
        """Return metrics on the val split, including `val_loss`."""

    def generate_previews(self, network: NetworkT) -> Previews:
        """Return current outputs of `network`, for the training monitor."""


def fits_in_memory(byte_count: float, device: torch.device) -> bool:
    """Return whether training data of `byte_count` bytes may be loaded on `device`."""
    return byte_count <= MAX_MEMORY_FRACTION * get_device_memory(device)


class RowLoader:
    """Selected rows of a Zarr array: loaded on `device` if they fit, else in host memory, else read for each batch."""

    def __init__(self, array: zarr.Array, rows: ArrayLike, device: torch.device) -> None:
        self.array, self.rows, self.device = array, np.asarray(rows), device
        byte_count = array.nbytes / array.shape[0] * len(self.rows)
        self.loaded_rows = None
        if fits_in_memory(byte_count, CPU):
            storage_device = device if fits_in_memory(byte_count, device) else CPU
            self.loaded_rows = torch.from_numpy(read_rows(array, self.rows)).to(storage_device)

    def __len__(self) -> int:
        return len(self.rows)

    def read_cells(self, indices: Tensor, cell_indices: Tensor) -> Tensor:
        """Return (batch, cells), on `device`: the values at `cell_indices` of the flattened rows at `indices`."""
        rows = self.loaded_rows
        if rows is None:
            rows, indices = self[indices], torch.arange(len(indices), device=indices.device)
        return rows.flatten()[(indices[:, None] * rows[0].numel() + cell_indices).to(rows.device)].to(self.device)

    def __getitem__(self, indices: Tensor | Sequence[int]) -> Tensor:
        """Return a copy of the rows at `indices`, on `device`."""
        indices = torch.as_tensor(indices)
        if self.loaded_rows is None:
            return torch.from_numpy(read_rows(self.array, self.rows[indices.cpu().numpy()])).to(self.device)
        return self.loaded_rows.index_select(0, indices.to(self.loaded_rows.device)).to(self.device)


def sample_grid_batch(loader: RowLoader, settings: TrainingSettings) -> tuple[Tensor, Tensor]:
    """Return random indices into `loader` and their grids, both on its device.

    If `settings.mirror`, flip x with probability 0.5.
    """
    device = loader.device
    indices = torch.randint(len(loader), (settings.batch,), device=device)
    grids = loader[indices]
    is_mirrored = torch.rand(settings.batch, 1, device=device) < 0.5 * settings.mirror
    slices = torch.arange(settings.batch * grids.shape[1], device=device).view(settings.batch, -1)
    mirrored_slices = torch.where(is_mirrored, slices.flip(1), slices).flatten()
    return indices, grids.flatten(0, 1).index_select(0, mirrored_slices).view_as(grids)
