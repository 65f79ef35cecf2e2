"""Classify learning curves: whether a model is undertrained, overfitted or unstable."""

from collections import Counter
from enum import StrEnum

from harness.report.systems import Run, System

COLLAPSE_POINTS = 20.0  # of final dev error above its minimum
# Smaller changes of dev error count as noise. An increase is measured from a noisy minimum.
MIN_INCREASE_POINTS = 2.0
MIN_GAIN_POINTS = 1.0
MIN_RELATIVE_INCREASE = 0.10
MIN_RELATIVE_GAIN = 0.05
HIGH_ERROR_RATE = 20.0
MIN_OVERFITTING_EPOCHS = 10
FAST_LOSS_DECREASE = 0.25
SLOW_LOSS_DECREASE = 0.02


class Fit(StrEnum):
    """In order of severity."""

    COLLAPSED = "collapsed"
    UNSTABLE = "unstable"
    OVERFITTED = "overfitted"
    UNDERTRAINED = "undertrained"
    PLATEAUED = "plateaued"


def list_dev_errors(run: Run, metric: str) -> list[float]:
    return [point[f"dev_{metric}"] for point in run.curve]


def get_last_third_index(run: Run) -> int:
    """Return the index of the dev evaluation at which the last third of training starts."""
    return max(2 * len(run.curve) // 3 - 1, 0)


def classify_run(run: Run, metric: str) -> Fit | None:
    """Return the fit of `run` from its dev error and training loss, or None under two points."""
    errors = list_dev_errors(run, metric)
    if len(errors) < 2:
        return None
    losses = [point["loss"] for point in run.curve]
    best_index = errors.index(min(errors))
    increase = errors[-1] - errors[best_index]
    if increase >= COLLAPSE_POINTS:
        return Fit.COLLAPSED
    has_repeated_data = run.curve[-1]["epochs"] >= MIN_OVERFITTING_EPOCHS
    if increase >= max(MIN_INCREASE_POINTS, MIN_RELATIVE_INCREASE * errors[best_index]):
        is_memorizing = has_repeated_data and losses[-1] < losses[best_index]
        return Fit.OVERFITTED if is_memorizing else Fit.UNSTABLE

    start = get_last_third_index(run)
    gain = errors[start] - errors[-1]
    loss_decrease = (losses[start] - losses[-1]) / max(abs(losses[start]), 1e-9)
    is_error_high = errors[-1] >= HIGH_ERROR_RATE
    # The loss of a model that memorizes falls much faster than its dev error.
    is_memorizing = has_repeated_data and loss_decrease >= FAST_LOSS_DECREASE
    if is_error_high and is_memorizing and gain < loss_decrease / 4 * errors[start]:
        return Fit.OVERFITTED
    if gain >= max(MIN_GAIN_POINTS, MIN_RELATIVE_GAIN * errors[start]):
        return Fit.UNDERTRAINED
    if is_error_high and loss_decrease >= SLOW_LOSS_DECREASE:
        return Fit.UNDERTRAINED
    return Fit.PLATEAUED


def classify_system(system: System) -> Fit | None:
    """Return the most common fit among the seeds, or `COLLAPSED` if any seed collapsed."""
    fits = [classify_run(run, system.metric) for run in system.finished_runs]
    counts = Counter(fit for fit in fits if fit)
    if Fit.COLLAPSED in counts:
        return Fit.COLLAPSED
    return max(Fit, key=lambda fit: counts[fit]) if counts else None


def select_by_fit(systems: list[System], *fits: Fit) -> list[System]:
    return [system for system in systems if classify_system(system) in fits]


def list_early_checkpoint_runs(system: System) -> list[Run]:
    """Return the runs, converged or not, whose model is from before the last training step."""
    return [
        run
        for run in system.finished_runs
        if (step := run.result.get("chosen_step")) is not None and step < run.result["train_steps"]
    ]
