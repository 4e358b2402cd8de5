"""A store of samples, paired with the held-out shapes that they are scored against."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from shapewright.datasets.shapes import ShapeStore
from shapewright.datasets.tsdfs import read_tsdfs
from shapewright.errors import ShapewrightError
from shapewright.evaluation.mesh_validity import check_mesh_validity, score_mesh_validity
from shapewright.metrics.intervals import Scores
from shapewright.runtime.progress import Progress, track_progress


@dataclass(frozen=True)
class StoredSamples:
    """The table of `sample_store` has `category`, and `reference`: a row of `real_store`, or -1 for none.

    Its optional columns are `seed`, and `draw`, the repeat index among the samples of one seed and reference.
    """

    sample_store: ShapeStore
    real_store: ShapeStore

    @cached_property
    def table(self) -> pd.DataFrame:
        """The samples that have a reference, with `seed` and `draw` 0 where the store lacks those columns."""
        table = self.sample_store.table.query("reference >= 0")
        return table.assign(seed=table.get("seed", 0), draw=table.get("draw", 0))

    @cached_property
    def sample_sets(self) -> list[pd.DataFrame]:
        """For each seed, the first sample of each of `references`."""
        sample_sets = [samples for _, samples in self.table.query("draw == 0").groupby("seed", sort=False)]
        if len({tuple(samples["reference"]) for samples in sample_sets}) != 1:
            raise ShapewrightError(
                f"{self.sample_store.group.store}: every seed must have samples of the same references, in one order."
            )
        return sample_sets

    @cached_property
    def references(self) -> pd.DataFrame:
        return self.real_store.table.loc[self.sample_sets[0]["reference"]]

    @cached_property
    def pooled_samples(self) -> pd.DataFrame:
        return pd.concat(self.sample_sets)

    @cached_property
    def alternating_samples(self) -> pd.DataFrame:
        """One sample of each of `references`, cycling through the seeds. Costly metrics score a prefix of these."""
        indices = np.arange(len(self.references))
        return self.pooled_samples.iloc[indices % len(self.sample_sets) * len(indices) + indices]


def score_stored_validity(
    store: ShapeStore, resolution: int, shapes: pd.DataFrame, label: str, progress: Progress
) -> Scores:
    """Return `one_piece` and `intact` for `shapes`, which are rows of `store.table`."""
    tsdfs = track_progress(read_tsdfs(store, resolution, shapes), len(shapes), label, progress)
    return score_mesh_validity(map(check_mesh_validity, tsdfs))
