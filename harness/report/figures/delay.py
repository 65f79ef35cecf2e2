"""Error against emission latency."""

import statistics
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.report.comparison import Comparison, compute_pareto_front
from harness.report.figures.ranking import compute_error_bars
from harness.report.figures.style import (
    add_legend,
    create_figure,
    format_error_axis_label,
    get_family_style,
    get_system_styles,
)
from harness.report.systems import System

MAX_POINTS_WITH_INTERVALS = 40
# A system is on the second panel if its delay exceeds the streaming median by both of these.
MIN_OUTLIER_RATIO = 2.0
MIN_OUTLIER_GAP_MS = 300.0
MIN_AXIS_MARGIN_MS = 20.0


def list_timed_systems(comparison: Comparison) -> dict[System, float]:
    """Return the delay of each converged configuration and baseline that has one."""
    return {
        system: system.delay_ms
        for system in [*comparison.candidates, *comparison.baselines]
        if system.converged_runs and system.delay_ms is not None
    }


def split_delay_ranges(delays: dict[System, float]) -> list[tuple[float, float]]:
    """Return the delay range of the streaming systems and, apart, that of any slower systems."""
    streaming = [delay for system, delay in delays.items() if system.is_streaming]
    median = statistics.median(streaming or delays.values())
    limit = max(MIN_OUTLIER_RATIO * median, median + MIN_OUTLIER_GAP_MS)
    split = max(delay for delay in streaming or delays.values() if delay <= limit)
    groups = (
        [delay for delay in delays.values() if delay <= split],
        [delay for delay in delays.values() if delay > split],
    )
    return [(min(group), max(group)) for group in groups if group]


def draw_error_against_delay(comparison: Comparison) -> Figure:
    """Draw each system at its delay and error, on an x axis that is broken after the fast ones."""
    delays = list_timed_systems(comparison)
    ranges = split_delay_ranges(delays)
    figure, panels = create_figure(
        3.2, len(ranges), sharey=True, width_ratios=[3, 1][: len(ranges)]
    )
    points = [(d, s.error_rate) for s, d in delays.items() if s not in comparison.baselines]
    front = compute_pareto_front(points)
    has_few_points = len(delays) <= MAX_POINTS_WITH_INTERVALS
    baseline_styles = get_system_styles([s for s in delays if s.is_baseline])
    handles: dict[str, Any] = {}
    for system, delay in delays.items():
        is_notable = system in comparison.contenders or (delay, system.error_rate) in front
        style = baseline_styles.get(system) or get_family_style(system.family)
        style["linestyle"] = "none"
        handle = panels[delay > ranges[0][1]].errorbar(
            delay,
            system.error_rate,
            compute_error_bars(system) if has_few_points or is_notable else None,
            markersize=8 if has_few_points else 4,
            markerfacecolor=None if system.is_streaming else "white",
            elinewidth=0.8,
            **style,
        )
        handles.setdefault(system.label if system.is_baseline else system.name, handle.lines[0])
    for axes, (low, high) in zip(panels, ranges, strict=True):
        is_main = axes is panels[0]
        margin = max((high - low) * (0.06 if is_main else 0.25), MIN_AXIS_MARGIN_MS)
        axes.set_xlim(low - margin, high + margin)
        axes.xaxis.set_major_locator(MaxNLocator(7 if is_main else 3, steps=[1, 2, 5, 10]))
        if front:
            handles["Pareto front"] = _draw_front(axes, front)
    has_offline = not all(system.is_streaming for system in delays)
    panels[0].set(
        xlabel="Median word delay (ms)" + ("; hollow markers do not stream" if has_offline else ""),
        ylabel=format_error_axis_label(comparison.metric_name),
        ylim=(max(panels[0].get_ylim()[0], 0), None),
    )
    for axes in panels[1:]:
        axes.set(xlabel="Longer delays (ms)", facecolor="#F7F7F7")
    add_legend(figure, handles)
    return figure


def _draw_front(axes: Axes, front: list[tuple[float, float]]) -> Any:
    delays, rates = zip(*front, strict=True)
    right = max(axes.get_xlim()[1], delays[-1])
    style: dict[str, Any] = {"color": "#777777", "linestyle": "--", "zorder": 1}
    return axes.step([*delays, right], [*rates, rates[-1]], where="post", **style)[0]
