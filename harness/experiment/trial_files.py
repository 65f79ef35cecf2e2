"""The files of a training directory and of its decoding directories. Importing needs no torch."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.storage import (
    get_checksum_path,
    read_json,
    verify_checksum,
    write_checksum,
    write_json,
)

TRAINING_FILE = "training.json"
RESULT_FILE = "result.json"
CHECKPOINT_FILE = "checkpoint.pt"
PROGRESS_FILE = "progress.json"
LOG_FILE = "log.txt"
JOB_FILE = "job.json"
SUBMISSION_FILE = "slurm.json"
LOCK_FILE = ".lock"
OUTPUT_FILES = (TRAINING_FILE, RESULT_FILE, "model.safetensors", "utterances.parquet")


def record_outputs(directory: Path) -> None:
    """Write a checksum for each output file that `directory` contains."""
    for name in OUTPUT_FILES:
        if (directory / name).is_file():
            write_checksum(directory / name)


def is_complete(directory: Path, summary_file: str) -> bool:
    """Return whether `directory` has `summary_file`, and each recorded output is undamaged."""
    return (directory / summary_file).is_file() and all(
        verify_checksum(directory / name)
        for name in OUTPUT_FILES
        if get_checksum_path(directory / name).is_file()
    )


def remove_outputs(directory: Path) -> None:
    """Delete the output files of `directory` with their checksums, the summary files first."""
    for name in OUTPUT_FILES:
        (directory / name).unlink(missing_ok=True)
        get_checksum_path(directory / name).unlink(missing_ok=True)


def read_job_record(directory: Path) -> dict[str, Any]:
    """Return `titles`, by decoding directory name, and the `error` of the last attempt or None."""
    try:
        return read_json(directory / JOB_FILE)
    except InputError:
        return {"titles": {}, "error": None}


def record_trial_titles(directory: Path, titles: dict[str, str]) -> None:
    """Add `titles` to the job record of the training `directory`, and clear its error."""
    earlier_titles = read_job_record(directory)["titles"]
    write_json(directory / JOB_FILE, {"titles": earlier_titles | titles, "error": None})


def remove_trial_title(directory: Path) -> None:
    """Remove the decoding `directory` from the job record of its parent, if it is listed."""
    record = read_job_record(directory.parent)
    if record["titles"].pop(directory.name, None) is not None:
        write_json(directory.parent / JOB_FILE, record)


def record_failure(directory: Path, error: str) -> None:
    """Store `error` in the job record of the training `directory`."""
    with suppress(OSError):  # the error may be a full disk
        write_json(directory / JOB_FILE, read_job_record(directory) | {"error": error})


def read_submission(directory: Path) -> tuple[str | None, list[str]]:
    """Return the id of the last Slurm job of the training `directory`, and its trials' names."""
    try:
        record = read_json(directory / SUBMISSION_FILE)
    except InputError:
        return None, []
    return record["job"], record.get("trials", [])


def list_training_directories(workdir: Path) -> list[Path]:
    """Return the training directories in `workdir`, sorted by name."""
    return sorted(filter(Path.is_dir, workdir.glob(f"runs/trials/*-{'[0-9a-f]' * 10}")))


def list_decoding_directories(directory: Path) -> list[Path]:
    """Return the decoding directories in the training `directory`, sorted by name."""
    return sorted(filter(Path.is_dir, directory.glob("[0-9a-f]" * 6)))
