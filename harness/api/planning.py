"""List what a run would train, and estimate its time."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.experiment.config.effects import expand_effective_sweep
from harness.experiment.config.loader import Experiment
from harness.experiment.planning.planner import Planner
from harness.experiment.planning.trial import Trial
from harness.experiment.planning.tuning import plan_trials


@dataclass(frozen=True)
class Plan:
    """The trials of a run, tuning trials first."""

    trials: list[Trial]


def plan_experiment(
    experiment: Experiment, studies: Sequence[str], workdir: Path, device_type: str = "cpu"
) -> Plan:
    """Return the trials of `studies`, or of all studies. This prepares corpora and sizes models."""
    points = expand_effective_sweep(experiment, studies)
    return Plan(plan_trials(points, Planner(workdir.resolve(), device_type)))
