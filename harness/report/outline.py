"""The sections of a report, and their order."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.report import caveats, selection, tables
from harness.report.advice import build_advice
from harness.report.comparison import Comparison, build_comparisons
from harness.report.diagnosis import build_brief_diagnosis, build_diagnosis
from harness.report.document import Block, Bullets, FigureBlock, Section, Selector, Table, Text
from harness.report.figures import delay, ranking
from harness.report.figures.curves import draw_learning_curves
from harness.report.figures.factor import build_factor_figure
from harness.report.names import format_count, format_slug
from harness.report.robustness import build_condition_blocks, build_group_blocks
from harness.report.summary import build_summary, format_error_rate, is_usable
from harness.report.trigger import build_trigger_sections
from harness.results import ExperimentResults

SUMMARY_TITLE = "Summary"


def build_outline(results: ExperimentResults) -> list[Section]:
    """Return the sections of the report. The first summarizes the headline study."""
    comparisons = build_comparisons(results)
    trigger_sections = build_trigger_sections(results)
    if not comparisons:
        return trigger_sections or [Section(SUMMARY_TITLE, [Text("No trial finished.")])]
    stems = _assign_file_stems(comparisons)
    headlines = [c for c in comparisons if c.study == comparisons[0].study]
    sections = [_build_summary_section(headlines, stems)]
    for comparison in headlines:
        suffix = f": {comparison.label}" if len(headlines) > 1 else ""
        sections += [
            Section(title + suffix, blocks, _format_note(comparison))
            for title, blocks in _build_headline_blocks(comparison, stems[comparison], headlines)
            if blocks
        ]
    sections += trigger_sections
    stated = {text for comparison in headlines for text in _list_setup_and_warnings(comparison)}
    sections += [_build_study_section(c, stems[c], stated) for c in comparisons[len(headlines) :]]
    budget_blocks: list[Block] = [
        tables.build_budget_table(comparisons),
        tables.build_tuning_table(results.entries),
        *map(Text, dict.fromkeys(map(caveats.describe_provenance, comparisons))),
    ]
    return _deduplicate_file_names([*sections, Section("Budgets and provenance", budget_blocks)])


def _assign_file_stems(comparisons: list[Comparison]) -> dict[Comparison, str]:
    """Return the prefix of each comparison's file names."""
    stems = {}
    counts = Counter[str]()
    for comparison in comparisons:
        stem = format_slug(comparison.study)
        counts[stem] += 1
        stems[comparison] = stem if counts[stem] == 1 else f"{stem}_{counts[stem]}"
    return stems


def _deduplicate_file_names(sections: list[Section]) -> list[Section]:
    """Add a suffix to colliding names, as of the budget table and a study named `budgets`."""
    counts = Counter[tuple[type, str]]()

    def rename_block(block: Block) -> Block:
        if not isinstance(block, Table | FigureBlock):
            return block
        counts[key := (type(block), block.name)] += 1
        return block if counts[key] == 1 else replace(block, name=f"{block.name}__{counts[key]}")

    return [
        replace(section, blocks=list(map(rename_block, section.blocks))) for section in sections
    ]


def _format_note(*comparisons: Comparison) -> str:
    return " ".join(dict.fromkeys(t for c in comparisons for t in caveats.list_disclosures(c)))


def _list_setup_and_warnings(comparison: Comparison) -> list[str]:
    return [*caveats.describe_setup(comparison), *caveats.build_warnings(comparison)]


def _build_summary_section(headlines: list[Comparison], stems: dict[Comparison, str]) -> Section:
    blocks: list[Block] = []
    for comparison in headlines:
        lead, *findings = build_summary(comparison)
        blocks += [Text(lead, is_lead=True), Bullets(findings)]
        blocks.append(tables.build_ranking_table(comparison, f"{stems[comparison]}-ranking"))
        if comparison.baselines:
            blocks.append(tables.build_baseline_table(comparison, f"{stems[comparison]}-baselines"))
    for title, list_items in (
        ("Setup and caveats", _list_setup_and_warnings),
        ("What to try next", build_advice),
    ):
        items = {comparison: list_items(comparison) for comparison in headlines}
        blocks.append(Bullets(_merge_items(items), title))
    blocks = [block for block in blocks if not isinstance(block, Bullets) or block.items]
    return Section(SUMMARY_TITLE, blocks, _format_note(*headlines))


def _merge_items(items: dict[Comparison, list[str]]) -> list[str]:
    """List common items once, and prefix the others with the test set that they apply to."""
    merged = [
        item if all(item in other for other in items.values()) else f"{comparison.label}: {item}"
        for comparison, own_items in items.items()
        for item in own_items
    ]
    return list(dict.fromkeys(merged))


def _build_headline_blocks(
    comparison: Comparison, stem: str, headlines: list[Comparison]
) -> Iterator[tuple[str, list[Block]]]:
    yield "Choose a system", list(_build_selector_blocks(comparison, headlines))
    yield "Accuracy", list(_build_accuracy_blocks(comparison, stem))
    yield "Latency", list(_build_latency_blocks(comparison, stem))
    yield "Conditions", list(build_condition_blocks(comparison, stem))
    yield "Groups", list(build_group_blocks(comparison, stem))
    if comparison.factors:
        table = tables.build_configuration_table(comparison, stem)
        yield "Factors", [*_build_factor_blocks(comparison, stem), table]
    if comparison.trained_systems:
        yield "Training", list(_build_training_blocks(comparison, stem))
    yield "Error analysis", list(build_diagnosis(comparison, stem))


