"""Detection curves: miss rate against false alarms."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from harness.report.comparison import compute_pareto_front
from harness.report.figures.style import add_legend, create_figure, get_family_style

MISS_COLUMN = "trigger_misses"
FALSE_ALARM_COLUMN = "trigger_false_alarms_per_hour"
DELAY_COLUMN = "trigger_delay_ms"


@dataclass(frozen=True)
class Detector:
    """A system as a keyword detector. `curve` has the mean over seeds for each threshold bias."""

    family: str
    label: str
    parameters: int
    curve: pd.DataFrame


def draw_detection_curves(detectors: list[Detector]) -> Figure:
    figure, (axes,) = create_figure(3.2)
    handles = {}
    for detector in detectors:
        points = detector.curve[[FALSE_ALARM_COLUMN, MISS_COLUMN]]
        style = get_family_style(detector.family)
        front = compute_pareto_front(list(points.itertuples(index=False, name=None)))
        alarms, misses = zip(*front, strict=True)
        (handles[detector.label],) = axes.step(alarms, misses, where="post", markersize=3, **style)
        axes.plot(*points.loc[0], markersize=9, markerfacecolor="none", **style)
    for set_scale, axis in ((axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis)):
        set_scale("symlog", linthresh=10)
        axis.set_major_formatter(lambda value, _: f"{value:g}")
    right = max(axes.get_xlim()[1], 110)  # keeps a scale if no system has a false alarm
    axes.set(xlabel="False alarms per hour", xlim=(-1, right))
    axes.set(ylabel="Miss rate (%)", ylim=(-1, 110))
    add_legend(figure, handles)
    return figure
