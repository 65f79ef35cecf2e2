"""Error and delay against one factor, for any factor."""

import textwrap
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.comparison import Comparison, is_ordered, list_levels, list_varying_factors
from harness.report.document import FigureBlock
from harness.report.figures.breakdown import MISSING_ESTIMATE
from harness.report.figures.style import (
    Style,
    add_legend,
    compute_x_offsets,
    create_figure,
    format_error_axis_label,
    get_family_style,
    get_level_styles,
    set_category_ticks,
)
from harness.report.names import (
    capitalize_first,
    format_factor_label,
    format_level,
    get_factor_name,
    join_with_and,
)
from harness.report.systems import System, select_best_on_dev

MAX_LINES = 8
MAX_TICKS = 12
MAX_TICK_LENGTH = 18
PANEL_WIDTH = 3.0  # inches
PANEL_HEIGHT = 2.9


def build_factor_figure(comparison: Comparison, factor: str, name: str) -> FigureBlock:
    """Return the figure of `factor`, with a line for each family or level of a second factor."""
    systems = [s for s in comparison.candidates if s.factors.get(factor) is not None]
    other_factors = [other for other in list_varying_factors(systems) if other != factor]
    line_factor = None
    is_one_family = len({system.name for system in systems}) == 1
    if is_one_family:
        small_factors = (f for f in other_factors if len(list_levels(systems, f)) <= MAX_LINES)
        line_factor = next(small_factors, None)

    caption = f"The effect of the setting {factor}."
    numbered_levels = _number_long_levels(factor, list_levels(systems, factor))
    caption += "".join(f" {number} {text}." for number, text in numbered_levels.items())
    if hidden_factors := [other for other in other_factors if other != line_factor]:
        caption += f" At each point dev chose {join_with_and(hidden_factors)}."
    if not all(system.converged_runs for system in systems):
        caption += " A cross on the top edge marks a configuration that did not converge."
    title = f"{capitalize_first(get_factor_name(factor))} on {comparison.label}"
    draw = partial(_draw_factor, comparison, systems, factor, line_factor)
    return FigureBlock(name, title, caption, draw)


def _number_long_levels(factor: str, levels: list[Any]) -> dict[str, str]:
    """Return numbers that replace the levels on the axis, or nothing if all levels are short."""
    texts = [format_level(factor, level) for level in levels]
    if max(map(len, texts)) <= MAX_TICK_LENGTH:
        return {}
    return {f"({index + 1})": text for index, text in enumerate(texts)}


def _draw_factor(
    comparison: Comparison, systems: list[System], factor: str, line_factor: str | None
) -> Figure:
    def get_line_label(system: System) -> str:
        if line_factor is None:
            return system.name
        return format_level(line_factor, system.factors.get(line_factor)) or "not applicable"

    levels = list_levels(systems, factor)
    scored_systems = [system for system in systems if system.scored_runs]
    points = select_best_on_dev(scored_systems, lambda s: (get_line_label(s), s.factors[factor]))
    styles = {label: get_family_style(system.family) for (label, _), system in points.items()}
    if line_factor or systems[0].is_baseline:
        styles = dict(zip(styles, get_level_styles(len(styles)), strict=True))
    figure, panels = create_figure(PANEL_HEIGHT, column_count=2)
    handles = {}
    for (label, style), offset in zip(styles.items(), compute_x_offsets(len(styles)), strict=True):
        line = {
            index + offset: points[label, level]
            for index, level in enumerate(levels)
            if (label, level) in points
        }
        line_style = style if is_ordered(levels) else style | {"linestyle": "none"}
        handles[label] = _draw_line(panels, line, line_style)
    for axes in panels:
        figure.set_figheight(PANEL_HEIGHT + _label_levels(axes, factor, levels))
        axes.update_datalim([(0, 0), (0, 1)])  # keeps zero in view
        axes.autoscale_view()
    panels[0].set(ylabel=format_error_axis_label(comparison.metric_name), ylim=(0, None))
    panels[1].set(ylabel="Median word delay (ms),\nwith a bar to the 90th percentile")
    legend_title = line_factor and f"{systems[0].name}: {format_factor_label(line_factor)}"
    add_legend(figure, handles, legend_title and legend_title.replace(f": {systems[0].name}", ":"))
    return figure


def _draw_line(panels: list[Axes], points: dict[float, System], style: Style) -> Any:
    """Draw `points`, keyed by x position. One that did not converge is a cross on the top edge."""
    error_axes, delay_axes = panels
    positions = list(points)
    systems = points.values()
    rate, low, high = np.array(
        [(s.error_rate, *s.interval) if s.converged_runs else MISSING_ESTIMATE for s in systems]
    ).T
    bars = error_axes.errorbar(positions, rate, [rate - low, high - rate], elinewidth=0.7, **style)
    median, p90 = (
        np.array([s.compute_mean(column) if s.converged_runs else None for s in systems], float)
        for column in ("delay_p50_ms", "delay_p90_ms")
    )
    delay_axes.errorbar(positions, median, [0 * median, p90 - median], elinewidth=0.7, **style)
    if failed_positions := [x for x, system in points.items() if not system.converged_runs]:
        error_axes.plot(
            failed_positions,
            [1] * len(failed_positions),
            "x",
            color=style["color"],
            markeredgewidth=1.5,
            transform=error_axes.get_xaxis_transform(),
            clip_on=False,
        )
    return bars.lines[0]


def _label_levels(axes: Axes, factor: str, levels: list[Any]) -> float:
    """Label the x axis, and return the additional height that its labels need."""
    positions = range(0, len(levels), -(-len(levels) // MAX_TICKS))
    texts = list(_number_long_levels(factor, levels)) or [format_level(factor, v) for v in levels]
    axes.set(xlabel=textwrap.fill(format_factor_label(factor), 40), xlim=(-0.5, len(levels) - 0.5))
    return set_category_ticks(axes, positions, [texts[index] for index in positions], PANEL_WIDTH)
