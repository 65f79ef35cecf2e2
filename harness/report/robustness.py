"""Error rates under each test condition, and in each group of utterances."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from harness.metrics.uncertainty import compute_paired_difference
from harness.report.comparison import Comparison
from harness.report.document import Block, FigureBlock, Table, Text
from harness.report.figures.breakdown import Estimate, draw_estimates, estimate_error_rate
from harness.report.names import (
    capitalize_first,
    format_interval,
    format_number,
    format_slug,
    join_with_and,
)
from harness.report.systems import System
from harness.report.tables import MAX_EXPANDED_ROWS, get_name_header

GROUP_COLUMN_PREFIX = "group."
MISSING_GROUP = "(no value)"
MAX_SYSTEMS = 12  # with more configurations, only each family's best is shown
MAX_FIGURE_GROUPS = 10
MAX_TABLE_GROUPS = 40


def build_condition_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    """Yield each system's error under each condition, and its increase over the main one."""
    variants = {
        system: {
            name: other for name, other in system.other_conditions.items() if other.scored_runs
        }
        for system in _list_systems(comparison)
    }
    variants = {system: others for system, others in variants.items() if others}
    if not variants:
        return
    conditions = list(dict.fromkeys(name for others in variants.values() for name in others))
    yield Text(" ".join(_describe_condition(comparison, variants, name) for name in conditions))
    estimates = {
        system: {
            name: estimate_error_rate(other.errors)
            for name, other in ({comparison.condition: system} | others).items()
        }
        for system, others in variants.items()
    }
    categories = [comparison.condition, *conditions]
    yield FigureBlock(
        f"{stem}-conditions",
        f"Error under each test condition on {comparison.label}",
        "The same test utterances under each condition.",
        partial(draw_estimates, comparison, estimates, categories, "Test condition"),
    )
    header = get_name_header(list(variants))
    rows = [
        {header: system.label, "Condition": condition}
        | _format_estimate(comparison, estimates[system][condition])
        | _format_increase(system, others[condition])
        for condition in conditions
        for system, others in variants.items()
        if condition in others
    ]
    caption = f"Each system's error under each condition, and its increase over {categories[0]}."
    is_collapsed = len(rows) > MAX_EXPANDED_ROWS
    yield Table(f"{stem}-conditions", caption, rows, (header, "Condition"), is_collapsed)


def build_group_blocks(comparison: Comparison, stem: str) -> Iterator[Block]:
    """Yield a figure and a table of error rates for each `evaluation.group_by` column."""
    systems = _list_systems(comparison)
    columns = {system: _list_group_columns(system) for system in systems}
    for column in dict.fromkeys(column for own in columns.values() for column in own):
        grouped_systems = [system for system in systems if column in columns[system]]
        yield from _build_blocks_for_column(comparison, grouped_systems, column, stem)


def _list_systems(comparison: Comparison) -> list[System]:
    has_few = len(comparison.candidates) <= MAX_SYSTEMS
    systems = comparison.candidates if has_few else comparison.contenders
    return [system for system in [*systems, *comparison.baselines] if system.scored_runs]


def _list_group_columns(system: System) -> list[str]:
    """A saved table has the group columns of all trials, with nulls where a trial lacks one."""
    table = system.scored_runs[0].utterances
    return [c for c in table if c.startswith(GROUP_COLUMN_PREFIX) and table[c].notna().any()]


def _describe_condition(
    comparison: Comparison, variants: dict[System, dict[str, System]], condition: str
) -> str:
    increases = {
        system: others[condition].error_rate - system.error_rate
        for system, others in variants.items()
        if condition in others
    }
    extremes = [select(increases, key=lambda s: increases[s]) for select in (min, max)]
    texts = [f"{increases[s]:+.1f} points ({s.label})" for s in dict.fromkeys(extremes)]
    amount = f"between {join_with_and(texts)}" if len(texts) > 1 else texts[0]
    return f"Under {condition}, {comparison.metric_name} changes by {amount}."


def _format_estimate(comparison: Comparison, estimate: Estimate) -> dict[str, str]:
    return {
        f"{comparison.metric_name} (%)": format_number(estimate.rate, 1),
        "95% interval": format_interval(estimate.low, estimate.high),
    }


def _format_increase(system: System, degraded_system: System) -> dict[str, str]:
    difference = compute_paired_difference(degraded_system.errors, system.errors)
    return {
        "Increase (points)": format_number(difference.points, 1),
        "95% interval of increase": format_interval(difference.low, difference.high),
    }


def _build_blocks_for_column(
    comparison: Comparison, systems: list[System], column: str, stem: str
) -> Iterator[Block]:
    def get_groups(table: pd.DataFrame) -> pd.Series:
        return table[column].fillna("").replace("", MISSING_GROUP)

    name = column.removeprefix(GROUP_COLUMN_PREFIX)
    utterances = systems[0].scored_runs[0].utterances
    word_counts = utterances["reference_words"].groupby(get_groups(utterances)).sum()
    groups = list(word_counts[word_counts > 0].nlargest(MAX_TABLE_GROUPS).index)
    estimates = {}
    for system in systems:
        errors = system.compute_group_errors(lambda t: (g := get_groups(t)).where(g.isin(groups)))
        estimates[system] = {group: estimate_error_rate(errors[group]) for group in errors}

    def describe_extent(limit: int) -> str:
        count = len(word_counts)
        return f", for the {limit} largest of {count:,} groups" if count > limit else ""

    file_stem = f"{stem}-group-{format_slug(name)}"
    yield FigureBlock(
        file_stem,
        f"Error by {name} on {comparison.label}",
        f"Error by {name}{describe_extent(MAX_FIGURE_GROUPS)}.",
        partial(
            draw_estimates,
            comparison,
            estimates,
            groups[:MAX_FIGURE_GROUPS],
            capitalize_first(name),
        ),
    )
    header = get_name_header(systems)
    rows = [
        {header: system.label, "Group": group, "Words": format_number(word_counts[group])}
        | _format_estimate(comparison, estimates[system][group])
        for group in groups
        for system in systems
        if group in estimates[system]
    ]
    caption = (
        f"Error by {name}{describe_extent(MAX_TABLE_GROUPS)}. In a group with few speakers the "
        "interval treats utterances as independent, and may be too narrow."
    )
    yield Table(file_stem, caption, rows, (header, "Group"), len(rows) > MAX_EXPANDED_ROWS)
