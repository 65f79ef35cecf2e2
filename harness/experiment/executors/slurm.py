"""Run jobs as a Slurm array. They outlive the coordinator, which can attach to them again."""

import logging
import os
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit

from harness.errors import InputError
from harness.experiment.config.schema import SlurmOptions
from harness.experiment.executors.slurm_queue import (
    INTERRUPTED_STATES,
    KILLED_STATES,
    get_clean_environment,
    is_job_active,
    query_job_states,
)
from harness.experiment.executors.worker import run_job
from harness.experiment.planning.trial import Job
from harness.experiment.trial_files import SUBMISSION_FILE, read_submission
from harness.storage import write_json
from harness.training.loop import GPU_WORKERS

logger = logging.getLogger(__name__)

QUERY_INTERVAL_SECONDS = 5.0
RESULT_TIMEOUT_SECONDS = 75.0  # NFS caches a directory's attributes for up to 60 s
MAX_REQUEUES = 1000
MAX_RESUBMISSIONS = 100
MAX_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize
PLACEMENT_FIELDS = ("partition", "account", "qos", "constraint")


class _CheckpointableJob(submitit.helpers.Checkpointable):
    """On the signal before a time limit, submitit requeues this call, and the trial resumes."""

    def __call__(self, job: Job, device: str) -> str | None:
        return run_job(job, device)


@dataclass
class _Submission:
    job: Job
    covers_all_trials: bool = True  # False if an earlier run submitted other decodings
    end_time: float | None = None


