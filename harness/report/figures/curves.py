"""Learning curves. They omit the loss, which is not comparable across families."""

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from harness.report.comparison import Comparison
from harness.report.figures.style import add_legend, create_figure, get_system_styles
from harness.report.model_fit import list_dev_errors

AXIS_LABELS = {"audio_hours": "Training audio (h)", "seconds": "Training time (s)"}
MAX_CONFIGURATIONS = 8
MIN_PLOTTED_ERROR = 0.1  # a logarithmic axis cannot show zero


def draw_learning_curves(comparison: Comparison) -> Figure:
    """Draw the contenders or, in a small study of one family, all its configurations."""
    figure, panels = create_figure(2.8, column_count=2, sharey=True)
    systems = comparison.contenders
    if len(systems) == 1 and len(comparison.candidates) <= MAX_CONFIGURATIONS:
        systems = comparison.candidates
    handles = {}
    for axes, (column, label) in zip(panels, AXIS_LABELS.items(), strict=True):
        for system, style in get_system_styles(systems).items():
            for run in system.runs:
                usage = [point[column] for point in run.curve]
                errors = [max(e, MIN_PLOTTED_ERROR) for e in list_dev_errors(run, system.metric)]
                (handles[system.label],) = axes.plot(usage, errors, ms=3, linewidth=1, **style)
        axes.set(xlabel=label, xlim=(0, None), yscale="log")
    low, high = panels[0].get_ylim()
    error_axis = panels[0].yaxis
    if high > 2 * low:
        multiples = (1, 2, 5) if high > 10 * low else (1, 1.5, 2, 3, 5, 7)
        error_axis.set_major_locator(LogLocator(subs=multiples))
        error_axis.set_minor_locator(NullLocator())
        error_axis.set_major_formatter(lambda value, _: f"{value:g}")
    else:
        panels[0].set_yscale("linear")
    panels[0].set_ylabel(f"Dev {comparison.metric_name} (%), greedy")
    add_legend(figure, handles)
    return figure