def _build_selector_blocks(comparison: Comparison, siblings: list[Comparison]) -> Iterator[Block]:
    """`siblings` are the comparisons of the same study, which the command must tell apart."""
    candidates = selection.serialize_candidates(comparison)
    if len(candidates) < 2:
        return
    arguments = ["harness", "select", "REPORT_DIRECTORY", "--study", comparison.study]
    if len({other.key.corpus for other in siblings}) > 1:
        arguments += ["--corpus", comparison.key.corpus]
    if len({other.test_set for other in siblings}) > 1:
        arguments += ["--test-set", comparison.test_set]
    text = selection.describe_selection(selection.select_system(comparison), comparison)
    yield Selector(candidates, text, f"{shlex.join(arguments)} --max-delay-ms N --max-rtf X")


def _build_accuracy_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    if comparison.ranked:
        has_choice = len(comparison.candidates) > len(comparison.contenders)
        yield FigureBlock(
            f"{stem}-errors",
            f"Test error on {comparison.label}",
            "Confidence intervals cover the variance between speakers and, if there are several, "
            "between seeds, which the small ticks show."
            + (" Each family has the settings that dev chose." if has_choice else ""),
            partial(ranking.draw_error_rates, comparison),
        )
    if tests := comparison.pairwise_tests:
        yield FigureBlock(
            f"{stem}-pairs",
            f"Points of {comparison.metric_name} by which the row beats the column, on "
            f"{comparison.label}",
            "Two systems with overlapping intervals can still differ significantly, because the "
            "test is paired by speaker.",
            partial(ranking.draw_pairwise_tests, comparison),
        )
        yield tables.build_difference_table(tests, f"{stem}-differences", "all pairs")
    if tests := comparison.baseline_tests:
        subject = "each baseline against each trained system"
        yield tables.build_difference_table(tests, f"{stem}-baseline-differences", subject)


def _build_latency_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    if not (systems := delay.list_timed_systems(comparison)):
        return
    caption = "No system has both a lower delay and a lower error than one on the dashed line."
    if comparison.factors:
        caption = f"Each point is one configuration. {caption}"
    if len(systems) > delay.MAX_POINTS_WITH_INTERVALS:
        caption += " Only those, and dev's choice for each family, have intervals drawn."
    if comparison.ranked_baselines:
        caption += " Baselines do not count for the line."
    yield FigureBlock(
        f"{stem}-delay",
        f"Error against emission latency on {comparison.label}",
        caption,
        partial(delay.draw_error_against_delay, comparison),
    )
    yield tables.build_latency_table(comparison, f"{stem}-latency")


def _build_factor_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    for factor in comparison.factors:
        if any(s.scored_runs and s.factors.get(factor) is not None for s in comparison.candidates):
            yield build_factor_figure(comparison, factor, f"{stem}-by-{format_slug(factor)}")


def _build_training_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    if any(run.curve for run in comparison.runs):
        yield FigureBlock(
            f"{stem}-curves",
            f"Learning curves on {comparison.label}",
            "Dev error during training, against audio and against time, with a line for each run.",
            partial(draw_learning_curves, comparison),
        )
    yield tables.build_training_table(comparison, f"{stem}-aids")


def _build_study_section(comparison: Comparison, stem: str, stated: set[str]) -> Section:
    """`stated` holds the headline's setup and warnings, which are not repeated."""
    has_several_families = len(comparison.contenders) > 1
    if has_several_families or comparison.baselines or not is_usable(comparison):
        lead, *findings = build_summary(comparison)
    else:
        lead = _describe_single_family(comparison)
        findings = []
    stated = stated - set(caveats.list_training_warnings(comparison))
    findings += [text for text in _list_setup_and_warnings(comparison) if text not in stated]
    blocks: list[Block] = [Text(lead), *([Bullets(findings)] if findings else [])]
    blocks += _build_factor_blocks(comparison, stem)
    if comparison.baselines or (has_several_families and not comparison.factors):
        blocks += _build_accuracy_blocks(comparison, stem)
    blocks.append(tables.build_configuration_table(comparison, stem))
    if comparison.baselines:
        blocks.append(tables.build_baseline_table(comparison, f"{stem}-baselines"))
    blocks += build_condition_blocks(comparison, stem)
    blocks += build_group_blocks(comparison, stem)
    blocks += build_brief_diagnosis(comparison, stem)
    title = f"Study {comparison.study}: {comparison.label}"
    return Section(title, blocks, _format_note(comparison), is_collapsed=True)


def _describe_single_family(comparison: Comparison) -> str:
    result = selection.select_system(comparison)
    best = result.best or comparison.ranked[0]
    error_rate = format_error_rate(best, comparison)
    if result.candidate_count == 1:
        return f"{best.label} has {error_rate} on test."
    other_count = result.candidate_count - 1
    return (
        f"The dev set chooses {best.label}, which has {error_rate} on test. It is significantly "
        f"better than {other_count - len(result.tied) or 'none'} of the "
        f"{format_count(other_count, 'other configuration')}."
    )
