"""The kernel distance of KID (Bińkowski et al., 2018): an unbiased estimate of the squared MMD of two feature sets."""

import numpy as np

from shapewright.metrics.intervals import Estimate, estimate_from_jackknife

MIN_PAIR_COUNT = 3  # the estimate needs two pairs, and the jackknife omits one


def compute_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (x·y + 1)³, averaged over views, as (n, m) for features (n, views, d) and (m, views, d).

    For unit vectors, this is KID's kernel (x·y / d + 1)³ on features whose components have a mean square of 1.
    """
    products = first.astype(np.float64).transpose(1, 0, 2) @ second.astype(np.float64).transpose(1, 2, 0)
    return ((products + 1) ** 3).mean(axis=0)


def estimate_kernel_distance(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Return the squared MMD of unit features (n, views, d). Its expectation is 0 for equal distributions.

    This is the U-statistic of Gretton et al. (2012, Eq. 4). It never compares `first[i]` with `second[i]`, so it stays
    unbiased if a sample was conditioned on the reference at its index.
    """
    if first.shape != second.shape or len(first) < MIN_PAIR_COUNT:
        raise ValueError(
            f"first and second must have equal shapes and at least {MIN_PAIR_COUNT} rows, "
            f"got {first.shape} and {second.shape}"
        )
    cross_terms = compute_kernel(first, second)
    terms = compute_kernel(first, first) + compute_kernel(second, second) - cross_terms - cross_terms.T
    np.fill_diagonal(terms, 0)
    count, total = len(terms), terms.sum()
    leave_one_out_values = (total - 2 * terms.sum(axis=1)) / ((count - 1) * (count - 2))
    return estimate_from_jackknife(float(total / (count * (count - 1))), leave_one_out_values)
