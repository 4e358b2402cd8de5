"""Distance matrices that are exact only at their row and column minima, which is all that the set metrics read."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from shapewright.config.choices import Distance
from shapewright.metrics.chamfer_bounds import compute_lower_bounds
from shapewright.metrics.distances import create_cpu_backend, distance_matrix, load_or_compute_matrix, select_gpu
from shapewright.runtime.cache import compute_digest
from shapewright.runtime.progress import Progress, ignore_progress

Submatrix = tuple[np.ndarray, np.ndarray]  # row indices and column indices

MIN_PAIRS_PER_CLOUD = 24  # below this, the full matrix is cheaper than the lower bounds


def compute_pruned_matrix(
    first: np.ndarray,
    second: np.ndarray | None,
    distance: Distance,
    submatrices: Sequence[Submatrix],
    *,
    device: str | None = None,
    cache: Path | None = None,
    progress: Progress = ignore_progress,
    label: str = "distances",
) -> np.ndarray:
    """Like `distance_matrix` for finite float32 clouds, but other entries than the minima may be infinite.

    Every minimum of a row or column of one of `submatrices` is exact, including ties. If `second` is None, the minima
    exclude the diagonal, and each submatrix must have equal row and column indices. Only Chamfer distances on a CPU are
    pruned.
    """
    columns = first if second is None else second
    is_small = len(first) * len(columns) <= MIN_PAIRS_PER_CLOUD * (len(first) + len(columns))
    if distance is not Distance.CD or is_small or select_gpu(device) is not None:
        return distance_matrix(first, second, distance, device=device, cache=cache, progress=progress, label=label)
    digest = compute_digest(repr((second is None, [[indices.tolist() for indices in pair] for pair in submatrices])))
    compute_matrix = partial(_search_submatrices, first, second, submatrices, partial(progress, label))
    return load_or_compute_matrix(compute_matrix, cache, f"{distance}-minima-{digest}", first, columns)


def _search_submatrices(
    first: np.ndarray,
    second: np.ndarray | None,
    submatrices: Sequence[Submatrix],
    report_progress: Callable[[int, int], None],
) -> np.ndarray:
    step_count = 1 + len(submatrices)
    report_progress(0, step_count)
    search = _MinimumSearch(first, second)
    for step, (rows, columns) in enumerate(submatrices, start=1):
        report_progress(step, step_count)
        search.compute_minima(rows, columns)
    report_progress(step_count, step_count)
    return search.matrix


class _MinimumSearch:
    """Fills `matrix` with Chamfer distances in the order of their lower bounds. Other entries are infinite."""

    def __init__(self, first: np.ndarray, second: np.ndarray | None) -> None:
        self._is_symmetric = second is None
        self._backend = create_cpu_backend(Distance.CD, first.shape[1], (first if second is None else second).shape[1])
        self._first = self._backend.prepare_clouds(first)
        self._second = self._first if second is None else self._backend.prepare_clouds(second)
        self._bounds = compute_lower_bounds(self._first, self._second, self._backend.thread_count)
        self.matrix = np.full(self._bounds.shape, np.inf, np.float32)
        self._computed_mask = np.zeros(self._bounds.shape, bool)
        if self._is_symmetric:
            np.fill_diagonal(self._computed_mask, True)

    def compute_minima(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Compute every entry that can be the minimum of its row or column in the submatrix."""
        row_indices, column_indices = np.broadcast_arrays(rows[:, None], columns)
        self._search_last_axis(row_indices, column_indices)
        if not self._is_symmetric:
            self._search_last_axis(row_indices.T, column_indices.T)

    def _search_last_axis(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Compute the minima of `matrix[rows, columns]` along its last axis."""
        order = self._bounds[rows, columns].argsort(axis=1)
        minima = self.matrix[rows, columns].min(axis=1, initial=np.inf)
        active, start = np.arange(len(order)), 0
        while len(active) and start < order.shape[1]:
            stop = start + 1 + start // 4  # growing batches keep the number of rounds logarithmic
            batch = active[:, None], order[active, start:stop]
            pairs = rows[batch], columns[batch]
            candidate_mask = self._bounds[pairs] <= minima[active, None]
            pending_mask = candidate_mask & ~self._computed_mask[pairs]
            self._compute_pairs(pairs[0][pending_mask], pairs[1][pending_mask])
            minima[active] = np.minimum(minima[active], self.matrix[pairs].min(axis=1))
            active, start = active[candidate_mask[:, -1]], stop

    def _compute_pairs(self, rows: np.ndarray, columns: np.ndarray) -> None:
        for batch, distances in self._backend.compute_batches(self._first, self._second, rows, columns):
            self.matrix[rows[batch], columns[batch]] = distances
        self._computed_mask[rows, columns] = True
        if self._is_symmetric:
            self.matrix[columns, rows] = self.matrix[rows, columns]
            self._computed_mask[columns, rows] = True
