"""Each family's alignment of one utterance, under its spectrogram."""

import json
from typing import Any

import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.data.text import split_units
from harness.report.figures.style import create_figure, get_family_style, truncate_label
from harness.report.systems import System

MAX_TICK_LABELS = 8
MAX_TITLE_LENGTH = 100
MAX_STORED_VALUE = 99  # the `picture` column holds integers from 0 to this


def find_example_rows(systems: list[System]) -> dict[System, Any]:
    """Return the row that has an alignment in its `picture` column, for each system with one."""
    tables = {system: system.scored_runs[0].utterances for system in systems}
    return {
        system: row
        for system, table in tables.items()
        if "picture" in table
        for row in table.dropna(subset="picture").itertuples()
    }


def draw_alignments(rows: dict[System, Any]) -> Figure:
    first_row = next(iter(rows.values()))
    figure, (top_panel, *panels) = create_figure(
        1.3 + 0.95 * len(rows), row_count=len(rows) + 1, sharex=True
    )
    picture = json.loads(first_row.picture)
    spectrogram = np.array(picture["spectrogram"])[::-1]
    _draw_matrix(top_panel, spectrogram, picture["spectrogram_ms"], "Greys")
    top_panel.set(yticks=[], ylabel="Mel band")
    word_ends = [] if first_row.reference_ends_s is None else first_row.reference_ends_s
    if 0 < len(word_ends) <= MAX_TICK_LABELS:
        words = split_units(first_row.reference)[: len(word_ends)]
        top_panel.secondary_xaxis("top").set_ticks(word_ends, words, ha="right", size=8)
    else:
        title = truncate_label(first_row.reference, MAX_TITLE_LENGTH)
        top_panel.set_title(title, loc="left", size=8, y=1)
    for axes, (system, row) in zip(panels, rows.items(), strict=True):
        _draw_alignment(axes, system, row)
    for axes in (top_panel, *panels):
        transform = axes.get_xaxis_transform()
        axes.vlines(word_ends, 0, 1, "#555555", ":", linewidth=0.7, transform=transform)
    panels[-1].set(xlabel="Time (s)", xlim=(0, first_row.seconds + 0.15))
    return figure


def _draw_alignment(axes: Axes, system: System, row: Any) -> None:
    picture = json.loads(row.picture)
    labels = picture["labels"]
    if labels:
        color = get_family_style(system.family)["color"]
        colormap = seaborn.blend_palette(["white", color], as_cmap=True)
        _draw_matrix(axes, np.array(picture["weights"]), picture["frame_ms"], colormap)
    has_ticks = len(labels) <= MAX_TICK_LABELS
    tick_labels = labels if has_ticks else []
    axes.set_yticks(np.arange(len(tick_labels)) + 0.5, tick_labels, size=7)
    title = f"{system.name}: {picture['title']}" + ("" if has_ticks else f"  {row.hypothesis}")
    axes.set_title(truncate_label(title, MAX_TITLE_LENGTH), loc="left", size=8, pad=3, y=1)
    word_count = len(row.emitted_s)
    heights = (np.arange(word_count) + 0.5) * len(labels) / max(word_count, 1)
    axes.plot(row.emitted_s, heights, "<", color="black", markersize=4, markerfacecolor="white")


def _draw_matrix(axes: Axes, values: np.ndarray, frame_ms: int, colormap: Any) -> None:
    axes.imshow(
        values,
        colormap,
        aspect="auto",
        interpolation="none",
        extent=(0, values.shape[1] * frame_ms / 1000, len(values), 0),
        vmin=0,
        vmax=MAX_STORED_VALUE,
    )
    axes.grid(False)
