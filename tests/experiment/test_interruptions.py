"""Kills, crashes and a full disk lose no finished work."""

import errno
import os
import random
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch

import harness
from harness.storage import lock_workdir
from tests.support import ROOT, get_checkpoint_times, run_harness, start_harness, wait_until

FAULTY_FAMILY = "tests.experiment.faulty:Faulty"


def list_live_processes(session_id):
    processes = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == session_id and state != "Z":
                processes.append(path.parent)
    return processes


def test_kills_and_ctrl_c_lose_nothing_and_leave_no_process(experiment, inline_jobs, tmp_path):
    path = experiment(
        budget={"steps": 300}, training={"checkpoint_seconds": 0.05}, encoder={"dropout": 0.1}
    )
    expected = harness.run(path, workdir=tmp_path / "uninterrupted")
    workdir = tmp_path / "interrupted"
    rng = random.Random(0)
    for send_signal, signal_number in [
        (os.killpg, signal.SIGKILL),
        (os.kill, signal.SIGKILL),
        (os.killpg, signal.SIGINT),
    ]:
        earlier_times = get_checkpoint_times(workdir)
        process = start_harness("run", path, "--workdir", workdir)
        wait_until(lambda times=earlier_times: get_checkpoint_times(workdir) != times)
        time.sleep(rng.uniform(0, 0.1))
        send_signal(process.pid, signal_number)
        stderr = process.communicate(timeout=60)[1]
        wait_until(lambda process=process: not list_live_processes(process.pid), 60)
    assert process.returncode == 130
    assert stderr.endswith("The same command resumes.\n") and "Traceback" not in stderr
    resumed = harness.run(path, workdir=workdir)
    models = [harness.load_recognizer(run.results.model[0]) for run in (resumed, expected)]
    torch.testing.assert_close(*(model.state_dict() for model in models), atol=0, rtol=0)
    assert resumed.utterances.hypothesis.tolist() == expected.utterances.hypothesis.tolist()
    assert resumed.results.train_audio_hours[0] == expected.results.train_audio_hours[0]
    assert resumed.results.resumes[0] == 3


def test_failed_trials_and_an_unreachable_tracking_server_stop_nothing_else(
    experiment, tmp_path, tone_corpus, invoke_cli, monkeypatch
):
    faults = ["killed", "memory", "nan", "bug", "none"]
    path = experiment(
        family=FAULTY_FAMILY, budget={"steps": 60}, studies={"families": {"faulty.fault": faults}}
    )
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{closed_socket.getsockname()[1]}",
        }
        process = run_harness("run", path, "--workdir", tmp_path, env=environment, status=1)
    assert process.stderr.count("Cannot log to MLflow") == 1
    table = harness.load_results(tmp_path / "reports/tiny").results
    assert table.status.tolist() == ["failed"] * 4 + ["ok"]
    causes = ["lack of memory", "out of memory", "NaN", "ValueError"]
    for error, cause in zip(table.error[:4], causes, strict=True):
        assert cause in error and error in process.stderr
    assert "1 done, 4 failed" in invoke_cli("status", "--workdir", tmp_path).out
    monkeypatch.delitem(sys.modules, FAULTY_FAMILY.partition(":")[0], raising=False)
    arguments = "transcribe", table.model[4], tone_corpus / "test000.wav"
    assert "--family" in invoke_cli(*arguments, status=2).err
    invoke_cli(*arguments, "--family", FAULTY_FAMILY)


def test_a_second_run_in_one_workdir_is_refused(experiment, tmp_path, invoke_cli):
    with lock_workdir(tmp_path):
        assert "Another run" in invoke_cli("run", experiment(), "--workdir", tmp_path, status=2).err


@pytest.mark.parametrize("file_name", ["checkpoint.pt", "training.json", "result.json"])
def test_a_full_disk_is_named_and_the_trial_continues_later(
    file_name, run_briefly, tmp_path, monkeypatch
):
    def flush_file(descriptor):
        if Path(f"/proc/self/fd/{descriptor}").readlink().name == f".partial-{file_name}":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", flush_file)
        assert "disk is full" in run_briefly().results.error[0]
    assert not list(tmp_path.rglob(".partial*"))
    assert run_briefly().results.status[0] != "failed"
