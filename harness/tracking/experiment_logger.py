"""Log trials and reports to one experiment, so that one failure blocks nothing else."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient

from harness.report.comparison import build_comparisons
from harness.results import ExperimentResults, TrialResult
from harness.tracking.report_run import log_report_run
from harness.tracking.results_view import VIEW_TAG, save_results_view
from harness.tracking.run_index import RunIndex
from harness.tracking.store import Store
from harness.tracking.summary_runs import log_system_runs
from harness.tracking.trial_runs import log_trial

logger = logging.getLogger(__name__)


class ExperimentLogger:
    """Mirrors one report in the store. Logging is idempotent, so a repeat repairs any interruption.

    Its methods raise only if the store is unavailable. Any other error is logged as a warning.

    Args:
        store: The tracking store.
        client: The result of `store.connect()`.
        report_name: The name of the report's directory.
    """

    def __init__(self, store: Store, client: MlflowClient, report_name: str) -> None:
        self._workdir = store.workdir
        self._client = client
        self.experiment_id = store.ensure_experiment(client, store.get_experiment_name(report_name))
        is_shared = store.external_uri is not None
        self._index = RunIndex(client, self.experiment_id, store.ensure_owner_id(), is_shared)
        self._has_view = VIEW_TAG in client.get_experiment(self.experiment_id).tags
        self._run_ids: dict[tuple[str, str], str] = {}
        self._failed_subjects: set[str] = set()

    def log_trial(self, trial: TrialResult) -> None:
        """Log a finished or running trial."""
        with self._isolate_errors(f"the trial {trial.trial}"):
            if not self._has_view:
                metric = trial.details["corpus"]["lead_metric"]
                save_results_view(self._client, self.experiment_id, metric)
                self._has_view = True
            self._run_ids[trial.study, trial.trial] = log_trial(self._index, trial, self._workdir)

    def log_report(self, report_directory: Path) -> None:
        """Log the report's trials, its summary runs and its files."""
        with self._isolate_errors(f"the report {report_directory.name}"):
            results = ExperimentResults.load(report_directory)
            if not results.entries:
                return
            self._run_ids.clear()  # so that the summary depends on the report alone
            for trial in results.entries:
                self.log_trial(trial)
            comparisons = build_comparisons(results)
            version, start_time_ms = log_system_runs(
                self._index, comparisons, report_directory.name, self._run_ids
            )
            log_report_run(
                self._index, results, comparisons, report_directory, version, start_time_ms
            )

    @contextmanager
    def _isolate_errors(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow propagates the exceptions of its backends.
            self._client.get_experiment(self.experiment_id)  # raises if the store is unavailable
            if subject not in self._failed_subjects:
                self._failed_subjects.add(subject)
                logger.warning(
                    f"Cannot log {subject} to MLflow ({format_error(error)}). "
                    "The next run tries again."
                )


def format_error(error: Exception) -> str:
    return " ".join(str(error).split())[:240] or type(error).__name__
