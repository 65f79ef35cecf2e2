"""The error rates of the ranked systems, and their pairwise differences."""

import textwrap

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from harness.report.comparison import Comparison
from harness.report.figures.style import (
    add_legend,
    create_figure,
    format_error_axis_label,
    get_family_style,
    truncate_label,
)
from harness.report.significance import Verdict
from harness.report.systems import System

MAX_LABEL_LENGTH = 44
# The fill color, the mark after the number, and the legend text of each verdict.
_VERDICT_STYLES = {
    Verdict.DIFFERS: ("#44546A", "*", "* differs significantly"),
    Verdict.EQUIVALENT: ("#BFDCEF", "=", "= within one point"),
    Verdict.UNDECIDED: ("#EEEEEE", "", "undecided"),
}


def compute_error_bars(system: System) -> list[list[float]]:
    """Return the [2, 1] distances from the error rate to the bounds of its interval."""
    low, high = system.interval
    return [[system.error_rate - low], [high - system.error_rate]]


def get_axis_label(system: System) -> str:
    return truncate_label(system.label if system.is_baseline else system.name, MAX_LABEL_LENGTH)


def draw_error_rates(comparison: Comparison) -> Figure:
    """Draw a row for each ranked system and, on a gray band below them, for each baseline."""
    systems = [*comparison.ranked, *comparison.ranked_baselines]
    figure, (axes,) = create_figure(0.8 + 0.3 * len(systems))
    for row, system in enumerate(systems):
        style = get_family_style(system.family)
        bars = compute_error_bars(system)
        axes.errorbar(system.error_rate, row, xerr=bars, capsize=3, markersize=7, **style)
        if len(system.converged_runs) > 1:
            seed_rates = [run.result[system.metric] for run in system.converged_runs]
            axes.plot(seed_rates, [row + 0.3] * len(seed_rates), "|", color=style["color"])
    labels = [
        f"{get_axis_label(system)}{' (offline)' if system.is_offline else ''}"
        f"  {system.error_rate:.1f}"
        for system in systems
    ]
    axes.set_yticks(range(len(systems)), labels)
    bottom = len(systems) - 0.4
    if comparison.ranked_baselines:
        band = axes.axhspan(len(comparison.ranked) - 0.5, bottom, color="#F0F0F0", zorder=0)
        add_legend(figure, {"Baselines, with other training data and budgets": band})
    axes.set(xlabel=format_error_axis_label(comparison.metric_name), ylim=(bottom, -0.6))
    axes.set_xlim(left=0)
    return figure


def draw_pairwise_tests(comparison: Comparison) -> Figure:
    """Draw the upper triangle of differences, colored by verdict."""
    ranked = comparison.ranked
    size = len(ranked) - 1
    figure, (axes,) = create_figure(0.7 + 0.33 * size)
    verdict_indices = np.full((size, size), np.nan)
    for test in comparison.pairwise_tests:
        row = ranked.index(test.better)
        column = ranked.index(test.worse) - 1
        verdict_indices[row, column] = list(_VERDICT_STYLES).index(test.verdict)
        text = f"{test.difference.points:.1f} {_VERDICT_STYLES[test.verdict][1]}".strip()
        color = "white" if test.is_significant else "#222222"
        axes.text(column, row, text, ha="center", va="center", color=color, in_layout=False)
    colors = ListedColormap([color for color, _, _ in _VERDICT_STYLES.values()])
    edges = np.arange(size + 1) - 0.5
    axes.pcolormesh(edges, edges, verdict_indices, cmap=colors, vmin=0, vmax=2, edgecolors="white")
    labels = [get_axis_label(system) for system in ranked]
    line_length = 64 // size
    if max(len(word) for label in labels[1:] for word in label.split()) <= line_length:
        axes.set_xticks(range(size), [textwrap.fill(label, line_length) for label in labels[1:]])
    else:
        axes.set_xticks(range(size), labels[1:], rotation=25, ha="right", rotation_mode="anchor")
        figure.set_figheight(figure.get_figheight() + 0.03 * max(map(len, labels[1:])))
    axes.set_yticks(range(size), labels[:-1])
    axes.invert_yaxis()
    axes.grid(False)
    axes.set_frame_on(False)
    add_legend(figure, {text: Patch(color=color) for color, _, text in _VERDICT_STYLES.values()})
    return figure
