"""The Slurm executor's handling of ended jobs, with stubs for sbatch and squeue."""

import os
import shutil

import pytest
from submitit.core.utils import JobPaths, cloudpickle_dump

from harness.experiment.executors import slurm
from harness.experiment.planning.trial import Job
from harness.experiment.trial_files import RESULT_FILE, TRAINING_FILE
from harness.storage import write_json

# Job ids count the submissions. Both scripts record their environment.
SBATCH = """#!/bin/sh
cd "$(dirname "$0")"; env > sbatch.env; cp "$1" script; echo >> count
echo "Submitted batch job $(wc -l < count)"
"""
SQUEUE = '#!/bin/sh\ncd "$(dirname "$0")"; env > squeue.env; cat queue\n'


@pytest.fixture
def stub_directory(tmp_path, monkeypatch):
    directory = tmp_path / "bin"
    directory.mkdir()
    for name, script in {"sbatch": SBATCH, "squeue": SQUEUE, "srun": "", "queue": ""}.items():
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "QUERY_INTERVAL_SECONDS", 0)
    return directory


@pytest.fixture
def job(plan_trials):
    job = Job(plan_trials(["slurm.partition=gpu", "budget.parameters=null"]))
    yield job
    shutil.rmtree(job.directory)


@pytest.fixture
def executor(stub_directory, job, tmp_path, monkeypatch):
    for name in ("SLURM_JOB_ID", "SQUEUE_PARTITION", "SBATCH_PARTITION", "SBATCH_ACCOUNT"):
        monkeypatch.setenv(name, "inherited")
    monkeypatch.setenv("SLURM_CONF", "inherited")
    executor = slurm.SlurmExecutor(tmp_path / "logs", "cpu", None)
    executor.submit([job])
    return executor


def test_jobs_are_requeueable_and_inherit_no_slurm_options(executor, stub_directory):
    assert "#SBATCH --requeue" in (stub_directory / "script").read_text()
    for command, expected in [
        ("sbatch", {"SLURM_CONF", "SBATCH_ACCOUNT"}),
        ("squeue", {"SLURM_CONF"}),
    ]:
        lines = (stub_directory / f"{command}.env").read_text().splitlines()
        assert {line.partition("=")[0] for line in lines if line.endswith("=inherited")} == expected
    assert os.environ["SLURM_JOB_ID"] == "inherited"


@pytest.mark.parametrize("state", ["PREEMPTED", "TIMEOUT", "NODE_FAIL"])
def test_a_job_that_the_cluster_ended_is_submitted_again(state, executor, job, stub_directory):
    (stub_directory / "queue").write_text(f"1 {state}\n")
    assert executor.poll(0) == []
    (stub_directory / "queue").write_text(f"1 {state}\n2 OUT_OF_MEMORY\n")
    ((ended_job, error),) = executor.poll(0)
    assert ended_job is job and "job 2 ended as OUT_OF_MEMORY" in error


def test_results_are_awaited_until_the_file_system_shows_them(executor, job, stub_directory):
    (stub_directory / "queue").write_text("1 COMPLETED\n")
    assert executor.poll(0) == []
    write_json(job.directory / TRAINING_FILE, {})
    write_json(job.trials[0].directory / RESULT_FILE, {})
    assert executor.poll(0) == [(job, None)]


def test_the_wait_for_results_has_a_timeout(executor, monkeypatch):
    monkeypatch.setattr(slurm, "RESULT_TIMEOUT_SECONDS", 0)
    assert "left the queue without a result" in executor.poll(0)[0][1]


def test_a_python_error_on_the_node_is_reported(executor, tmp_path):
    traceback = "Traceback (most recent call last):\nModuleNotFoundError: No module named 'lab'\n"
    cloudpickle_dump(("error", traceback), JobPaths(tmp_path / "logs", "1").result_pickle)
    assert executor.poll(0)[0][1].startswith("ModuleNotFoundError: No module named 'lab'. See")
