"""The keyword spotting sections. They span studies, because a detector has a smaller budget."""

from collections import defaultdict
from functools import partial
from typing import Any

import pandas as pd

from harness.report.document import FigureBlock, Section, Table, Text
from harness.report.figures.trigger import (
    DELAY_COLUMN,
    FALSE_ALARM_COLUMN,
    MISS_COLUMN,
    Detector,
    draw_detection_curves,
)
from harness.report.names import format_number, format_settings, get_family_name
from harness.results import ExperimentResults


def build_trigger_sections(results: ExperimentResults) -> list[Section]:
    """Return a section for each keyword and test set."""
    points: dict[tuple[str, str], dict[tuple[str, str, Any], list[Any]]] = defaultdict(
        lambda: defaultdict(list)
    )
    notes = {}
    for entry in results.entries:
        if not (trigger := entry.details.get("trigger")):
            continue
        corpus = entry.details["corpus"]
        # A detection curve is measured once, under the first condition.
        first_rows = {row["test_set"]: row for row in reversed(entry.results)}
        for test_set, row in reversed(first_rows.items()):
            corpus_label = f"{row['corpus']}, {test_set}"
            corpus_label += " (synthetic speech)" if corpus["synthetic"] else ""
            settings = format_settings(entry.factors, row["family"])
            label = get_family_name(row["family"]) + (f" ({settings})" if settings else "")
            label += "" if row["status"] == "ok" else " (not converged)"
            detector = (row["family"], label, row["parameters"])
            points[trigger["word"], corpus_label][detector] += trigger["curves"][test_set]
            notes[corpus_label] = " ".join(corpus["notes"])
    sections = []
    for index, ((word, corpus_label), detector_points) in enumerate(points.items()):
        detectors = [
            Detector(*detector, pd.DataFrame(rows, dtype=float).groupby("bias").mean())
            for detector, rows in detector_points.items()
        ]
        name = f"trigger_{index + 1}" if index else "trigger"
        sections.append(_build_section(word, corpus_label, detectors, name, notes[corpus_label]))
    return sections


def _format_row(detector: Detector) -> dict[str, str]:
    point = detector.curve.loc[0]
    delay_ms = None if pd.isna(point[DELAY_COLUMN]) else point[DELAY_COLUMN]
    return {
        "System": detector.label,
        "Parameters": format_number(detector.parameters),
        "Miss rate (%)": format_number(point[MISS_COLUMN], 1),
        "False alarms per hour": format_number(point[FALSE_ALARM_COLUMN], 1),
        "Median delay (ms)": format_number(delay_ms),
    }


def _build_section(
    word: str, corpus_label: str, detectors: list[Detector], name: str, note: str
) -> Section:
    occurrences, seconds = detectors[0].curve.loc[0, ["spoken", "seconds"]]
    resolution = Text(
        f"The keyword occurs {occurrences:.0f} times in {seconds / 60:.1f} minutes, so one miss is "
        f"{100 / occurrences:.1f}% and one false alarm is {3600 / seconds:.1f} per hour."
    )
    figure = FigureBlock(
        name,
        f"Keyword spotting of '{word}' on {corpus_label}",
        "Each line varies one system's threshold. The large marker is the system as trained.",
        partial(draw_detection_curves, detectors),
    )
    caption = "Each system as trained, with the delay from the end of the keyword."
    table = Table(name, caption, list(map(_format_row, detectors)), ("System",))
    return Section(f"Trigger word '{word}': {corpus_label}", [resolution, figure, table], note)
