"""Paired significance tests between systems."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from harness.metrics.uncertainty import (
    CONFIDENCE,
    Difference,
    apply_holm_correction,
    compute_paired_difference,
)
from harness.report.systems import System

EQUIVALENCE_MARGIN = 1.0  # points of error rate


class Verdict(StrEnum):
    DIFFERS = "differs"
    EQUIVALENT = "within one point"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class PairwiseTest:
    """The paired test of two systems.

    Attributes:
        better: The system with the lower test error.
        worse: The other system.
        difference: The error of `worse` minus that of `better`, with its uncorrected interval.
        corrected_p: The p-value after Holm's correction for the pairs tested together.
    """

    better: System
    worse: System
    difference: Difference
    corrected_p: float

    @property
    def is_significant(self) -> bool:
        return self.corrected_p < 1 - CONFIDENCE

    @property
    def is_equivalent(self) -> bool:
        """Whether the whole confidence interval lies within `EQUIVALENCE_MARGIN` of zero."""
        return max(-self.difference.low, self.difference.high) < EQUIVALENCE_MARGIN

    @property
    def verdict(self) -> Verdict:
        if self.is_significant:
            return Verdict.DIFFERS
        return Verdict.EQUIVALENT if self.is_equivalent else Verdict.UNDECIDED


def run_pairwise_tests(pairs: Iterable[tuple[System, System]]) -> list[PairwiseTest]:
    """Test each of `pairs`, and correct the p-values for their number."""
    ordered_pairs = [sorted(pair, key=lambda system: system.error_rate) for pair in pairs]
    differences = [
        compute_paired_difference(worse.errors, better.errors) for better, worse in ordered_pairs
    ]
    p_values = apply_holm_correction([difference.p_value for difference in differences])
    rows = zip(ordered_pairs, differences, p_values, strict=True)
    return [
        PairwiseTest(better, worse, difference, p_value)
        for (better, worse), difference, p_value in rows
    ]
