"""Log on a background thread, so that a slow or unreachable server never delays a trial."""

import logging
import threading
from pathlib import Path
from typing import Self

from harness.results import TrialResult
from harness.tracking.experiment_logger import ExperimentLogger, format_error
from harness.tracking.store import Store

logger = logging.getLogger(__name__)

RETRY_INTERVAL_SECONDS = 30.0
INTERRUPT_TIMEOUT_SECONDS = 2.0


class Tracker:
    """Queues trials and reports for MLflow. The caller holds the workdir lock.

    Args:
        workdir: The absolute path of the workdir.
        report_name: The name of the report's directory, which names the experiment.
    """

    def __init__(self, workdir: Path, report_name: str) -> None:
        self._store = Store(workdir)
        self._report_name = report_name
        self._queue: dict[tuple[str, ...], TrialResult | Path] = {}
        self._queue_changed = threading.Condition()
        self._closing = threading.Event()
        self._is_interrupted = False
        self._thread = threading.Thread(target=self._run_with_retries, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        """Drain the queue, unless the run was interrupted: the next run logs what is missing."""
        with self._queue_changed:
            self._closing.set()
            if error_type is not None:
                self._is_interrupted = True
                self._queue.clear()
            self._queue_changed.notify()
        self._thread.join(None if error_type is None else INTERRUPT_TIMEOUT_SECONDS)

    def publish(self, trial: TrialResult) -> None:
        """Queue the state of a trial, replacing any earlier one that is still queued."""
        self._enqueue_item((trial.study, trial.trial), trial)

    def publish_report(self, report_directory: Path) -> None:
        """Queue a report that has been saved and rendered."""
        self._enqueue_item((str(report_directory),), report_directory)

    def _enqueue_item(self, key: tuple[str, ...], item: TrialResult | Path) -> None:
        with self._queue_changed:
            self._queue[key] = item
            self._queue_changed.notify()

    def _run_with_retries(self) -> None:
        has_warned = False
        while True:
            is_last_attempt = self._closing.is_set()
            try:
                self._drain_queue()
                return
            except Exception as error:  # MLflow propagates the exceptions of its backends.
                if self._is_interrupted:  # the exiting process removes temporary files
                    return
                if not has_warned:
                    logger.warning(
                        f"Cannot log to MLflow ({format_error(error)}). Training continues and no "
                        "result is lost: the next run logs what is missing."
                    )
                has_warned = True
            if is_last_attempt:
                return
            self._closing.wait(RETRY_INTERVAL_SECONDS)

    def _drain_queue(self) -> None:
        experiment_logger = ExperimentLogger(self._store, self._store.connect(), self._report_name)
        while True:
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue or self._closing.is_set())
                if not self._queue:
                    return
                key, item = next(iter(self._queue.items()))
            if isinstance(item, Path):
                experiment_logger.log_report(item)
            else:
                experiment_logger.log_trial(item)
            with self._queue_changed:
                if self._queue.get(key) is item:
                    del self._queue[key]
