"""Train one model and decode it. A worker writes only to the directory of its job."""

import logging
import time

import torch
from filelock import FileLock

from harness.errors import FULL_DISK_MESSAGE, InputError, format_error_with_location, is_full_disk
from harness.experiment.planning.trial import Job, Trial
from harness.experiment.trial_decoding import decode_trial
from harness.experiment.trial_files import (
    LOCK_FILE,
    LOG_FILE,
    RESULT_FILE,
    record_outputs,
    remove_outputs,
)
from harness.experiment.trial_training import train_trial
from harness.logs import log_to_file
from harness.results import read_decoding_result
from harness.storage import remove_path

logger = logging.getLogger(__name__)


def run_job(job: Job, device: str) -> str | None:
    """Run the missing parts of `job` on `device`. Return the error message, or None."""
    torch.set_num_threads(job.trials[0].settings.training.threads)
    torch.set_flush_denormal(True)
    try:
        if device.startswith("cuda:"):
            torch.cuda.set_device(device)  # otherwise it also allocates memory on the first GPU
        job.directory.mkdir(parents=True, exist_ok=True)
        # The worker of a killed run may hold the lock for a moment.
        with FileLock(job.directory / LOCK_FILE), log_to_file(job.directory / LOG_FILE):
            _run_stages(job, torch.device(device))
    except Exception as error:
        return _format_failure(error)
    return None


def _run_stages(job: Job, device: torch.device) -> None:
    try:
        if not job.trials[0].is_trained:
            _run_training(job.trials[0], device)
        for trial in job.trials:
            if not trial.is_done:
                _run_decoding(trial, device)
    except Exception as error:
        logger.error("Failed: %s", _format_failure(error), exc_info=not is_full_disk(error))
        raise


def _run_training(trial: Trial, device: torch.device) -> None:
    directory = trial.training_directory
    remove_outputs(directory)
    budget = trial.settings.budget
    logger.info(
        "Training %s on %s: %s parameters, budget.%s=%g",
        trial.title,
        device,
        f"{trial.parameters:,}",
        budget.unit,
        budget.amount,
    )
    start_time = time.monotonic()
    train_trial(trial, device)
    record_outputs(directory)
    logger.info("Training finished after %.0f s", time.monotonic() - start_time)


def _run_decoding(trial: Trial, device: torch.device) -> None:
    logger.info("Decoding %s into %s", trial.title, trial.directory.name)
    remove_path(trial.directory)  # the remains of a damaged result
    decode_trial(trial, device)
    record_outputs(trial.directory)
    if rates := read_decoding_result(trial.directory / RESULT_FILE)["dev"]:
        logger.info("Decoding finished: dev WER %.2f%%, CER %.2f%%", rates["wer"], rates["cer"])


def _format_failure(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if is_full_disk(error):
        return FULL_DISK_MESSAGE
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return "It ran out of memory. Lower --jobs, training.batch_size or data.max_seconds."
    return format_error_with_location(error)
