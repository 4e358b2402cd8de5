"""Point estimates with 95% confidence intervals."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist, fmean

import numpy as np
from numpy.typing import ArrayLike

_QUANTILES = (0.025, 0.975)
_Z_SCORE = NormalDist().inv_cdf(_QUANTILES[1])
_RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH_SIZE = 100  # bounds the memory of a bootstrap


@dataclass(frozen=True)
class Estimate:
    """A value and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def scale_by(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def as_dict(self) -> dict[str, float | None]:
        """Return the fields for JSON, with None for non-finite values."""
        return {name: number if math.isfinite(number) else None for name, number in asdict(self).items()}

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


Scores = dict[str, Estimate | None]  # None where a metric is undefined for the data


def estimate_statistic(
    statistic: Callable[..., np.ndarray], *samples: ArrayLike, paired: bool = True, seed: int = 0
) -> Estimate:
    """Return `statistic(*samples)` with a percentile bootstrap interval.

    Each sample is one-dimensional, and `statistic` reduces the last axis: it also receives batches of resamples.
    `paired` samples are resampled with the same indices. Resamples for which `statistic` is NaN are ignored.

    Unlike `scipy.stats.bootstrap`, this accepts such resamples and a sample of one value, as small datasets produce.
    """
    arrays = [np.asarray(sample) for sample in samples]
    sizes = [len(array) for array in arrays]
    if not all(sizes) or (paired and len(set(sizes)) > 1):
        raise ValueError(f"samples must have at least one value each, and equal sizes if paired, got sizes {sizes}")
    value = float(statistic(*arrays))
    if not math.isfinite(value):
        return Estimate(value, value, value)
    rng = np.random.default_rng(seed)

    def compute_batch() -> np.ndarray:
        indices = [rng.integers(size, size=(_RESAMPLE_BATCH_SIZE, size)) for size in (sizes[:1] if paired else sizes)]
        return statistic(*(array[indices[0 if paired else k]] for k, array in enumerate(arrays)))

    distribution = np.concatenate([compute_batch() for _ in range(_RESAMPLE_COUNT // _RESAMPLE_BATCH_SIZE)])
    return Estimate(value, *np.nanquantile(distribution, _QUANTILES).tolist())


def estimate_mean(values: ArrayLike, seed: int = 0) -> Estimate:
    """Return the mean of independent `values`, with a percentile bootstrap interval."""
    return estimate_statistic(lambda sample: sample.mean(-1), np.asarray(values, np.float64).ravel(), seed=seed)


def estimate_from_jackknife(value: float, leave_one_out_values: np.ndarray) -> Estimate:
    """Return `value` with a normal interval. `leave_one_out_values` are the statistic without each observation."""
    half_width = _Z_SCORE * math.sqrt((len(leave_one_out_values) - 1) * leave_one_out_values.var())
    return Estimate(value, value - half_width, value + half_width)


def estimate_percentage(success_count: float, trial_count: float) -> Estimate:
    """Return the success rate in percent, with a Wilson interval. Counts may be fractional, as effective counts are."""
    if not 0 <= success_count <= trial_count or not trial_count:
        raise ValueError(
            f"trial_count must be positive and success_count between 0 and trial_count, "
            f"got success_count={success_count} and trial_count={trial_count}"
        )
    rate, shrinkage = float(success_count / trial_count), float(_Z_SCORE**2 / trial_count)
    center = (rate + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    low, high = max(0.0, center - half_width), min(1.0, center + half_width)
    return Estimate(rate, min(rate, low), max(rate, high)).scale_by(100)  # rounding can exclude a rate of 0 or 1


def estimate_success_rate(outcomes: Sequence[bool]) -> Estimate | None:
    """Return the percentage of true `outcomes`, or None if there are no outcomes."""
    return estimate_percentage(sum(outcomes), len(outcomes)) if outcomes else None


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Average the values and the bounds. The interval does not narrow, because the estimates share their data."""
    return Estimate(*(fmean(getattr(estimate, name) for estimate in estimates) for name in ("value", "low", "high")))
