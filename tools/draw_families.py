"""Draw the manual's sketch of each family: python tools/draw_families.py docs/figures

Each shows one alignment of "see" with nine frames. They are illustrations, not a model's output.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import matplotlib
import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.figures.style import THEME, get_family_style

LABELS = "see"
FRAME_COUNT = 9
BLANK = "–"
LABEL_CENTERS = np.array([[1.5], [4.0], [6.5]])  # the frames at which the labels are spoken
CTC_PATH = np.array([-1, 0, 0, 1, 1, -1, 2, -1, -1])  # the label index of each frame, or -1


def draw_weights(axes: Axes, color: str, weights: np.ndarray, row_names: list[str]) -> None:
    """Draw [rows, frames] `weights` between 0 and 1 as a heat map."""
    colormap = seaborn.blend_palette(["white", color], as_cmap=True)
    axes.pcolormesh(weights, cmap=colormap, vmin=0, vmax=1, edgecolors="#DDDDDD", linewidth=0.5)
    axes.set_yticks(np.arange(len(row_names)) + 0.5, row_names)


def write_symbols(axes: Axes, symbols: list[str], step_frames: int = 1) -> None:
    """Write each step's entry of `symbols` above its `step_frames` frames."""
    for step, text in enumerate(symbols):
        position = ((step + 0.5) * step_frames / FRAME_COUNT, 1.04)
        axes.text(*position, text, ha="center", transform=axes.transAxes)


def draw_lattice(axes: Axes, color: str, node_positions: np.ndarray, path: list[tuple]) -> None:
    """Draw nodes at each of `node_positions`, and a `path` of (frame, label count) points."""
    nodes = np.meshgrid(node_positions, range(len(LABELS) + 1))
    axes.plot(*nodes, "o", color="#CCCCCC", markersize=3, clip_on=False)
    axes.plot(*zip(*path, strict=True), color=color, linewidth=2.5, clip_on=False)
    axes.set_yticks(np.arange(len(LABELS)) + 0.5, LABELS)


def draw_transducer_path(axes: Axes, color: str, steps: list[str], step_frames: int = 1) -> None:
    """Draw a path on which each step emits its labels in `steps`, and then a blank."""
    path = [(0.0, 0)]
    for step, labels in enumerate(steps):
        label_count = path[-1][1]
        center = (step + 0.5) * step_frames
        path += [(center, label_count), (center, label_count + len(labels))]
        path.append(((step + 1) * step_frames, label_count + len(labels)))
    draw_lattice(axes, color, np.arange(0, FRAME_COUNT, step_frames) + step_frames / 2, path)
    write_symbols(axes, [" ".join(labels + BLANK) for labels in steps], step_frames)


def draw_ctc(axes: Axes, color: str) -> None:
    draw_weights(axes, color, np.arange(len(LABELS))[:, None] == CTC_PATH, list(LABELS))
    write_symbols(axes, [LABELS[index] if index >= 0 else BLANK for index in CTC_PATH])


def draw_rna(axes: Axes, color: str) -> None:
    steps = ["", "", "s", "", "", "e", "e", "", ""]
    path = list(enumerate(np.cumsum([0, *map(len, steps)])))
    draw_lattice(axes, color, np.arange(FRAME_COUNT + 1), path)
    write_symbols(axes, [label or BLANK for label in steps])


def draw_rnnt(axes: Axes, color: str) -> None:
    draw_transducer_path(axes, color, ["", "", "s", "", "", "", "ee", "", ""])


def draw_tdt(axes: Axes, color: str) -> None:
    path = [(0.5, 0), (2.5, 0), (5.5, 1), (6.5, 2), (8.5, 3)]
    draw_lattice(axes, color, np.arange(FRAME_COUNT) + 0.5, [*path, (FRAME_COUNT, 3)])
    axes.plot(*zip(*path, strict=True), "o", color=color, markersize=6, clip_on=False)
    write_symbols(axes, [f"{BLANK},2", "", "s,3", "", "", "e,1", "e,2", "", f"{BLANK},1"])


def draw_neural_transducer(axes: Axes, color: str) -> None:
    axes.axvspan(3, 6, color=color, alpha=0.1, linewidth=0)
    draw_transducer_path(axes, color, ["s", "", "ee"], step_frames=3)


def draw_mocha(axes: Axes, color: str) -> None:
    stops = np.array([2, 4, 7])
    lags = stops[:, None] - np.arange(FRAME_COUNT)
    draw_weights(axes, color, 0.8 * (lags == 0) + 0.4 * (lags == 1), list(LABELS))
    arrow = {"arrowstyle": "->", "color": "black"}
    for row, (start, stop) in enumerate(zip([0, *stops[:-1] + 1], stops, strict=True)):
        axes.annotate("", (stop + 0.6, row + 0.5), (start, row + 0.5), arrowprops=arrow)


def draw_las(axes: Axes, color: str) -> None:
    weights = 0.08 + 0.7 * np.exp(-((np.arange(FRAME_COUNT) - LABEL_CENTERS) ** 2) / 2.5)
    draw_weights(axes, color, weights, list(LABELS))


def draw_hybrid(axes: Axes, color: str) -> None:
    draw_las(axes, color)
    peaks = LABEL_CENTERS.round() + 0.5, np.arange(len(LABELS)) + 0.5
    ctc_color = get_family_style("ctc")["color"]
    axes.plot(*peaks, "o", color=ctc_color, markeredgecolor="white", markersize=8)


def draw_two_pass(axes: Axes, color: str) -> None:
    hypotheses = [("see", "–ssee–e––"), ("sea", "–ssee–a––"), ("se", "–sseee–––")]
    is_label = np.array([[symbol != BLANK for symbol in path] for _, path in hypotheses])
    weights = is_label * np.array([[0.8], [0.25], [0.25]])
    draw_weights(axes, color, weights, [text for text, _ in hypotheses])
    for row, (_, path) in enumerate(hypotheses):
        for frame, symbol in enumerate(path):
            axes.text(frame + 0.5, row + 0.5, symbol, ha="center", va="center")
    axes.text(0, 1.04, "CTC's n-best; the decoder picks the last", transform=axes.transAxes)


def draw_hmm(axes: Axes, color: str) -> None:
    states = np.array([0, 1, 1, 2, 3, 3, 3, 4, 4])
    state_names = ["silence", "see 1", "see 2", "see 3", "silence"]
    draw_weights(axes, color, states == np.arange(len(state_names))[:, None], state_names)


SKETCHES: dict[str, Callable[[Axes, str], None]] = {
    "ctc": draw_ctc,
    "rna": draw_rna,
    "rnnt": draw_rnnt,
    "tdt": draw_tdt,
    "neural_transducer": draw_neural_transducer,
    "mocha": draw_mocha,
    "las": draw_las,
    "hybrid": draw_hybrid,
    "two_pass": draw_two_pass,
    "hmm": draw_hmm,
}

if __name__ == "__main__":
    matplotlib.rcParams.update(THEME)
    for family, draw_sketch in SKETCHES.items():
        figure = Figure((3.6, 1.5))
        panel = figure.add_axes((0.16, 0.26, 0.8, 0.6))
        draw_sketch(panel, get_family_style(family)["color"])
        panel.set_xticks(np.arange(FRAME_COUNT) + 0.5, map(str, range(1, FRAME_COUNT + 1)))
        panel.set(xlabel="Frame", xlim=(0, FRAME_COUNT), frame_on=False)
        panel.tick_params(pad=0)
        panel.grid(False)
        figure.savefig(Path(sys.argv[1], f"{family}.png"), dpi=120)
