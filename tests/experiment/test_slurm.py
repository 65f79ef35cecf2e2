"""Against a real one-node Slurm on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess

import pytest

import harness
from harness.experiment.executors import slurm
from harness.experiment.trial_files import read_submission
from tests.support import find_free_port, get_checkpoint_times, start_harness, wait_until

pytestmark = pytest.mark.skipif(
    not (shutil.which("slurmctld") and os.geteuid() == 0), reason="needs slurm-wlm, and root"
)

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
JobRequeue=0
KillWait=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
StateSaveLocation={directory}
SlurmdSpoolDir={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=all Nodes=node Default=YES State=UP
PartitionName=urgent Nodes=node PriorityTier=9 State=UP
"""


def run_command(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("slurm")
    configuration = CONFIGURATION.format(
        directory=directory,
        host=socket.gethostname().partition(".")[0],
        ports=(find_free_port(), find_free_port()),
        user=getpass.getuser(),
    )
    (directory / "slurm.conf").write_text(configuration)
    monkeypatch.setenv("SLURM_CONF", str(directory / "slurm.conf"))
    with (directory / "log").open("w") as log:
        daemons = [
            subprocess.Popen(command, stdout=log, stderr=log)
            for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"])
        ]
    try:
        wait_until(lambda: run_command("sinfo", "-h", "-p", "all", "-o", "%t") == ["idle"], 40)
        yield
    finally:
        run_command("scancel", "--name=harness")
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def test_an_array_survives_a_time_limit_preemption_and_the_loss_of_its_coordinator(
    cluster, experiment, inline_jobs, tmp_path, monkeypatch
):
    path = experiment(seeds=[0, 1], budget={"steps": 1400}, training={"checkpoint_seconds": 0.1})
    coordinator = start_harness("run", path, "--executor", "slurm", "--workdir", tmp_path)
    wait_until(lambda: get_checkpoint_times(tmp_path))
    job_ids = run_command("squeue", "-h", "-r", "-o", "%i")
    assert len(job_ids) == 2 and len({job_id.partition("_")[0] for job_id in job_ids}) == 1
    directory = next(iter(get_checkpoint_times(tmp_path))).parent
    job_id = read_submission(directory)[0]
    run_command("scancel", "--signal=USR2", job_id)  # what Slurm sends before the time limit
    os.killpg(coordinator.pid, signal.SIGINT)
    assert "Slurm jobs go on" in coordinator.communicate()[1]
    wait_until(lambda: run_command("squeue", "-h", "-r", "-j", job_id, "-o", "%t") == ["PD"])
    run_command("scontrol", "update", f"jobid={job_id}", "StartTime=now")  # skips a 2 min delay
    checkpoint = directory / "checkpoint.pt"
    requeue_time = checkpoint.stat().st_mtime_ns
    original_poll = slurm.SlurmExecutor.poll

    def preempt_then_poll(executor, timeout):
        """The second coordinator has attached. A job of higher priority then takes the node."""
        assert read_submission(directory)[0] == job_id
        wait_until(lambda: checkpoint.stat().st_mtime_ns != requeue_time)
        run_command("sbatch", "-p", "urgent", "-c", "2", "-o", os.devnull, "--wrap", "true")
        monkeypatch.setattr(slurm.SlurmExecutor, "poll", original_poll)
        return original_poll(executor, timeout)

    monkeypatch.setattr(slurm.SlurmExecutor, "poll", preempt_then_poll)
    monkeypatch.setattr(slurm, "QUERY_INTERVAL_SECONDS", 0)
    table = harness.run(path, executor="slurm", workdir=tmp_path).results
    assert table.status.tolist() == ["ok", "ok"] and max(table.resumes) == 2
    assert read_submission(directory)[0] != job_id
