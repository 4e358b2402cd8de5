import json

import numpy as np
import pytest
from scipy import stats

from shapewright.metrics.intervals import (
    Estimate,
    average_estimates,
    estimate_mean,
    estimate_percentage,
    estimate_statistic,
    estimate_success_rate,
)


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 10), (3, 10), (10, 10), (230, 404)])
def test_estimate_percentage_matches_scipy_wilson_interval(success_count, trial_count):
    low, high = stats.binomtest(success_count, trial_count).proportion_ci(method="wilson")
    estimate = estimate_percentage(success_count, trial_count)
    expected = (100 * success_count / trial_count, 100 * low, 100 * high)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected)


def test_estimate_mean_matches_normal_theory_and_is_seeded():
    values = np.random.default_rng(0).normal(3, 2, 400)
    mean = estimate_mean(values, seed=1)
    assert mean.value == values.mean()
    assert (mean.value - mean.low, mean.high - mean.value) == pytest.approx([1.96 * stats.sem(values)] * 2, rel=0.1)
    assert mean == estimate_mean(values, seed=1) != estimate_mean(values, seed=2)


@pytest.mark.parametrize(
    "distribution", [stats.norm(3, 2), stats.expon(), stats.bernoulli(0.3)], ids=["normal", "exponential", "bernoulli"]
)
def test_estimate_mean_interval_has_the_coverage_of_the_t_interval(distribution):
    samples = distribution.rvs((400, 100), random_state=0)
    estimates = [estimate_mean(sample, seed) for seed, sample in enumerate(samples)]
    coverage = np.mean([estimate.low <= distribution.mean() <= estimate.high for estimate in estimates])
    # Student's 95% interval on the same samples is the baseline, which removes most of the Monte Carlo error.
    expected = np.mean(stats.ttest_1samp(samples, distribution.mean(), axis=1).pvalue > 0.05)
    assert coverage == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize("paired", [True, False])
def test_estimate_statistic_width_matches_the_standard_error_of_a_difference(paired):
    rng = np.random.default_rng(0)
    first = rng.normal(0, 1, 500)
    second = first + rng.normal(1, 0.2, 500)
    standard_error = stats.sem(second - first) if paired else np.hypot(stats.sem(first), stats.sem(second))
    estimate = estimate_statistic(lambda a, b: b.mean(-1) - a.mean(-1), first, second, paired=paired)
    assert estimate.value == pytest.approx(second.mean() - first.mean())
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * standard_error, rel=0.07)


def test_estimate_statistic_matches_scipy_for_a_skewed_ratio():
    def compute_ratio(numerators, denominators, axis=-1):
        return numerators.sum(axis) / denominators.sum(axis)

    samples = np.random.default_rng(0).lognormal(size=(2, 40))
    expected = stats.bootstrap(samples, compute_ratio, paired=True, method="percentile", random_state=0)
    estimate = estimate_statistic(compute_ratio, *samples)
    assert (estimate.low, estimate.high) == pytest.approx(expected.confidence_interval, rel=0.04)


def test_estimate_statistic_ignores_undefined_resamples_and_accepts_one_value():
    with np.errstate(invalid="ignore"):
        assert estimate_statistic(lambda a, b: a.sum(-1) / b.sum(-1), [0, 0, 1], [0, 0, 2]) == Estimate(0.5, 0.5, 0.5)
    assert estimate_mean([4]) == Estimate(4, 4, 4)


def test_estimate_success_rate_counts_true_outcomes():
    assert estimate_success_rate([True, False, False, False]) == estimate_percentage(1, 4)
    assert estimate_success_rate([]) is None


def test_average_estimates_does_not_narrow_the_interval():
    assert average_estimates([Estimate(1, 0, 2), Estimate(3, 2, 6)]) == Estimate(2, 1, 4)


def test_estimators_reject_empty_or_unpaired_input():
    with pytest.raises(ValueError, match="at least one"):
        estimate_mean([])
    with pytest.raises(ValueError, match=r"sizes \[2, 1\]"):
        estimate_statistic(np.add, [1, 2], [1])
    with pytest.raises(ValueError, match="trial_count=0"):
        estimate_percentage(0, 0)


def test_estimate_formats_as_text_and_strict_json():
    assert f"{Estimate(1, 0.5, 2):.1f}" == "1.0 [0.5, 2.0]"
    assert json.dumps(estimate_mean([1, np.inf]).as_dict()) == '{"value": null, "low": null, "high": null}'
