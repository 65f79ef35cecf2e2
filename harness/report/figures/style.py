"""The theme, colors, markers and layout that all figures have in common."""

import textwrap
import zlib
from collections import Counter
from typing import Any

import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.figures.fonts import register_font_families
from harness.report.names import CATALOG
from harness.report.systems import System

Style = dict[str, Any]  # keyword arguments of `Axes.plot`

MARKERS = "osD^vPXhp"
LINE_STYLES = ("-", "--", "-.", ":")
PLUGIN_COLORS = ("#882255", "#999933", "#332288", "#44AA99")
FIGURE_WIDTH = 7.2  # inches: the text width of a two-column paper
TITLE_LINE_LENGTH = 92
NOTE_LINE_LENGTH = 132
MAX_NOTE_LINES = 5
MAX_LEGEND_LABEL_LENGTH = 90
AXIS_CHARACTERS_PER_INCH = 12

THEME: Any = (
    seaborn.axes_style("whitegrid", {"grid.color": "#E6E6E6"})
    | seaborn.plotting_context("paper")
    | {
        "font.family": register_font_families(),
        "text.parse_math": False,  # a "$" in a user's name is text
        "pdf.fonttype": 42,
        "legend.frameon": False,
        "figure.dpi": 150,
        "savefig.dpi": 150,
    }
)


def get_family_style(family: str) -> Style:
    """Return the color and marker that `family` has in every figure."""
    if family in CATALOG:
        return {"color": CATALOG[family].color, "marker": CATALOG[family].marker}
    return {"color": PLUGIN_COLORS[zlib.crc32(family.encode()) % len(PLUGIN_COLORS)], "marker": "*"}


def get_level_styles(count: int) -> list[Style]:
    """Return styles for the levels of a factor, on a ramp that differs from the family colors."""
    colors = seaborn.color_palette("mako", count + 1)
    return [
        {
            "color": colors[index],
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
        }
        for index in range(count)
    ]


def get_system_styles(systems: list[System]) -> dict[System, Style]:
    """Return a distinct style for each system, in its family's color if there are several."""
    if len(systems) > 1 and len({system.name for system in systems}) == 1:
        return dict(zip(systems, get_level_styles(len(systems)), strict=True))
    styles = {}
    counts = Counter[str]()
    for system in systems:
        style = get_family_style(system.family)
        if index := counts[system.family]:
            markers = MARKERS.replace(style["marker"], "")
            style["marker"] = markers[(index - 1) % len(markers)]
            style["linestyle"] = LINE_STYLES[index % len(LINE_STYLES)]
        styles[system] = style
        counts[system.family] += 1
    return styles


def compute_x_offsets(count: int) -> list[float]:
    """Return offsets that separate the intervals of `count` series with the same x positions."""
    return [(index - (count - 1) / 2) * min(0.08, 0.6 / count) for index in range(count)]


def truncate_label(label: str, max_length: int) -> str:
    """Shorten `label` in the middle, since similar names tend to differ at one of the ends."""
    if len(label) <= max_length:
        return label
    return f"{label[: max_length // 2]}…{label[-((max_length - 1) // 2) :]}"


def create_figure(
    height: float, column_count: int = 1, row_count: int = 1, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `height` inches and its axes. `options` go to `Figure.subplots`."""
    figure = Figure((FIGURE_WIDTH, height), layout="constrained")
    return figure, list(figure.subplots(row_count, column_count, squeeze=False, **options).flat)


def add_header(figure: Figure, title: str, note: str) -> None:
    """Extend `figure` upward with `title` and, in small type below it, `note`."""
    title_lines = textwrap.wrap(title, TITLE_LINE_LENGTH)
    note_lines = textwrap.wrap(note, NOTE_LINE_LENGTH, max_lines=MAX_NOTE_LINES)
    title_height = 0.08 + 0.17 * len(title_lines)
    body_height = figure.get_figheight()
    height = body_height + title_height + 0.125 * len(note_lines)
    figure.set_figheight(height)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, body_height / height))
    figure.text(0.01, 1 - 0.05 / height, "\n".join(title_lines), size=10, va="top")
    note_top = 1 - title_height / height
    figure.text(0.01, note_top, "\n".join(note_lines), size=7, va="top", color="#555555")


def add_legend(figure: Figure, handles: dict[str, Any], title: str | None = None) -> None:
    """Extend `figure` downward with a legend of `handles`, which are keyed by their labels."""
    if not handles:
        return
    labels = [truncate_label(label, MAX_LEGEND_LABEL_LENGTH) for label in handles]
    column_count = max(1, min(4, len(labels), 100 // (max(map(len, labels)) + 6)))
    row_count = -(-len(labels) // column_count) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.18 * row_count)
    figure.legend(
        handles.values(), labels, loc="outside lower center", ncols=column_count, title=title
    )


def set_category_ticks(axes: Axes, positions: range, labels: list[str], width: float) -> float:
    """Label an x axis of `width` inches, with slanted labels if upright ones would overlap.

    Returns:
        The additional height that the labels need, in inches.
    """
    max_length = max(map(len, labels))
    if (max_length + 1) * len(labels) <= AXIS_CHARACTERS_PER_INCH * width:
        axes.set_xticks(positions, labels)
        return 0.0
    axes.set_xticks(positions, labels, rotation=35, ha="right", rotation_mode="anchor")
    return 0.5 * max_length / AXIS_CHARACTERS_PER_INCH


def format_error_axis_label(metric_name: str) -> str:
    return f"{metric_name} (%), with 95% interval"