class SlurmExecutor:
    """An Executor that submits to Slurm.

    Args:
        log_directory: Where submitit keeps scripts, logs and return values.
        device_type: "cpu" or "cuda".
        max_concurrent_jobs: The limit of each array, or None for submitit's default.
    """

    is_local = False

    def __init__(
        self, log_directory: Path, device_type: str, max_concurrent_jobs: int | None
    ) -> None:
        if not shutil.which("sbatch"):
            raise InputError(
                "--executor slurm needs sbatch, which is not on PATH. Run it on a login node."
            )
        logging.getLogger("submitit").setLevel(logging.ERROR)
        self._log_directory = log_directory
        self._device_type = device_type
        self._max_concurrent_jobs = max_concurrent_jobs
        self._submissions: dict[str, _Submission] = {}  # by Slurm's job id
        self._resubmission_counts = Counter[Path]()
        self._query_time = float("-inf")

    def submit(self, jobs: list[Job]) -> None:
        if (states := query_job_states()) is None:
            raise InputError(
                "Slurm does not respond. Check squeue, then run the same command again."
            )
        groups: dict[tuple[SlurmOptions, int], list[Job]] = defaultdict(list)
        for job in jobs:
            job_id, trial_names = read_submission(job.directory)
            if job_id and is_job_active(job_id, states):
                covers_all_trials = all(trial.name in trial_names for trial in job.trials)
                self._submissions[job_id] = _Submission(job, covers_all_trials)
            else:
                settings = job.trials[0].settings
                groups[settings.slurm, settings.training.ranks].append(job)
        for group in groups.values():
            for start in range(0, len(group), MAX_ARRAY_SIZE):
                self._submit_array(group[start : start + MAX_ARRAY_SIZE])

    def poll(self, timeout: float) -> list[tuple[Job, str | None]]:
        time.sleep(timeout)
        if time.monotonic() - self._query_time < QUERY_INTERVAL_SECONDS:
            return []
        self._query_time = time.monotonic()
        if (states := query_job_states()) is None:
            return []
        outcomes = [
            self._handle_ended_job(job_id, states.get(job_id))
            for job_id in list(self._submissions)
            if not is_job_active(job_id, states)
        ]
        return [outcome for outcome in outcomes if outcome]

    def close(self) -> None:
        """The submitted jobs continue."""

    def _submit_array(self, jobs: list[Job]) -> None:
        """The `jobs` have the same `slurm` settings and rank count."""
        options = jobs[0].trials[0].settings.slurm
        rank_count = jobs[0].trials[0].settings.training.ranks
        executor = submitit.SlurmExecutor(self._log_directory, max_num_timeout=MAX_REQUEUES)
        parameters: dict[str, Any] = {
            "job_name": "harness",
            "time": options.minutes,
            "mem": f"{round(options.memory_gb * 1024)}M",
            "cpus_per_task": rank_count * max(map(self._count_cpus_per_rank, jobs)),
            "gres": f"gpu:{rank_count}" if self._device_type == "cuda" else None,
            "array_parallelism": self._max_concurrent_jobs,
            "setup": ["export OPENBLAS_NUM_THREADS=1"],  # the kernels' matrices are small
            "signal_delay_s": min(90, options.minutes * 15),
            "additional_parameters": {"requeue": True},  # a site may default to JobRequeue=0
            **options.model_dump(include=set(PLACEMENT_FIELDS)),
        }
        executor.update_parameters(
            **{name: value for name, value in parameters.items() if value is not None}
        )
        # sbatch prefers a variable to the script's option, so keep only those for unset fields.
        unset_fields = [name for name in PLACEMENT_FIELDS if parameters[name] is None]
        defaults = [f"SBATCH_{name.upper()}" for name in [*unset_fields, "reservation"]]
        try:
            with _use_clean_environment(defaults):
                devices = [self._device_type] * len(jobs)
                handles = executor.map_array(_CheckpointableJob(), jobs, devices)
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {error} Check the slurm settings.") from None
        for job, handle in zip(jobs, handles, strict=True):
            record = {"job": handle.job_id, "trials": [trial.name for trial in job.trials]}
            write_json(job.directory / SUBMISSION_FILE, record)
            self._submissions[handle.job_id] = _Submission(job)

    def _count_cpus_per_rank(self, job: Job) -> int:
        training = job.trials[0].settings.training
        default_workers = GPU_WORKERS if self._device_type == "cuda" else 0
        return training.threads + (
            default_workers if training.workers is None else training.workers
        )

    def _handle_ended_job(self, job_id: str, state: str | None) -> tuple[Job, str | None] | None:
        """Return the job's outcome, or None if it is resubmitted or its files are awaited."""
        submission = self._submissions.pop(job_id)
        job = submission.job
        if all(trial.is_done for trial in job.trials):
            return job, None
        paths = submitit.core.utils.JobPaths(self._log_directory, job_id)
        if error := _read_job_error(paths):
            return job, error
        is_resumable = state in INTERRUPTED_STATES or (
            not submission.covers_all_trials and state not in KILLED_STATES
        )
        if is_resumable and self._resubmission_counts[job.directory] < MAX_RESUBMISSIONS:
            self._resubmission_counts[job.directory] += 1
            logger.info("Slurm job %s ended as %s, and is submitted again.", job_id, state)
            self._submit_array([job])
            return None
        submission.end_time = submission.end_time or time.monotonic()
        is_overdue = time.monotonic() - submission.end_time >= RESULT_TIMEOUT_SECONDS
        if state not in KILLED_STATES and not is_overdue:
            self._submissions[job_id] = submission
            return None
        hint = " Raise slurm.memory_gb." if state == "OUT_OF_MEMORY" else ""
        ending = f"ended as {state}" if state else "left the queue"
        return job, f"Slurm job {job_id} {ending} without a result.{hint} See {paths.stderr}."


def _read_job_error(paths: submitit.core.utils.JobPaths) -> str | None:
    """Return the error that `run_job` returned, or the exception that prevented the call."""
    if not paths.result_pickle.is_file():
        return None
    outcome, value = submitit.core.utils.pickle_load(paths.result_pickle)
    if outcome == "success":
        return value
    return f"{value.strip().splitlines()[-1].rstrip('.')}. See {paths.stderr}."


@contextmanager
def _use_clean_environment(allowed_names: list[str]) -> Iterator[None]:
    """submitit runs sbatch in this process's environment, which the jobs then inherit."""
    hidden_names = os.environ.keys() - get_clean_environment(allowed_names).keys()
    hidden_variables = {name: os.environ.pop(name) for name in hidden_names}
    try:
        yield
    finally:
        os.environ.update(hidden_variables)
