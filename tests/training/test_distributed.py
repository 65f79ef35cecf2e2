"""Two CPU processes with gloo, against one process."""

import os
import signal
import subprocess
import time

import pytest
import safetensors.torch
import torch

from harness.experiment.config.loader import load_experiment
from harness.experiment.config.sweep import expand_sweep
from harness.experiment.planning.planner import Planner
from harness.experiment.trial_training import train_trial
from harness.storage import read_json
from harness.training.checkpoint import read_checkpoint
from tests.support import build_command

# 36 utterances in batches of 7: every sixth batch leaves the second rank without an example.
SETTINGS = {
    "budget": {"steps": 60},
    "training": {"batch_size": 7, "learning_rate": 0.002, "dev_checks": 12, "optimizer": "adamw"},
}


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_two_ranks_equal_one_process_and_resume_after_a_kill(experiment, tmp_path):
    path = experiment(**SETTINGS)
    single, parallel = (
        Planner(tmp_path).get_trial(point)
        for point in expand_sweep(load_experiment(str(path), ["training.ranks=[1,2]"]))
    )
    train_trial(single, torch.device("cpu"))
    checkpoint = parallel.training_directory / "checkpoint.pt"
    command = build_command("run", path, "training.ranks=2", "--workdir", tmp_path)
    with subprocess.Popen(command, start_new_session=True) as process:
        wait_until(lambda: checkpoint.is_file() or process.poll() is not None)
        os.killpg(process.pid, signal.SIGKILL)
    assert 0 < read_checkpoint(checkpoint)["state"]["spent"]["steps"] < 60
    train_trial(parallel, torch.device("cpu"))
    expected, actual = (
        read_json(t.training_directory / "training.json") for t in (single, parallel)
    )
    assert actual["resumes"] == 1
    for name in ("loss", "gradient_norm"):
        expected_values = [point[name] for point in expected["curve"]]
        assert [point[name] for point in actual["curve"]] == pytest.approx(expected_values, 1e-3)
    weights = [
        safetensors.torch.load_file(trial.training_directory / "model.safetensors")
        for trial in (single, parallel)
    ]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-3)
