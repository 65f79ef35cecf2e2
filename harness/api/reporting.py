"""Render a saved report again, or select a system from it."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from harness.errors import InputError
from harness.report.comparison import Comparison, build_comparisons
from harness.report.selection import Selection, select_system
from harness.results import ExperimentResults, find_report_directories


def redraw_reports(
    directories: list[Path], workdir: Path, include_audio: bool | None = None
) -> Iterator[Path]:
    """Render reports from their saved tables, in parallel, and yield the path of each page.

    Args:
        directories: The report directories. Empty means all those in `workdir`.
        workdir: The directory that holds reports/ and the prepared corpora.
        include_audio: Whether these reports may hold audio, in later renderings too. None keeps
            each report's setting.
    """
    directories = list({path.resolve(): path for path in directories}.values())
    if not (directories := directories or find_report_directories(workdir)):
        raise InputError(
            f"There are no reports in {workdir / 'reports'}. Start with: harness run quickstart"
        )
    # Imported before the workers fork, and not by `select_from_report`, which needs no matplotlib.
    import harness.report.render  # noqa: F401

    redraw = partial(_redraw_report, workdir=workdir, include_audio=include_audio)
    with ProcessPoolExecutor(min(len(directories), os.cpu_count() or 1)) as pool:
        yield from pool.map(redraw, directories)


def select_from_report(
    directory: Path,
    max_delay_ms: float | None = None,
    max_rtf: float | None = None,
    study: str | None = None,
    corpus: str | None = None,
    test_set: str | None = None,
) -> tuple[Selection, Comparison]:
    """Return the best system within the limits, and the comparison that it was selected from.

    Args:
        directory: The report directory.
        max_delay_ms: The limit on the median word delay, or None.
        max_rtf: The limit on the real-time factor, or None.
        study: The study. The default is the headline study.
        corpus: The corpus, in a study of several. The default is the first.
        test_set: The test set. The default is the first.
    """
    if max_delay_ms is not None and math.isnan(max_delay_ms):
        raise InputError("--max-delay-ms is nan; expected a number of milliseconds.")
    if max_rtf is not None and not max_rtf >= 0:
        raise InputError(f"--max-rtf is {max_rtf:g}; expected a number that is not negative.")
    comparisons = build_comparisons(ExperimentResults.load(directory))
    if not comparisons:
        raise InputError(f"{directory} has no speech recognition results to select from.")
    for option, expected, get_name in (
        ("--study", study, lambda comparison: comparison.study),
        ("--corpus", corpus, lambda comparison: comparison.key.corpus),
        ("--test-set", test_set, lambda comparison: comparison.test_set),
    ):
        names = list(dict.fromkeys(map(get_name, comparisons)))
        if expected is not None and expected not in names:
            raise InputError(f"{option} is '{expected}'; {directory} has {', '.join(names)}.")
        comparisons = [c for c in comparisons if expected in (None, get_name(c))]
    return select_system(comparisons[0], max_delay_ms, max_rtf), comparisons[0]


def _redraw_report(directory: Path, workdir: Path, include_audio: bool | None) -> Path:
    from harness.report.audio import NO_AUDIO_MARKER
    from harness.report.render import PAGE_FILE, render_report

    results = ExperimentResults.load(directory)
    is_in_workdir = any(parent.name == "reports" for parent in directory.resolve().parents)
    if include_audio:
        (directory / NO_AUDIO_MARKER).unlink(missing_ok=True)
    elif include_audio is not None:
        (directory / NO_AUDIO_MARKER).touch()
    render_report(results, directory, None if is_in_workdir else workdir)
    return directory / PAGE_FILE
