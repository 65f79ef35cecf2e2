"""The progress of a run, and its default reporter. Importing this needs no torch."""

import logging
import time
from dataclasses import dataclass

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class JobProgress:
    """A running job. `metrics` is its latest training loss and dev error, as text."""

    title: str
    fraction: float
    metrics: str

    @property
    def description(self) -> str:
        return f"{self.title}: {self.metrics}" if self.metrics else self.title


@dataclass(frozen=True)
class RunProgress:
    """All jobs of a run. `fraction` weights each job by its estimated time."""

    finished_count: int
    total_count: int
    fraction: float
    seconds_left: float | None
    running_jobs: list[JobProgress]

    @property
    def description(self) -> str:
        estimate = f", about {format_duration(self.seconds_left)} left" if self.seconds_left else ""
        return f"{self.finished_count} of {self.total_count} models done{estimate}"


class ProgressReporter:
    """Logs the progress once every `LOG_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._log_time = time.monotonic()

    def report_progress(self, progress: RunProgress) -> None:
        """Receive the current `progress`. The coordinator calls this about once a second."""
        if time.monotonic() - self._log_time >= LOG_INTERVAL_SECONDS:
            self._log_time = time.monotonic()
            logger.info("%s", progress.description)
            for job in progress.running_jobs:
                logger.info("[%.0f%% done] %s", 100 * job.fraction, job.description)


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest of s, min and h that keeps two significant digits."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
