"""The progress of a run on standard error: bars on a terminal, and log lines otherwise."""

from typing import Self

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from harness.cli.display import STDERR_CONSOLE
from harness.experiment.progress import ProgressReporter, RunProgress

MAX_JOB_BARS = 8


class TerminalProgressReporter(ProgressReporter):
    """While it is entered, Rich prints all output to `sys.stderr` above the bars."""

    def __init__(self) -> None:
        super().__init__()
        self._live = Live(console=STDERR_CONSOLE, transient=True, auto_refresh=False)

    def __enter__(self) -> Self:
        if STDERR_CONSOLE.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def report_progress(self, progress: RunProgress) -> None:
        if not STDERR_CONSOLE.is_terminal:
            super().report_progress(progress)
            return
        bars = Table.grid(padding=(0, 2))
        items = [(progress.fraction, progress.description)]
        items += [(job.fraction, job.description) for job in progress.running_jobs[:MAX_JOB_BARS]]
        for fraction, description in items:
            bars.add_row(ProgressBar(1.0, fraction, width=16), f"{fraction:4.0%}", description)
        self._live.update(bars, refresh=True)
