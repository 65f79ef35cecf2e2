"""The conclusions of a comparison, in sentences for a reader who is not a specialist."""

from collections import Counter

from harness.report.comparison import Comparison
from harness.report.names import format_count, format_interval, format_number, join_with_and
from harness.report.significance import PairwiseTest, Verdict
from harness.report.systems import System

MAX_USABLE_ERROR_RATE = 30.0  # percent
_SCORED_UNITS = {"WER": "words", "CER": "characters", "PER": "phones"}


def build_summary(comparison: Comparison) -> list[str]:
    """Return the conclusions of `comparison` as short paragraphs, the main one first."""
    if not any(system.scored_runs for system in comparison.candidates):
        lead = f"On {comparison.label}, every trial failed. {comparison.runs[0].result['error']}"
    elif not comparison.ranked:
        lead = (
            f"On {comparison.label}, no {_get_system_noun(comparison)} is usable: no run "
            "converged, so nothing is ranked."
        )
    else:
        lead = _describe_ranking(comparison)
    paragraphs = [
        lead,
        _describe_pair_counts(comparison),
        _describe_dev_choice(comparison),
        _describe_streaming(comparison),
        *(_describe_baseline(comparison, baseline) for baseline in comparison.ranked_baselines),
        _describe_flags(comparison),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def is_usable(comparison: Comparison) -> bool:
    return bool(comparison.ranked) and comparison.ranked[0].error_rate <= MAX_USABLE_ERROR_RATE


def format_error_rate(system: System, comparison: Comparison) -> str:
    return (
        f"{system.error_rate:.1f}% {comparison.metric_name} "
        f"(95% confidence interval {format_interval(*system.interval)})"
    )


def _get_system_noun(comparison: Comparison) -> str:
    return "trained system" if comparison.baselines else "system"


def _describe_ranking(comparison: Comparison) -> str:
    best = comparison.ranked[0]
    tests = comparison.pairwise_tests
    sentences = []
    if not is_usable(comparison):
        sentences.append(
            f"no {_get_system_noun(comparison)} is usable: the best makes {best.error_rate:.0f} "
            f"errors for every 100 {_SCORED_UNITS[comparison.metric_name]}."
        )
    is_any_significant = any(test.is_significant for test in tests)
    if tests and not is_any_significant:
        subject = "No" if sentences else "no"
        plural = "families" if comparison.trained_systems else "systems"
        sentences.append(
            f"{subject} difference between the {len(comparison.ranked)} {plural} is "
            "statistically significant."
        )
    if not tests:
        position = f"is the only {_get_system_noun(comparison)} ranked"
    else:
        position = "is best" if is_any_significant else "is best on this test set"
        position += " of the trained systems" if comparison.baselines and is_any_significant else ""
    sentences.append(f"{best.label} {position}, with {format_error_rate(best, comparison)}.")
    if is_any_significant:
        sentences += _describe_leads([test for test in tests if test.better is best])
    elif tests:
        sentences.append("Its lead could be chance.")
    return f"On {comparison.label}, {' '.join(sentences)}"


def _describe_leads(tests: list[PairwiseTest]) -> list[str]:
    """Describe `tests`, which all have the same better system."""
    templates = {
        Verdict.DIFFERS: "Its lead over {} is statistically significant.",
        Verdict.EQUIVALENT: "Its lead over {} is under one point, and not significant.",
        Verdict.UNDECIDED: "Its lead over {} is not significant, and could be chance.",
    }
    return [
        template.format(join_with_and(names))
        for verdict, template in templates.items()
        if (names := [_get_short_label(test.worse) for test in tests if test.verdict == verdict])
    ]


def _get_short_label(system: System) -> str:
    return system.label if system.is_baseline else system.name


def _describe_pair_counts(comparison: Comparison) -> str:
    tests = comparison.pairwise_tests
    if len(tests) < 2:
        return ""
    counts = Counter(test.verdict for test in tests)
    phrases = {
        Verdict.DIFFERS: ("differs significantly", "differ significantly"),
        Verdict.EQUIVALENT: ("is within one point", "are within one point"),
        Verdict.UNDECIDED: ("is undecided", "are undecided"),
    }
    parts = [
        f"{'all' if count == len(tests) else count} {forms[count > 1]}"
        for verdict, forms in phrases.items()
        if (count := counts[verdict])
    ]
    explanation = " Undecided means that the results show neither a difference nor a match."
    return (
        f"Of the {len(tests)} pairs, {join_with_and(parts)}."
        f"{explanation if counts[Verdict.UNDECIDED] else ''}"
    )


def _describe_dev_choice(comparison: Comparison) -> str:
    ranked = comparison.ranked
    if not ranked or any(system.dev_error_rate is None for system in ranked):
        return ""
    sentences = []
    if len(comparison.candidates) > len(comparison.contenders):
        sentences.append(
            "The dev set, not the test set, chose each family's settings, from "
            f"{format_count(len(comparison.candidates), 'configuration')} in all."
        )
    dev_choice = min(ranked, key=System.get_dev_sort_key)
    if len(ranked) > 1 and dev_choice is ranked[0]:
        sentences.append(f"The order is by test error. The dev set also chooses {dev_choice.name}.")
    elif len(ranked) > 1:
        sentences.append(
            f"The order is by test error. The dev set chooses {dev_choice.label}, which has "
            f"{dev_choice.error_rate:.1f}% {comparison.metric_name} on test."
        )
    return " ".join(sentences)


def _describe_streaming(comparison: Comparison) -> str:
    systems = comparison.streaming_ranked
    if not systems:
        has_answer = comparison.ranked and comparison.trained_systems
        return "No ranked system streams." if has_answer else ""
    best = systems[0]
    delay = best.delay_ms
    delay_text = "" if delay is None else f"a median word delay of {format_number(delay)} ms"
    if best is comparison.ranked[0]:
        sentences = [f"{best.name} also streams{delay_text and ', with '}{delay_text}."]
    else:
        metrics = join_with_and(filter(None, [format_error_rate(best, comparison), delay_text]))
        sentences = [f"Among those that stream, {best.label} is best, with {metrics}."]
    if (first_pass_delay := best.compute_mean("first_pass_delay_p50_ms")) is not None:
        sentences.append(
            f"That delay is for its final result; the first pass takes "
            f"{format_number(first_pass_delay)} ms."
        )
    if best is not comparison.ranked[0]:
        sentences += _describe_leads(comparison.compare_against(best, systems))
    timed_systems = [system for system in systems if system.delay_ms is not None]
    fastest = min(timed_systems, key=lambda system: system.delay_ms or 0, default=best)
    if fastest is not best:
        sentences.append(
            f"{_get_short_label(fastest)} has the lowest delay, {format_number(fastest.delay_ms)} "
            f"ms, at {fastest.error_rate:.1f}% {comparison.metric_name}."
        )
    if (fastest.delay_ms or 0) < 0:
        sentences.append("A negative delay means that a word appears before the speaker ends it.")
    return " ".join(sentences)


def _describe_baseline(comparison: Comparison, baseline: System) -> str:
    text = f"The baseline {baseline.label} has {format_error_rate(baseline, comparison)}"
    if not comparison.ranked:
        return f"{text}."
    best = comparison.ranked[0]
    test = next(t for t in comparison.baseline_tests if {t.better, t.worse} == {baseline, best})
    relation = {
        Verdict.DIFFERS: f"significantly {'better' if test.better is baseline else 'worse'} than",
        Verdict.EQUIVALENT: "within one point of",
        Verdict.UNDECIDED: "not significantly different from",
    }[test.verdict]
    return f"{text}, which is {relation} {best.name}."


def _describe_flags(comparison: Comparison) -> str:
    systems = [*comparison.contenders, *comparison.baselines]
    flags = [f"{system.name} ({system.flag})" for system in systems if system.flag]
    return f"Flagged runs are not ranked: {join_with_and(flags)}." if flags else ""
