"""Estimate the time of a job from its operation count, to weight the progress bar of a run.

This costs no training step, and may be wrong by a factor of three. See `harness.api.forecast`.
"""

import time
from functools import cache

import torch

from harness.experiment.planning.trial import Job, Trial

EFFICIENCY = 0.55  # relative to a float32 matrix product, averaged over the built-in families
FLOPS_PER_PARAMETER_FRAME = 6  # in training; a beam search costs about twice as much
STARTUP_SECONDS = 1.0
MATRIX_SIZE = 512


@cache
def measure_matmul_flops() -> float:
    """Return the operations per second of a float32 matrix product on one core."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    matrix = torch.ones(MATRIX_SIZE, MATRIX_SIZE)
    durations = []
    for _ in range(10):
        start_time = time.perf_counter()
        matrix @ matrix
        durations.append(time.perf_counter() - start_time)
    torch.set_num_threads(thread_count)
    return 2 * MATRIX_SIZE**3 / min(durations)


def estimate_training_hours(trial: Trial) -> float:
    """Return the hours of audio that `trial` trains on, unless its budget is in seconds."""
    settings = trial.settings
    train = trial.corpus.info["splits"]["train"]
    batch_hours = train["hours"] / train["utterances"] * settings.training.batch_size
    if settings.training.batch_seconds:
        batch_hours = settings.training.batch_seconds / 3600
    hours_per_unit = {
        "audio_hours": 1.0,
        "epochs": settings.data.train_hours or train["hours"],
        "steps": batch_hours,
    }
    return float(settings.budget.amount * hours_per_unit[settings.budget.unit])


def estimate_job_seconds(job: Job) -> float:
    """Return a rough duration of the missing parts of `job`."""
    first_trial = job.trials[0]
    splits = first_trial.corpus.info["splits"]
    decoded_hours = sum(
        splits[name]["hours"]
        for trial in job.trials
        for name in ["dev", *trial.test_sets * len(trial.settings.evaluation.conditions)]
        if name in splits
    )
    seconds = STARTUP_SECONDS + _estimate_seconds(first_trial, 2 * decoded_hours)
    if first_trial.is_trained:
        return seconds
    if budget_seconds := first_trial.settings.budget.seconds:
        return seconds + budget_seconds
    return seconds + _estimate_seconds(first_trial, estimate_training_hours(first_trial))


def _estimate_seconds(trial: Trial, audio_hours: float) -> float:
    frame_count = audio_hours * 3_600_000 / trial.spec.encoder.frame_ms
    flops = EFFICIENCY * measure_matmul_flops() * trial.settings.training.threads
    return FLOPS_PER_PARAMETER_FRAME * trial.parameters * frame_count / flops
