"""Select the best system within limits on delay and real-time factor.

`rank_candidates` makes every decision that does not depend on the limits: the order of preference
and the significance tests. `select_system` and the page's page.js then only filter its result.
"""

import math
from dataclasses import dataclass
from typing import Any

from harness.report.comparison import Comparison
from harness.report.names import format_number, join_with_and
from harness.report.summary import MAX_USABLE_ERROR_RATE, format_error_rate
from harness.report.systems import System

NO_CANDIDATE_TEXT = "No system is within these limits."
TIED_PREFIX = "Not significantly worse on test:"
NO_TIE_TEXT = "Every other system within these limits is significantly worse on test."


@dataclass(frozen=True)
class Candidate:
    """A converged system.

    Attributes:
        system: The system.
        delay_ms: Its median word delay, or None if it was not measured.
        rtf: Its real-time factor, or None if it was not measured.
        tied_indices: The later candidates that are not significantly worse on test. It is None if
            no limits select this candidate, because an earlier one is at least as fast.
    """

    system: System
    delay_ms: float | None
    rtf: float | None
    tied_indices: list[int] | None


@dataclass(frozen=True)
class Selection:
    """The systems within the limits: the best, those that tie with it, and how many there are."""

    best: System | None
    tied: list[System]
    candidate_count: int


def rank_candidates(comparison: Comparison) -> list[Candidate]:
    """Return the converged configurations by dev error or, if one has none, by test error."""
    systems = [system for system in comparison.candidates if system.converged_runs]
    is_dev_known = _has_dev_errors(comparison)
    systems.sort(key=lambda s: s.get_dev_sort_key() if is_dev_known else (0, s.error_rate))
    candidates: list[Candidate] = []
    for index, system in enumerate(systems):
        rtf = system.compute_mean("rtf")
        tied_indices = None
        if not any(_is_within_limits(other, system.delay_ms, rtf) for other in candidates):
            tests = comparison.compare_against(system, systems)
            worse = {test.worse for test in tests if test.is_significant and test.better is system}
            tied_indices = [i for i in range(index + 1, len(systems)) if systems[i] not in worse]
        candidates.append(Candidate(system, system.delay_ms, rtf, tied_indices))
    return candidates


def select_system(
    comparison: Comparison, max_delay_ms: float | None = None, max_rtf: float | None = None
) -> Selection:
    """Return the best system of `comparison` within the limits. None means no limit.

    A system whose delay or real-time factor was not measured does not satisfy a limit on it.
    """
    eligible = {
        index: candidate
        for index, candidate in enumerate(rank_candidates(comparison))
        if _is_within_limits(candidate, max_delay_ms, max_rtf)
    }
    if not eligible:
        return Selection(None, [], 0)
    best = eligible[min(eligible)]
    tied = [eligible[index].system for index in best.tied_indices or [] if index in eligible]
    return Selection(best.system, tied, len(eligible))


def describe_selection(selection: Selection, comparison: Comparison) -> str:
    """Return `selection` in the sentences that page.js shows for the same limits."""
    if selection.best is None:
        return NO_CANDIDATE_TEXT
    text = _describe_best(selection.best, comparison)
    if selection.tied:
        return f"{text} {TIED_PREFIX} {'; '.join(map(_describe_tied, selection.tied))}."
    return f"{text} {NO_TIE_TEXT}" if selection.candidate_count > 1 else text


def serialize_candidates(comparison: Comparison) -> list[dict[str, Any]]:
    """Return `rank_candidates` as JSON values for page.js."""
    return [
        {
            "delay_ms": candidate.delay_ms,
            "rtf": candidate.rtf,
            "tied_indices": candidate.tied_indices,
            "best_text": _describe_best(candidate.system, comparison),
            "tied_text": _describe_tied(candidate.system),
        }
        for candidate in rank_candidates(comparison)
    ]


def serialize_system(system: System, comparison: Comparison) -> dict[str, Any]:
    """Return the row of `system` in `harness select --json`, with means over seeds.

    `trial` and `model` belong to the seed with the lowest dev error.
    """
    metric = system.metric
    best_run = min(system.scored_runs, key=lambda run: run.result.get(f"dev_{metric}") or 0)
    columns = ["wer", "cer", f"dev_{metric}", "delay_p50_ms", "delay_p90_ms", "rtf"]
    low, high = (bound if math.isfinite(bound) else None for bound in system.interval)
    return {
        "study": comparison.study,
        "corpus": comparison.key.corpus,
        "test_set": comparison.test_set,
        "family": system.family,
        "name": system.label,
        "factors": best_run.entry.factors,
        **{column: system.compute_mean(column) for column in columns},
        f"{metric}_low": low,
        f"{metric}_high": high,
        "streaming": system.is_streaming,
        "baseline": system.is_baseline,
        "seeds": len(system.scored_runs),
        "trial": best_run.entry.trial,
        "model": best_run.result.get("model"),
    }


def _has_dev_errors(comparison: Comparison) -> bool:
    return all(s.dev_error_rate is not None for s in comparison.candidates if s.converged_runs)


def _is_within_limits(
    candidate: Candidate, max_delay_ms: float | None, max_rtf: float | None
) -> bool:
    limits = ((candidate.delay_ms, max_delay_ms), (candidate.rtf, max_rtf))
    return all(limit is None or (value is not None and value <= limit) for value, limit in limits)


def _describe_best(system: System, comparison: Comparison) -> str:
    metrics = [f"{format_error_rate(system, comparison)} on test"]
    if system.delay_ms is not None:
        metrics.append(f"a median word delay of {format_number(system.delay_ms)} ms")
    if (rtf := system.compute_mean("rtf")) is not None:
        metrics.append(f"a real-time factor of {rtf:.3g}")
    if _has_dev_errors(comparison):
        text = f"The dev set chooses {system.label}, with {join_with_and(metrics)}."
    else:
        text = (
            f"{system.label} is best, with {join_with_and(metrics)}. Dev results are missing, so "
            "the test set chose it."
        )
    if system.is_offline:
        text += " It does not stream."
    if system.error_rate > MAX_USABLE_ERROR_RATE:
        text += " Its error rate is too high for it to be usable."
    return text


def _describe_tied(system: System) -> str:
    return f"{system.label}, {system.error_rate:.1f}%"
