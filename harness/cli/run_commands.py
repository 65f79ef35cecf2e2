"""The `run` and `plan` commands."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from harness.cli.parameters import Device, ExecutorType, Experiment, Overrides, Studies, Workdir

if TYPE_CHECKING:
    from harness.api.experiments import RunOutcome
    from harness.experiment.planning.trial import Trial

TrainingDevice = Annotated[Device, Option(help="The device to train on.")]


def run_benchmark(
    experiment: Experiment,
    overrides: Overrides = None,
    studies: Studies = None,
    name: Annotated[
        str | None, Option(help="The name of the report and of the MLflow experiment.")
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Concurrent trials: by default one for each core or GPU.")
    ] = None,
    device: TrainingDevice = Device.cpu,
    executor: Annotated[
        ExecutorType, Option(help="This machine, or a cluster.")
    ] = ExecutorType.local,
    workdir: Workdir = Path(),
) -> None:
    """Train what is missing, log to MLflow and write the report."""
    try:
        from harness.api.experiments import ExecutionConfig, run_experiment
        from harness.cli.progress import TerminalProgressReporter
        from harness.experiment.config.loader import load_experiment

        loaded = load_experiment(experiment, overrides or ())
        execution = ExecutionConfig(executor.value, device.value, jobs)
        with TerminalProgressReporter() as reporter:
            outcome = run_experiment(loaded, studies or (), execution, workdir, reporter, name)
    except KeyboardInterrupt:
        slurm_note = " Its Slurm jobs go on." if executor == ExecutorType.slurm else ""
        typer.echo(f"Stopped.{slurm_note} The same command resumes.", err=True)
        raise typer.Exit(130) from None
    _print_outcome(outcome, workdir)
    raise typer.Exit(1 if outcome.failed_count else 0)


def show_plan(
    experiment: Experiment,
    overrides: Overrides = None,
    studies: Studies = None,
    device: TrainingDevice = Device.cpu,
    workdir: Workdir = Path(),
) -> None:
    """List the trials and their sizes, and forecast their time from a few real steps."""
    from harness.api.forecast import forecast_trials
    from harness.api.planning import plan_experiment
    from harness.experiment.config.loader import load_experiment

    loaded = load_experiment(experiment, overrides or ())
    trials = plan_experiment(loaded, studies or (), workdir, device.value).trials
    _print_plan(trials, forecast_trials(trials), device)


def _print_outcome(outcome: "RunOutcome", workdir: Path) -> None:
    from harness.cli.display import print_line, show_section

    show_section(outcome.sections[0])
    if outcome.failed_count:
        print_line(
            f"Failed trials: {outcome.failed_count}. The report gives the reasons, and the same "
            "command retries them."
        )
    option = "" if workdir == Path() else f" --workdir {shlex.quote(str(workdir))}"
    # Under make, the command is inside .venv and not on PATH.
    command = "make dashboard" if "MAKELEVEL" in os.environ else f"harness dashboard{option}"
    page = workdir / outcome.directory.relative_to(workdir.resolve()) / "index.html"
    print_line(f"Report:    {page}")
    print_line(f"Dashboard: {os.environ.get('MLFLOW_TRACKING_URI') or command}")


def _print_plan(trials: "list[Trial]", forecasts: list[float | None], device: Device) -> None:
    from harness.cli.display import print_line, show_table
    from harness.experiment.progress import format_duration
    from harness.report.document import Table

    rows = []
    training_directories = set()
    for trial, seconds in zip(trials, forecasts, strict=True):
        needs_training = not (trial.is_trained or trial.training_directory in training_directories)
        training_directories.add(trial.training_directory)
        row = {"Trial": trial.title, "Parameters": "", "Encoder": ""}
        if not trial.settings.is_baseline:
            row["Parameters"] = f"{trial.parameters:,}"
            row["Encoder"] = f"{trial.spec.encoder.width} × {trial.spec.encoder.hidden}"
        row["To do"] = "done" if trial.is_done else "train" if needs_training else "decode"
        row["Time"] = "?" if seconds is None else format_duration(seconds) if seconds else ""
        rows.append(row)
    show_table(Table("", "", rows, ("Trial", "To do")))
    stages = [row["To do"] for row in rows]
    print_line(
        f"Trials: {len(rows)}. Already done: {stages.count('done')}. "
        f"Models to train: {stages.count('train')}."
    )
    if total_seconds := sum(filter(None, forecasts)):
        unknown = ", without the trials marked ?" if None in forecasts else ""
        print_line(
            f"About {format_duration(total_seconds)} on this machine's {device.value} with one "
            f"trial at a time{unknown}; divide by --jobs."
        )
