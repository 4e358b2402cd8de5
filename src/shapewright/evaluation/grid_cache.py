"""A disk cache of arrays that are computed from stored grids. Its keys are the contents of the grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from shapewright.datasets.shapes import ShapeStore
from shapewright.runtime.cache import compute_digest, write_atomically


def compute_grid_digests(store: ShapeStore, resolution: int, shapes: pd.DataFrame) -> pd.Series:
    """Return a digest of the grid and its settings for each row of `shapes`, a subset of `store.table`."""
    settings = store.settings.model_dump_json()
    digests = [compute_digest(settings, grid.tobytes()) for grid in store.iterate_grids(resolution, shapes.index)]
    return pd.Series(digests, shapes.index, dtype=object)


@dataclass(frozen=True)
class GridCache:
    """Each grid digest has any number of named arrays. `directory` must identify the code and settings behind them."""

    directory: Path

    def get_path(self, digest: str, name: str) -> Path:
        return self.directory / f"{digest}-{name}.npy"

    def has_array(self, digest: str, name: str) -> bool:
        return self.get_path(digest, name).exists()

    def select_incomplete(self, digests: pd.Series, names: Sequence[str]) -> pd.Series:
        """Return the distinct `digests` that lack at least one of the arrays `names`."""
        digests = digests.drop_duplicates()
        return digests[np.array([not all(self.has_array(digest, name) for name in names) for digest in digests], bool)]

    def read_array(self, digest: str, name: str) -> np.ndarray:
        return np.load(self.get_path(digest, name))

    def write_array(self, digest: str, name: str, array: np.ndarray) -> None:
        with write_atomically(self.get_path(digest, name)) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, array)
