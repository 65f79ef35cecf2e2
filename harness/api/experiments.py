"""Run an experiment, from its settings to its report."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.experiment.config.effects import expand_effective_sweep
from harness.experiment.config.loader import Experiment
from harness.experiment.config.sweep import SweepPoint
from harness.experiment.coordinator import Coordinator, Executor
from harness.experiment.executors.local import LocalExecutor, assign_devices
from harness.experiment.executors.slurm import SlurmExecutor
from harness.experiment.planning.planner import Planner
from harness.experiment.planning.tuning import apply_best_candidate, create_tuning_trials
from harness.experiment.progress import ProgressReporter
from harness.experiment.report_directory import validate_report_name
from harness.experiment.report_update import ReportUpdate
from harness.report.document import Section
from harness.report.render import render_report
from harness.results import TrialResult
from harness.storage import lock_workdir
from harness.tracking.tracker import Tracker


@dataclass(frozen=True)
class ExecutionConfig:
    """Where trials run: the options `--executor`, `--device` and `--jobs`."""

    executor: str = "local"
    device: str = "cpu"
    jobs: int | None = None

    def __post_init__(self) -> None:
        if self.executor not in ("local", "slurm"):
            raise InputError(f"executor is {self.executor!r}; expected local or slurm.")
        if self.device not in ("cpu", "cuda"):
            raise InputError(f"device is {self.device!r}; expected cpu or cuda.")
        if self.jobs is not None and not (isinstance(self.jobs, int) and self.jobs > 0):
            raise InputError(
                f"jobs is {self.jobs!r}; expected a whole number from 1, or None for one job for "
                "each core or GPU."
            )

    def create_executor(self, points: list[SweepPoint], workdir: Path) -> Executor:
        """Return the executor for the trials of `points`."""
        if self.executor == "slurm":
            return SlurmExecutor(workdir / "runs" / "slurm", self.device, self.jobs)
        thread_count = max(point.settings.training.threads for point in points)
        rank_count = max(point.settings.training.ranks for point in points)
        return LocalExecutor(assign_devices(self.device, self.jobs, thread_count, rank_count))


@dataclass(frozen=True)
class RunOutcome:
    """The report directory that a run wrote, its sections, and the number of failed trials."""

    directory: Path
    sections: list[Section]
    failed_count: int


def run_experiment(
    experiment: Experiment,
    studies: Sequence[str],
    execution: ExecutionConfig,
    workdir: Path,
    reporter: ProgressReporter,
    name: str | None = None,
) -> RunOutcome:
    """Run the missing trials of `studies`, or of all studies, and write the report `name`."""
    workdir = workdir.resolve()
    if name is not None:
        validate_report_name(name)
    slurm_fields = [field for field in experiment.overrides if field.startswith("slurm.")]
    if slurm_fields and execution.executor != "slurm":
        raise InputError(f"{slurm_fields[0]} is not used by any trial. Add --executor slurm.")
    points = expand_effective_sweep(experiment, studies)
    executor = execution.create_executor(points, workdir)
    with lock_workdir(workdir):
        planner = Planner(workdir, execution.device)
        points = list(map(planner.resolve_point, points))
        for point in points:  # refuse a model that cannot be sized before any training
            planner.get_trial(point)
        update = ReportUpdate(experiment, points, planner, name)
        with Tracker(workdir, update.directory.name) as tracker, closing(executor):
            entries = _run_trials(points, planner, Coordinator(executor, reporter, tracker.publish))
            directory, results = update.save_tables(entries)
            sections = render_report(results, directory)
            if directory == update.directory:
                tracker.publish_report(directory)
    failed_count = sum(entry.has_failed and not entry.is_tuning for entry in entries)
    return RunOutcome(directory, sections, failed_count)


def _run_trials(
    points: list[SweepPoint], planner: Planner, coordinator: Coordinator
) -> list[TrialResult]:
    candidates = create_tuning_trials(points, planner)
    tuning_results = coordinator.run_trials([t for trials in candidates.values() for t in trials])
    trials = [planner.get_trial(apply_best_candidate(point, candidates)) for point in points]
    return coordinator.run_trials(trials) + tuning_results
