"""The Python API. Each function imports the large libraries that it needs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from harness.data import audio
from harness.errors import InputError, require_supported_platform
from harness.logs import log_to_stderr_by_default
from harness.results import ExperimentResults, find_workdir

if TYPE_CHECKING:
    from harness.recognizer.model import Recognizer

__all__ = ["InputError", "Results", "load_recognizer", "load_results", "read_audio", "run"]


@dataclass(frozen=True)
class Results:
    """The tables of a report. `directory` and the `model` column are absolute paths."""

    directory: Path
    results: pd.DataFrame
    utterances: pd.DataFrame
    curves: pd.DataFrame


def run(
    experiment: str | Path,
    settings: Mapping[str, Any] | Sequence[str] = (),
    *,
    study: str | Sequence[str] | None = None,
    name: str | None = None,
    jobs: int | None = None,
    device: str = "cpu",
    executor: str = "local",
    workdir: str | Path = ".",
) -> Results:
    """Train what is missing, log to MLflow and write the report, as `harness run` does.

    Progress is printed on standard error, unless the `harness` logger has been configured.

    Args:
        experiment: A shipped experiment's name, or a YAML file.
        settings: Overrides, as a mapping or as KEY=VALUE strings.
        study: The study or studies to run. By default all.
        name: The name of the report and of the MLflow experiment. By default the experiment's.
        jobs: The number of concurrent trials. By default one for each core or GPU.
        device: "cpu" or "cuda".
        executor: "local" or "slurm".
        workdir: The directory that contains runs/ and reports/.

    Returns:
        The report's tables. A trial that fails is a row with the status `failed`.
    """
    require_supported_platform()
    from harness.api.experiments import ExecutionConfig, run_experiment
    from harness.experiment.config.loader import load_experiment
    from harness.experiment.progress import ProgressReporter

    overrides = [settings] if isinstance(settings, str) else settings or ()
    studies = [study] if isinstance(study, str) else study or ()
    with log_to_stderr_by_default():
        outcome = run_experiment(
            load_experiment(str(experiment), overrides),
            studies,
            ExecutionConfig(executor, device, jobs),
            Path(workdir),
            ProgressReporter(),
            name,
        )
    return load_results(outcome.directory)


def load_results(directory: str | Path) -> Results:
    """Return the tables of the report in `directory`."""
    results = ExperimentResults.load(Path(directory))
    directory = Path(os.path.normpath(Path(directory).absolute()))
    workdir = find_workdir(directory)
    table = results.build_results_table()
    table["model"] = table["model"].map(lambda path: str(workdir / path), na_action="ignore")
    return Results(directory, table, results.build_utterances_table(), results.build_curves_table())


def load_recognizer(
    model: str | Path, family: str | None = None, *, encoder: str | None = None, device: str = "cpu"
) -> "Recognizer":
    """Load the model file `model`, or the one in that directory.

    Args:
        model: A path from the `model` column of the results.
        family: Your own family's `module:Class`. A model file is never trusted to import it.
        encoder: Your own encoder's `module:Class`, likewise.
        device: The torch device to decode on, such as "cpu" or "cuda".
    """
    from harness.recognizer.model_file import load_model

    return load_model(Path(model), family, encoder, device)


def read_audio(path: str | Path) -> audio.Samples:
    """Return the audio file `path` as the 16 kHz mono float samples that a recognizer takes."""
    try:
        return audio.read_audio(Path(path))
    except audio.AudioDecodeError as reason:
        raise InputError(f"Cannot use {path}: {reason}.") from None
