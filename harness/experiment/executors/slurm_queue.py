"""Query Slurm's queue. This needs no accounting database, and importing it needs no torch."""

import os
import shutil
import subprocess
from collections.abc import Iterable

# In these states the cluster stopped a job that can resume from its checkpoint.
INTERRUPTED_STATES = {"PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL"}
KILLED_STATES = {"CANCELLED", "OUT_OF_MEMORY", "DEADLINE"}
FINAL_STATES = INTERRUPTED_STATES | KILLED_STATES | {"COMPLETED", "FAILED"}
# Variables with these prefixes override options, or describe an enclosing allocation.
SLURM_PREFIXES = ("SLURM_", "SLURMD_", "SQUEUE_", "SRUN_", "SBATCH_", "SUBMITIT_")
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


def get_clean_environment(allowed_names: Iterable[str] = ()) -> dict[str, str]:
    """Return the environment without Slurm's variables, except those that locate the cluster."""
    allowed_names = {*CONNECTION_VARIABLES, *allowed_names}
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(SLURM_PREFIXES) or name in allowed_names
    }


def query_job_states() -> dict[str, str] | None:
    """Return the state of each of the user's jobs by id, or None if Slurm does not respond.

    Slurm lists a job for `MinJobAge` seconds after it has ended, by default 300.
    """
    if not shutil.which("squeue"):
        return None
    command = ["squeue", "--noheader", "--array", "--all", "--states=all", "--format=%i %T"]
    process = subprocess.run(
        [*command, f"--user={os.getuid()}"],
        capture_output=True,
        text=True,
        check=False,
        env=get_clean_environment(),
    )
    if process.returncode != 0:
        return None
    lines = (line.strip().partition(" ") for line in process.stdout.splitlines())
    return {job_id: state for job_id, _, state in lines}


def is_job_active(job_id: str, states: dict[str, str]) -> bool:
    """Return whether `job_id` is pending or running, given the result of `query_job_states`."""
    return job_id in states and states[job_id] not in FINAL_STATES
