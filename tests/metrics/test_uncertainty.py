import numpy as np
import pytest

from harness.metrics.uncertainty import (
    ErrorCounts,
    apply_holm_correction,
    compute_confidence_interval,
    compute_paired_difference,
)


def test_holm_correction():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def simulate_systems(rng, speaker_count, seed_count, seed_spread, system_rates):
    """Return `ErrorCounts` with random effects of speaker, seed, and speaker by system."""

    def sample_factors(spread, size):
        return rng.lognormal(-(spread**2) / 2, spread, size)

    word_counts = rng.integers(40, 120, speaker_count)
    difficulty = sample_factors(0.5, speaker_count)
    return [
        ErrorCounts(
            rng.poisson(
                word_counts
                * difficulty
                * sample_factors(0.2, speaker_count)
                * sample_factors(seed_spread, (seed_count, 1))
                * rate
                / 100
            ).astype(float),
            word_counts.astype(float),
        )
        for rate in system_rates
    ]


@pytest.mark.parametrize(
    ("speaker_count", "seed_count", "seed_spread"),
    [(10, 3, 0.15), (10, 1, 0), (6, 3, 0.1), (40, 3, 0.15)],
)
def test_intervals_have_nominal_coverage(speaker_count, seed_count, seed_spread):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(2000):
        first, second = simulate_systems(rng, speaker_count, seed_count, seed_spread, (12, 9))
        low, high = compute_confidence_interval(first)
        difference = compute_paired_difference(first, second)
        covered.append((low <= 12 <= high, difference.low <= 3 <= difference.high))
    assert np.mean(covered, 0) == pytest.approx([0.95, 0.955], abs=0.025)


def test_familywise_error_rate_of_seven_equal_systems():
    rng = np.random.default_rng(0)
    false_positives = []
    for _ in range(400):
        systems = simulate_systems(rng, 10, 3, 0.15, [10] * 7)
        p_values = [
            compute_paired_difference(first, second).p_value
            for index, first in enumerate(systems)
            for second in systems[:index]
        ]
        false_positives.append(min(apply_holm_correction(p_values)) < 0.05)
    assert np.mean(false_positives) <= 0.05


def test_standard_error_is_at_least_one_word():
    counts = np.full((1, 10), 5.0)
    lengths = np.full(10, 80.0)
    zero_difference = compute_paired_difference(
        ErrorCounts(counts, lengths), ErrorCounts(counts, lengths)
    )
    one_word_difference = compute_paired_difference(
        ErrorCounts(counts + np.eye(1, 10), lengths), ErrorCounts(counts, lengths)
    )
    assert zero_difference.high - zero_difference.low == pytest.approx(
        one_word_difference.high - one_word_difference.low
    )


def test_zero_errors_have_a_positive_upper_bound():
    low, high = compute_confidence_interval(ErrorCounts(np.zeros((1, 6)), np.full(6, 50.0)))
    assert low == 0 and high == pytest.approx(1.23, abs=0.01)
