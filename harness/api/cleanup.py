"""Find and delete the trials and prepared corpora that no report uses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.data.corpus import INFO_FILE
from harness.errors import InputError
from harness.experiment.executors.slurm_queue import is_job_active, query_job_states
from harness.experiment.report_directory import HISTORY_DIRECTORY, OWNER_FILE
from harness.experiment.trial_files import (
    LOCK_FILE,
    RESULT_FILE,
    is_complete,
    list_decoding_directories,
    list_training_directories,
    read_submission,
    remove_trial_title,
)
from harness.results import TRIALS_FILE
from harness.storage import compute_disk_usage, is_locked, lock_workdir, read_json, remove_path


@dataclass
class _References:
    """What the reports of a workdir refer to."""

    trial_names: set[str] = field(default_factory=set)
    corpus_fingerprints: set[str] = field(default_factory=set)
    initial_models: set[Path] = field(default_factory=set)

    def has_model_in(self, directory: Path) -> bool:
        return any(path.is_relative_to(directory) for path in self.initial_models)


def clean_workdir(workdir: Path, should_delete: bool) -> dict[Path, int]:
    """Return the size in bytes of each directory that no report uses, and optionally delete them.

    Reports, the MLflow store, downloads and whatever a running or queued job needs always stay.
    """
    if not workdir.is_dir():
        raise InputError(f"--workdir {workdir} does not exist.")
    if not (workdir / "runs").is_dir():
        return {}
    workdir = workdir.resolve()
    with lock_workdir(workdir):
        sizes = {path: compute_disk_usage(path) for path in _find_unused_directories(workdir)}
        for path in sizes if should_delete else ():
            remove_path(path)
            remove_trial_title(path)
    return {path.relative_to(workdir): size for path, size in sizes.items()}


def _find_unused_directories(workdir: Path) -> Iterator[Path]:
    references = _read_references(workdir)
    training_directories = list_training_directories(workdir)
    active_directories = _find_active_directories(training_directories)
    for directory in training_directories:
        if directory in active_directories:
            continue
        is_used = any(name.startswith(f"{directory.name}-") for name in references.trial_names)
        if not is_used and not references.has_model_in(directory):
            yield directory
            continue
        for decoding in list_decoding_directories(directory):
            is_used = f"{directory.name}-{decoding.name}" in references.trial_names
            if not is_used and not references.has_model_in(decoding):
                yield decoding
    if not active_directories:
        for directory in sorted(workdir.glob(f"runs/data/{'[0-9a-f]' * 16}")):
            if _read_fingerprint(directory) not in references.corpus_fingerprints:
                yield directory


def _read_references(workdir: Path) -> _References:
    """A report that cannot be read raises InputError, so that nothing of it is deleted."""
    references = _References()
    reports = workdir / "reports"
    paths = {*reports.rglob(TRIALS_FILE), *reports.glob(f"*/{TRIALS_FILE}")}  # rglob skips links
    paths |= {path.with_name(TRIALS_FILE) for path in reports.glob(f"*/{OWNER_FILE}")}
    for path in paths:
        if path.parent.parent.name == HISTORY_DIRECTORY:
            continue
        for entry in read_json(path)["entries"]:
            references.trial_names.add(entry["trial"])
            references.corpus_fingerprints.add(entry["details"]["corpus"]["fingerprint"])
            if initial_model := entry["details"]["settings"].get("training", {}).get("init_from"):
                references.initial_models.add(workdir / initial_model)
    return references


def _find_active_directories(directories: list[Path]) -> set[Path]:
    job_ids = {}
    for path in directories:
        job_id, trial_names = read_submission(path)
        decodings = [path / name.removeprefix(f"{path.name}-") for name in trial_names]
        if job_id and not all(is_complete(decoding, RESULT_FILE) for decoding in decodings):
            job_ids[path] = job_id
    states = query_job_states() if job_ids else {}
    if states is None:
        raise InputError(
            "Some trials were submitted to Slurm, and squeue does not respond, so they may still "
            "be queued. Run this command where squeue works."
        )
    queued = {path for path, job_id in job_ids.items() if is_job_active(job_id, states)}
    return queued | {path for path in directories if is_locked(path / LOCK_FILE)}


def _read_fingerprint(corpus_directory: Path) -> str | None:
    with suppress(InputError):  # a damaged corpus is prepared again in any case
        return read_json(corpus_directory / INFO_FILE).get("fingerprint")
    return None
