"""Submit jobs to an executor, and monitor their directories until they end."""

import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import torch

from harness.experiment.collect import collect_trial_result, read_training_state
from harness.experiment.planning.corpus_artifacts import (
    ensure_lm,
    ensure_word_times,
)
from harness.experiment.planning.estimate import estimate_job_seconds
from harness.experiment.planning.trial import Job, Trial, find_missing_jobs
from harness.experiment.progress import JobProgress, ProgressReporter, RunProgress
from harness.experiment.trial_files import LOG_FILE, record_failure, record_trial_titles
from harness.experiment.trial_training import ensure_trial_features
from harness.results import TrialResult

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
TRAINING_FRACTION = 0.95  # of a job's progress bar; the rest is decoding
MIN_FRACTION_FOR_ESTIMATE = 0.002


class Executor(Protocol):
    is_local: bool  # whether jobs run on this machine's devices

    def submit(self, jobs: list[Job]) -> None:
        """Queue `jobs`."""

    def poll(self, timeout: float) -> list[tuple[Job, str | None]]:
        """Wait up to `timeout` seconds. Return each job that has ended, with its error or None."""

    def close(self) -> None:
        """Release what the executor holds."""


class Coordinator:
    """Runs trials on `executor`, and calls `publish_result` whenever a trial's state changes."""

    def __init__(
        self,
        executor: Executor,
        reporter: ProgressReporter,
        publish_result: Callable[[TrialResult], None],
    ) -> None:
        self._executor = executor
        self._reporter = reporter
        self._publish_result = publish_result
        self._trials: list[Trial] = []
        self._final_results: dict[int, TrialResult] = {}  # by index in `_trials`
        self._published_curve_lengths: dict[Path, int] = {}

    def run_trials(self, trials: list[Trial]) -> list[TrialResult]:
        """Run the `trials` that are not done, and return the results of all, failed ones too."""
        self._trials = trials
        self._final_results = {}
        if jobs := find_missing_jobs(trials):
            for job in jobs:
                prepare_job(job, job.trials[0].device_type if self._executor.is_local else None)
            for job in jobs:
                record_trial_titles(job.directory, {t.directory.name: t.title for t in job.trials})
            logger.info(
                "Trials: %d. Already done: %d. Models to work on: %d.",
                len(trials),
                sum(trial.is_done for trial in trials),
                len(jobs),
            )
            self._executor.submit(jobs)
            self._monitor_jobs(jobs)
        return [
            self._final_results.get(index) or self._publish_trial(trial)
            for index, trial in enumerate(trials)
        ]

    def _publish_trial(self, trial: Trial, error: str | None = None) -> TrialResult:
        result = collect_trial_result(trial, error)
        self._publish_result(result)
        return result

    def _monitor_jobs(self, jobs: list[Job]) -> None:
        costs = {job.directory: estimate_job_seconds(job) for job in jobs}
        pending = {job.directory: job for job in jobs}
        start_time = time.monotonic()
        start_fraction = None
        while pending:
            for job, error in self._executor.poll(POLL_SECONDS):
                del pending[job.directory]
                outcome = self._finish_job(job, error)
                finished_count = len(jobs) - len(pending)
                logger.info(
                    "[%d/%d] %s: %s", finished_count, len(jobs), job.trials[0].title, outcome
                )
            states = {path: self._read_job_progress(job) for path, job in pending.items()}
            remaining_cost = sum(costs[path] * (1 - states[path].fraction) for path in pending)
            fraction = 1 - remaining_cost / sum(costs.values())
            if start_fraction in (None, fraction):  # time in the queue does not count
                start_fraction = fraction
                start_time = time.monotonic()
            gain = fraction - (start_fraction or 0.0)
            seconds_left = None
            if gain > MIN_FRACTION_FOR_ESTIMATE:
                seconds_left = (time.monotonic() - start_time) * (1 - fraction) / gain
            running_jobs = [state for state in states.values() if state.fraction]
            self._reporter.report_progress(
                RunProgress(
                    len(jobs) - len(pending), len(jobs), fraction, seconds_left, running_jobs
                )
            )

    def _read_job_progress(self, job: Job) -> JobProgress:
        """Also publishes the job's trials if their learning curve has grown."""
        first_trial = job.trials[0]
        if first_trial.is_trained or not (state := read_training_state(first_trial)):
            is_decoding = job.directory in self._published_curve_lengths
            return JobProgress(first_trial.title, TRAINING_FRACTION * is_decoding, "decoding")
        curve = state["curve"]
        if self._published_curve_lengths.get(job.directory) != len(curve):
            self._published_curve_lengths[job.directory] = len(curve)
            for trial in self._trials:
                if trial.training_directory == job.directory:
                    self._publish_trial(trial)
        metrics = _format_metrics(first_trial, state.get("loss"), curve[-1] if curve else {})
        fraction = TRAINING_FRACTION * float(state.get("progress", 1.0))
        return JobProgress(first_trial.title, fraction, metrics)

    def _finish_job(self, job: Job, error: str | None) -> str:
        """Publish the final results of `job`, and return its outcome as text."""
        if not error and not all(trial.is_done for trial in job.trials):
            error = "It ended without a result."
        results = {
            index: self._publish_trial(trial, error)
            for index, trial in enumerate(self._trials)
            if trial.training_directory == job.directory
        }
        self._final_results |= results
        if error:
            record_failure(job.directory, error)
            return f"failed. {error} (log: {job.directory / LOG_FILE})"
        result = next(entry for entry in results.values() if entry.trial == job.trials[0].name)
        row = result.results[0]
        loss = result.curve[-1]["loss"] if result.curve else None
        flag = "" if row["status"] == "ok" else ", not converged"
        return (_format_metrics(job.trials[0], loss, row) or "done") + flag


def prepare_job(job: Job, device_type: str | None) -> None:
    """Build the corpus artifacts that `job` reads, so that parallel workers share them.

    Args:
        job: The job.
        device_type: Where to compute a pretrained encoder's features, or None to leave them to
            the worker.
    """
    for trial in job.trials:
        if trial.settings.is_baseline:
            continue
        ensure_word_times(trial.corpus)
        if device_type or trial.spec.pretrained is None:
            ensure_trial_features(trial, device_type or "cpu")
        if trial.settings.decode.lm != "none":
            ensure_lm(trial.corpus, trial.settings)
    if device_type == "cuda":
        torch.cuda.empty_cache()


def _format_metrics(trial: Trial, loss: float | None, dev_rates: Mapping[str, Any]) -> str:
    metric = trial.corpus.info["lead_metric"]
    is_phonetic = trial.settings.tokens.kind == "phoneme" and not trial.settings.is_baseline
    parts = [] if loss is None else [f"loss {loss:.3g}"]
    if (rate := dev_rates.get(f"dev_{metric}")) is not None:
        parts.append(f"dev {'PER' if is_phonetic else metric.upper()} {rate:.1f}%")
    return ", ".join(parts)
