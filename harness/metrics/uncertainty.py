"""Confidence intervals for error rates and their differences, over speakers and seeds.

One speaker's errors are correlated, so the jackknife resamples whole speakers. With Student's t it
keeps its coverage at ten speakers, where a percentile bootstrap is too narrow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from harness.arrays import DoubleArray
from harness.metrics.edits import get_errors_and_lengths

CONFIDENCE = 0.95
MIN_SPEAKERS = 5  # with fewer named speakers, utterances are resampled instead

_UPPER_QUANTILE = (1 + CONFIDENCE) / 2


class VarianceEstimate(NamedTuple):
    variance: float
    degrees_of_freedom: float


@dataclass(frozen=True)
class ErrorCounts:
    """One system's errors for each resampling block, which is a speaker or an utterance."""

    counts: DoubleArray  # [seeds, blocks]
    lengths: DoubleArray  # [blocks] of the references

    @classmethod
    def group_by_speaker(cls, seed_tables: Sequence[pd.DataFrame], metric: str) -> "ErrorCounts":
        """Sum the errors of `metric` (`wer` or `cer`) over each block.

        `seed_tables` has one table of the same utterances for each seed, with the columns `id`,
        `speaker` and those of `count_edits`.
        """
        counts = []
        for table in seed_tables:
            block_labels = _get_block_labels(table)
            errors, lengths = get_errors_and_lengths(table, metric)
            counts.append(errors.groupby(block_labels).sum())
        return cls(np.array(counts, float), lengths.groupby(block_labels).sum().to_numpy(float))

    @property
    def rate(self) -> float:
        """The error rate in percent, averaged over seeds."""
        return 100 * float(self.counts.mean(0).sum() / self.lengths.sum())

    def compute_seed_variance(self) -> VarianceEstimate:
        """Return the variance of `rate` that is due to the seeds, or zero with one seed."""
        rates = 100 * self.counts.sum(1) / self.lengths.sum()
        if len(rates) == 1:
            return VarianceEstimate(0, 1)
        return VarianceEstimate(float(rates.var(ddof=1)) / len(rates), len(rates) - 1)


@dataclass(frozen=True)
class Difference:
    """The first system's rate minus the second's, and its interval, in percentage points."""

    points: float
    low: float
    high: float
    p_value: float


def can_resample_speakers(utterances: pd.DataFrame) -> bool:
    """Return whether the column `speaker` names at least `MIN_SPEAKERS` speakers."""
    return len(set(utterances["speaker"].unique()) - {""}) >= MIN_SPEAKERS


def compute_confidence_interval(errors: ErrorCounts) -> tuple[float, float]:
    """Return the low and high ends of the interval of `errors.rate`.

    The interval is symmetric on a square-root scale, which removes the skew of counts. It is never
    narrower than the binomial interval, in which words are independent.
    """
    rate = errors.rate
    word_count = errors.lengths.sum()
    if rate == 0:
        return 0.0, 100 * float(-np.log((1 - CONFIDENCE) / 2) / word_count)
    block_variance = _compute_jackknife_variance(errors.counts.mean(0), errors.lengths)
    variance, degrees = _sum_variances([block_variance, errors.compute_seed_variance()])
    binomial_variance = rate * max(100 - rate, 0) / (word_count * len(errors.counts))
    margin = max(
        stdtrit(degrees, _UPPER_QUANTILE) * variance**0.5,
        ndtri(_UPPER_QUANTILE) * binomial_variance**0.5,
    )
    root = rate**0.5
    root_margin = float(margin) / (2 * root)
    return max(root - root_margin, 0) ** 2, min((root + root_margin) ** 2, max(100.0, 2 * rate))


def compute_paired_difference(first: ErrorCounts, second: ErrorCounts) -> Difference:
    """Compare two systems on the same blocks.

    Blocks are paired. Seeds are not, because equal seeds are unrelated across architectures.
    """
    count_differences = first.counts.mean(0) - second.counts.mean(0)
    block_variance = _compute_jackknife_variance(count_differences, first.lengths)
    variance, degrees = _sum_variances(
        [block_variance, first.compute_seed_variance(), second.compute_seed_variance()]
    )
    standard_error = max(variance**0.5, 100 / first.lengths.sum())  # the resolution is one word
    points = first.rate - second.rate
    margin = stdtrit(degrees, _UPPER_QUANTILE) * standard_error
    p_value = 2 * float(stdtr(degrees, -abs(points) / standard_error))
    return Difference(points, points - margin, points + margin, p_value)


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` corrected for multiple comparisons by Holm's method."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    corrected = np.empty(len(order))
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return list(corrected.tolist())


def _get_block_labels(utterances: pd.DataFrame) -> pd.Series:
    is_speaker_block = (utterances["speaker"] != "") & can_resample_speakers(utterances)
    return utterances["speaker"].where(is_speaker_block, "\n" + utterances["id"])


def _compute_jackknife_variance(counts: DoubleArray, lengths: DoubleArray) -> VarianceEstimate:
    if len(lengths) < 2:
        return VarianceEstimate(np.inf, 1)
    leave_one_out_rates = 100 * (counts.sum() - counts) / np.maximum(lengths.sum() - lengths, 1)
    return VarianceEstimate(float(leave_one_out_rates.var()) * (len(lengths) - 1), len(lengths) - 1)


def _sum_variances(estimates: list[VarianceEstimate]) -> VarianceEstimate:
    """Return the total variance, with Satterthwaite's degrees of freedom."""
    total = sum(estimate.variance for estimate in estimates)
    if total == 0 or not np.isfinite(total):
        return VarianceEstimate(total, estimates[0].degrees_of_freedom)
    denominator = sum(variance**2 / degrees for variance, degrees in estimates)
    return VarianceEstimate(total, total**2 / denominator)
