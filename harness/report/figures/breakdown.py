"""Error rates by category: utterance duration, speaker, test condition or group."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from harness.metrics.edits import get_errors_and_lengths
from harness.metrics.uncertainty import ErrorCounts, compute_confidence_interval
from harness.report.comparison import Comparison
from harness.report.figures.ranking import get_axis_label
from harness.report.figures.style import (
    FIGURE_WIDTH,
    add_legend,
    compute_x_offsets,
    create_figure,
    format_error_axis_label,
    get_system_styles,
    set_category_ticks,
    truncate_label,
)
from harness.report.systems import System

DURATION_GROUP_COUNT = 5
MAX_SPEAKERS = 24
MAX_CATEGORY_LENGTH = 24
MAX_SPEAKER_LENGTH = 16


class Estimate(NamedTuple):
    """An error rate and the bounds of its confidence interval, in percent."""

    rate: float
    low: float
    high: float


MISSING_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def estimate_error_rate(errors: ErrorCounts) -> Estimate:
    return Estimate(errors.rate, *compute_confidence_interval(errors))


def draw_estimates(
    comparison: Comparison,
    estimates: dict[System, dict[str, Estimate]],
    categories: list[str],
    axis_label: str,
    is_ordered: bool = False,
) -> Figure:
    """Draw each system's estimate in each of `categories`, joined by lines if `is_ordered`."""
    figure, (axes,) = create_figure(2.9)
    styles = get_system_styles(list(estimates))
    handles = {}
    for (system, style), offset in zip(styles.items(), compute_x_offsets(len(styles)), strict=True):
        values = [estimates[system].get(category, MISSING_ESTIMATE) for category in categories]
        rate, low, high = np.array(values).T
        if not is_ordered:
            style["linestyle"] = "none"
        handles[system.label] = axes.errorbar(
            np.arange(len(categories)) + offset,
            rate,
            [rate - low, high - rate],
            elinewidth=0.6,
            linewidth=1,
            **style,
        ).lines[0]
    labels = [truncate_label(category, MAX_CATEGORY_LENGTH) for category in categories]
    label_height = set_category_ticks(axes, range(len(labels)), labels, FIGURE_WIDTH - 1)
    figure.set_figheight(figure.get_figheight() + label_height)
    axes.set(xlabel=truncate_label(axis_label, 80), xlim=(-0.5, len(labels) - 0.5))
    axes.set(ylabel=format_error_axis_label(comparison.metric_name), ylim=(0, None))
    add_legend(figure, handles)
    return figure


def draw_duration_errors(comparison: Comparison, systems: list[System]) -> Figure:
    def get_duration_ranges(table: pd.DataFrame) -> pd.Series:
        seconds = table["seconds"]
        groups = (seconds.rank(pct=True) * DURATION_GROUP_COUNT - 1e-9).astype(int)
        bounds = seconds.groupby(groups).agg(["min", "max"]).itertuples()
        return groups.map({group: f"{low:.1f} to {high:.1f}" for group, low, high in bounds})

    estimates = {
        system: {
            group: estimate_error_rate(errors)
            for group, errors in system.compute_group_errors(get_duration_ranges).items()
        }
        for system in systems
    }
    utterances = systems[0].scored_runs[0].utterances[["seconds"]].sort_values("seconds")
    categories = list(get_duration_ranges(utterances).unique())
    label = "Utterance duration (s)"
    return draw_estimates(comparison, estimates, categories, label, is_ordered=True)


def draw_speaker_errors(systems: list[System]) -> Figure:
    rates = pd.DataFrame([_compute_speaker_rates(system) for system in systems])
    rates = rates[rates.mean().nlargest(MAX_SPEAKERS).index]
    figure, (axes,) = create_figure(1.4 + 0.25 * len(systems))
    values = rates.to_numpy()
    maximum = max(values.max(), 1)
    edges = [np.arange(count + 1) - 0.5 for count in reversed(values.shape)]
    axes.pcolormesh(*edges, values, cmap="Greys", vmin=0, vmax=maximum, edgecolors="white")
    for (row, column), value in np.ndenumerate(values):
        color = "white" if value > 0.55 * maximum else "#222222"
        axes.text(
            column, row, f"{value:.0f}", ha="center", va="center", size=7, color=color
        ).set_in_layout(False)
    speakers = [truncate_label(name or "(unnamed)", MAX_SPEAKER_LENGTH) for name in rates.columns]
    axes.set_xticks(
        range(len(speakers)), speakers, rotation=50, ha="right", rotation_mode="anchor", size=7
    )
    axes.set_yticks(range(len(systems)), [truncate_label(get_axis_label(s), 24) for s in systems])
    axes.invert_yaxis()
    axes.grid(False)
    axes.set(xlabel="Speaker", frame_on=False)
    return figure


def _compute_speaker_rates(system: System) -> pd.Series:
    errors, lengths = get_errors_and_lengths(system.utterances, system.metric)
    speakers = system.utterances["speaker"]
    return 100 * errors.groupby(speakers).sum() / lengths.groupby(speakers).sum().clip(lower=1)
