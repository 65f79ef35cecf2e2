"""Equal tuning: every configuration tries the same candidates, and dev selects one."""

from dataclasses import replace
from typing import Any

from harness.experiment.config.sweep import SweepPoint
from harness.experiment.planning.planner import Planner
from harness.experiment.planning.trial import Trial
from harness.experiment.trial_files import RESULT_FILE
from harness.results import read_decoding_result
from harness.storage import compute_hash

# Each field of `training` is multiplied by a factor between 1 / span and span.
SEARCH_SPANS = {"learning_rate": 3.0, "weight_decay": 5.0}


def generate_candidates(point: SweepPoint) -> list[dict[str, Any]]:
    """Return the recipe's own values, then a Halton sequence around them on a log scale."""
    from scipy.stats import qmc  # slow to import, and most experiments do not tune

    recipe = point.settings.training.model_dump(include=set(SEARCH_SPANS))
    sampler = qmc.Halton(len(SEARCH_SPANS), scramble=False)
    samples = sampler.random(point.settings.budget.tuning_trials + 1)[2:]
    return [recipe] + [
        {
            name: float(f"{recipe[name] * span ** (2 * coordinate - 1):.3g}")
            for (name, span), coordinate in zip(SEARCH_SPANS.items(), sample, strict=True)
        }
        for sample in samples
    ]


def create_tuning_trials(points: list[SweepPoint], planner: Planner) -> dict[str, list[Trial]]:
    """Return the candidates of each tuned configuration, as trials with its first seed."""
    trials: dict[str, list[Trial]] = {}
    for point in points:
        if point.settings.budget.tuning_trials == 1:
            continue
        if (key := _compute_configuration_key(point)) not in trials:
            trials[key] = [
                planner.get_trial(_apply_candidate(point, candidate), tuning=candidate)
                for candidate in generate_candidates(point)
            ]
    return trials


def apply_best_candidate(point: SweepPoint, tuning_trials: dict[str, list[Trial]]) -> SweepPoint:
    """Return `point` with the finished candidate that has the lowest dev error, if there is one."""
    candidates = tuning_trials.get(_compute_configuration_key(point), [])
    best = min((trial for trial in candidates if trial.is_done), key=_read_dev_error, default=None)
    return point if best is None else _apply_candidate(point, best.tuning or {})


def plan_trials(points: list[SweepPoint], planner: Planner) -> list[Trial]:
    """Return the tuning trials of `points`, then their trials with the best candidates so far."""
    points = list(map(planner.resolve_point, points))
    candidates = create_tuning_trials(points, planner)
    tuning_trials = [trial for trials in candidates.values() for trial in trials]
    return tuning_trials + [
        planner.get_trial(apply_best_candidate(point, candidates)) for point in points
    ]


def _read_dev_error(trial: Trial) -> float:
    rates = read_decoding_result(trial.directory / RESULT_FILE)["dev"] or {}
    return float(rates[trial.corpus.info["lead_metric"]])


def _apply_candidate(point: SweepPoint, candidate: dict[str, Any]) -> SweepPoint:
    training = point.settings.training.model_copy(update=candidate)
    return replace(point, settings=point.settings.model_copy(update={"training": training}))


def _compute_configuration_key(point: SweepPoint) -> str:
    return compute_hash(point.study, point.settings.model_dump(exclude={"seed"}))
