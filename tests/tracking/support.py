"""Trials, queries and servers that the tracking tests share."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow import MlflowClient

from harness.results import ExperimentResults
from harness.tracking.dashboard import is_port_open
from harness.tracking.tracker import Tracker
from tests.support import ROOT, find_free_port

STARTUP_TIMEOUT_SECONDS = 300


def create_trial(seed=0, study="families", factors=None, started=None, **result):
    """Return the stored CTC trial with these changes."""
    (trial,) = ExperimentResults.load(ROOT / "tests/stored/v1/reports/tiny").entries
    trial.study = study
    trial.factors = factors or {}
    trial.trial = f"{trial.trial}-{seed}"
    trial.utterances = trial.utterances.assign(trial=trial.trial)
    trial.details["settings"]["seeds"] = [seed]
    trial.details["started"] = started or trial.details["started"]
    trial.results[0] |= {"seed": seed, **result}
    return trial


def log_report(workdir, trials):
    """Save `trials` as the report `tiny`, and log it as `harness run` does."""
    report_directory = workdir / "reports/tiny"
    ExperimentResults("tiny", trials).save(report_directory)
    with Tracker(workdir, "tiny") as tracker:
        tracker.publish_report(report_directory)


def log_trials(workdir, *trials):
    with Tracker(workdir, "tiny") as tracker:
        for trial in trials:
            tracker.publish(trial)


def find_runs(store, kind=None, experiment="tiny"):
    """Return the active runs in the order of the dashboard's table."""
    client = MlflowClient(store.uri)
    experiment_id = client.get_experiment_by_name(experiment).experiment_id
    return client.search_runs([experiment_id], f"tags.kind = '{kind}'" if kind else "")


def get_names(runs):
    return [run.info.run_name for run in runs]


def list_artifacts(store, run):
    return {file.path for file in MlflowClient(store.uri).list_artifacts(run.info.run_id)}


@contextmanager
def run_mlflow_server(*arguments, directory, **environment):
    """Run an `mlflow` command that serves on loopback, and yield its URL."""
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", *arguments]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    # `mlflow models serve` starts uvicorn from PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | environment | {"PATH": path}
    server = subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True)
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not is_port_open(port):
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
