"""`harness status` and `harness clean`."""

import json
import shutil
from pathlib import Path

from filelock import FileLock

from harness.api import cleanup
from harness.experiment.trial_files import LOCK_FILE, PROGRESS_FILE, SUBMISSION_FILE
from harness.storage import lock_workdir, write_json


def list_paths(directory):
    return set(directory.rglob("*"))


def test_an_empty_workdir_stays_empty(invoke_cli, tmp_path):
    status = json.loads(invoke_cli("status", "--workdir", tmp_path, "--json").out)
    assert (status["done"], status["disk_bytes"]) == (0, 0)
    assert "nothing to delete" in invoke_cli("clean", "--workdir", tmp_path, "--yes").out
    assert not list_paths(tmp_path)
    assert "does not exist" in invoke_cli("status", "--workdir", tmp_path / "typo", status=2).err


def test_status_distinguishes_running_from_interrupted(run_briefly, invoke_cli, tmp_path):
    model = Path(run_briefly(["seeds=[0,1]"]).results.model[0])
    shutil.rmtree(model.parent)
    progress = {"progress": 0.5, "loss": 1.25, "curve": [{"dev_wer": 30.0}]}
    write_json(model.parents[1] / PROGRESS_FILE, progress)
    with lock_workdir(tmp_path), FileLock(model.parents[1] / LOCK_FILE):
        output = invoke_cli("status", "--workdir", tmp_path).out
    assert "1 running, 0 pending, 1 done, 0 failed" in output
    assert "families: ctc, seed 0: 50% trained, loss 1.25, dev WER 30.0%" in output
    status = json.loads(invoke_cli("status", "--workdir", tmp_path, "--json").out)
    assert (status["running"], status["pending"]) == (0, 1)
    files = filter(Path.is_file, (tmp_path / "runs/trials").rglob("*"))
    assert status["disk_usage"]["trials"] == sum(path.stat().st_size for path in files)


def test_clean_deletes_only_what_no_report_uses(run_briefly, inline_jobs, invoke_cli, tmp_path):
    shutil.rmtree(
        run_briefly(
            ["data.normalizer=v1", "data.max_seconds=1.2", "data.skip_bad_test_clips=true"],
            name="gone",
        ).directory
    )
    models = run_briefly(["seeds=[0,1]", "decode.beam=[1,2]"]).results.model.map(Path)
    run_briefly()
    (tmp_path / "runs/trials/notes").mkdir()
    paths = list_paths(tmp_path)
    listing = invoke_cli("clean", "--workdir", tmp_path).out
    assert list_paths(tmp_path) == paths and "--yes" in listing
    invoke_cli("clean", "--workdir", tmp_path, "--yes")
    assert [model.is_file() for model in models] == [True, False, False, False]
    assert all(str(path) in listing for path in (models[1].parents[1], models[2].parent))
    assert len(list(tmp_path.glob("runs/data/*/corpus.json"))) == 1
    assert (tmp_path / "runs/trials/notes").is_dir()
    assert "0 pending, 1 done" in invoke_cli("status", "--workdir", tmp_path).out
    inline_jobs.clear()
    run_briefly()
    assert not inline_jobs


def test_clean_keeps_the_initial_model_of_a_reported_trial(run_briefly, invoke_cli, tmp_path):
    initial_model = run_briefly().results.model[0]
    assert run_briefly({"training.init_from": initial_model}).results.init_from[0] == initial_model
    assert "nothing to delete" in invoke_cli("clean", "--workdir", tmp_path, "--yes").out


def test_clean_deletes_nothing_that_may_be_in_use(run_briefly, invoke_cli, tmp_path, monkeypatch):
    results = run_briefly()
    arguments = "clean", "--workdir", tmp_path, "--yes"
    with lock_workdir(tmp_path):
        assert "Another run" in invoke_cli(*arguments, status=2).err
    (results.directory / "trials.json").write_text("{")
    assert "damaged" in invoke_cli(*arguments, status=2).err
    shutil.rmtree(results.directory)
    directory = Path(results.results.model[0]).parents[1]
    write_json(directory / SUBMISSION_FILE, {"job": "7_0", "trials": [f"{directory.name}-000000"]})
    monkeypatch.setattr(cleanup, "query_job_states", lambda: {"7_0": "PENDING"})
    assert "nothing to delete" in invoke_cli(*arguments).out
