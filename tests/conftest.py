import os

# Set before any library reads them: tests use one thread, and never the user's tracking server.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)

import signal
import sys
from unittest.mock import MagicMock

import hypothesis
import pytest
import torch

from tests import support

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tone_corpus(tmp_path_factory):
    """A directory of WAV files with a metadata.csv. Tests must not change it."""
    return support.write_corpus(tmp_path_factory.mktemp("corpora") / "tones")


@pytest.fixture
def experiment(tmp_path, tone_corpus):
    """A function that writes a tiny experiment on the tone corpus, with its arguments merged in."""
    return lambda **settings: support.write_experiment(tmp_path, tone_corpus, **settings)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, tone_corpus):
    """The workdir and the CompletedProcess of one real run. Tests must copy it to change it."""
    workdir = tmp_path_factory.mktemp("finished")
    path = support.write_experiment(workdir, tone_corpus, studies=support.STUDIES)
    return workdir, support.run_harness("run", path, "--workdir", workdir, status=0)


@pytest.fixture
def invoke_cli(monkeypatch, capfd):
    """A function that runs a command in this process, checks its status and returns its output."""
    from harness.cli import main

    def invoke_command(*arguments, status=0):
        capfd.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(sys, "argv", ["harness", *map(str, arguments)])
            main()
        output = capfd.readouterr()
        assert (exit_info.value.code or 0) == status, output.out + output.err
        return output

    return invoke_command


@pytest.fixture
def inline_jobs(monkeypatch):
    """Make runs train in this process, without MLflow or rendering. Lists the jobs that ran."""
    from harness.api import experiments
    from harness.experiment.executors.worker import run_job
    from harness.report.document import Section

    started_jobs = []

    class InlineExecutor:
        is_local = True

        def __init__(self, devices):
            self.queue = []

        def submit(self, jobs):
            self.queue += jobs

        def poll(self, timeout):
            started_jobs.append(job := self.queue.pop(0))
            return [(job, run_job(job, "cpu"))]

        def close(self):
            torch.set_flush_denormal(False)
            torch.set_num_threads(1)

    monkeypatch.setattr(experiments, "LocalExecutor", InlineExecutor)
    monkeypatch.setattr(
        experiments, "Tracker", MagicMock(**{"return_value.__exit__.return_value": False})
    )
    monkeypatch.setattr(experiments, "render_report", lambda *_: [Section("Summary")])
    return started_jobs
