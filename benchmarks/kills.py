"""Compare a randomly killed run with an uninterrupted one: python -m benchmarks.kills 50

One kill in five comes at a random time after the start. The others follow the next write to a
trial's directory, or most would occur while libraries load. A run that completes is compared, and
the remaining kills continue in an empty workdir.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import harness
from harness.tracking.store import Store

SETTINGS = [
    *("family=[ctc,mocha]", "budget.parameters=100000", "budget.epochs=3", "encoder.dropout=0.1"),
    *("augment.splice=0.5", "training.checkpoint_seconds=0.3", "evaluation.timed_seconds=2"),
]


def start_run(workdir: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "harness", "run", "quickstart", *SETTINGS, "--jobs", "1"]
    command += ["--study", "families", "--workdir", str(workdir)]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


def wait_for_write(process: subprocess.Popen[bytes], workdir: Path) -> None:
    """Return when a trial's directory changes or `process` exits."""

    def read_modification_times() -> list[int]:
        return [directory.stat().st_mtime_ns for directory in workdir.glob("runs/trials/*")]

    initial_times = read_modification_times()
    while process.poll() is None and read_modification_times() == initial_times:
        time.sleep(0.05)


def choose_timeout(process: subprocess.Popen[bytes], workdir: Path, rng: random.Random) -> float:
    """Return the seconds until the kill, usually after waiting for a write."""
    if rng.random() < 0.2:
        return rng.uniform(0, 10)
    wait_for_write(process, workdir)
    return rng.uniform(0, 1.5)


def compare_runs(workdir: Path, reference_workdir: Path) -> None:
    actual = harness.load_results(workdir / "reports" / "quickstart")
    expected = harness.load_results(reference_workdir / "reports" / "quickstart")
    assert actual.utterances["hypothesis"].tolist() == expected.utterances["hypothesis"].tolist()
    for paths in zip(actual.results["model"], expected.results["model"], strict=True):
        weights = [harness.load_recognizer(path).state_dict() for path in paths]
        torch.testing.assert_close(weights[0], weights[1], atol=0, rtol=0)
    runs = Store(workdir).connect().search_runs(["1"], "tags.kind = 'trial'")
    assert sorted(run.data.metrics["wer"] for run in runs) == sorted(expected.results["wer"])
    print(f"Equal bit for bit, after {actual.results['resumes'].sum()} resumes", flush=True)


def main(total_kills: int, directory: Path) -> None:
    reference_workdir = directory / "reference"
    workdir = directory / "interrupted"
    rng = random.Random(0)
    kill_count = 0
    assert start_run(reference_workdir).wait() == 0
    while True:
        process = start_run(workdir)
        timeout = choose_timeout(process, workdir, rng) if kill_count < total_kills else None
        try:
            assert process.wait(timeout) == 0
        except subprocess.TimeoutExpired:
            rng.choice([os.kill, os.killpg])(process.pid, signal.SIGKILL)  # alone, or with workers
            process.wait()
            kill_count += 1
            continue
        print(f"{kill_count} kills so far. ", end="")
        compare_runs(workdir, reference_workdir)
        if kill_count >= total_kills:
            return
        shutil.rmtree(workdir)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(int(sys.argv[1]), Path(temporary).resolve())
