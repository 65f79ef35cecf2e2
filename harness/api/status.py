"""The state of the trials in a workdir, and its disk usage. This reads files and changes none."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.experiment.trial_files import (
    LOCK_FILE,
    PROGRESS_FILE,
    RESULT_FILE,
    is_complete,
    list_decoding_directories,
    list_training_directories,
    read_job_record,
)
from harness.storage import compute_disk_usage, is_locked, read_json

# A pending trial is queued, was interrupted, or has damaged files.
TRIAL_STATES = ("running", "pending", "done", "failed")


@dataclass(frozen=True)
class TrialStatus:
    """One trial. `progress` is the fraction of its training budget that is used."""

    trial: str
    title: str
    state: str
    progress: float | None = None
    loss: float | None = None
    dev_wer: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class WorkdirStatus:
    """The trials of a workdir, and the bytes that each kind of its content takes."""

    trials: list[TrialStatus]
    disk_usage: dict[str, int]

    def count_states(self) -> dict[str, int]:
        """Return the number of trials in each of `TRIAL_STATES`."""
        return {state: sum(trial.state == state for trial in self.trials) for state in TRIAL_STATES}


def get_workdir_status(workdir: Path) -> WorkdirStatus:
    """Return the status of `workdir`, which a run may be using."""
    if not workdir.is_dir():
        raise InputError(f"--workdir {workdir} does not exist.")
    trials = [
        status
        for directory in list_training_directories(workdir)
        for status in _read_trial_statuses(directory)
    ]
    runs = workdir / "runs"
    categories = {
        "corpora": [runs / "data"],
        "trials": [runs / "trials", runs / "slurm"],
        "mlflow": [runs / "artifacts", *runs.glob("mlflow*")],
        "reports": [workdir / "reports"],
    }
    disk_usage = {name: sum(map(compute_disk_usage, paths)) for name, paths in categories.items()}
    return WorkdirStatus(trials, disk_usage)


def _read_trial_statuses(directory: Path) -> list[TrialStatus]:
    record = read_job_record(directory)
    titles = {path.name: "" for path in list_decoding_directories(directory)} | record["titles"]
    is_running = is_locked(directory / LOCK_FILE)
    metrics = {}
    with suppress(InputError):  # the file exists only during training
        state = read_json(directory / PROGRESS_FILE)
        dev_wer = state["curve"][-1]["dev_wer"] if state["curve"] else None
        metrics = {"progress": state["progress"], "loss": state.get("loss"), "dev_wer": dev_wer}
    statuses = []
    for decoding_name, title in titles.items():
        name = f"{directory.name}-{decoding_name}"
        if is_complete(directory / decoding_name, RESULT_FILE):
            statuses.append(TrialStatus(name, title, "done"))
        elif record["error"] and not is_running:
            statuses.append(TrialStatus(name, title, "failed", error=record["error"]))
        else:
            statuses.append(
                TrialStatus(name, title, "running" if is_running else "pending", **metrics)
            )
    return statuses
