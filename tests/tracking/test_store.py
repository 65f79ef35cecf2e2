"""Shared, moved, corrupt and old stores, and failures while logging."""

import shutil

import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from harness.errors import InputError
from harness.tracking import trial_runs
from harness.tracking.descriptions import NOTE_TAG
from harness.tracking.report_import import import_reports, prepare_dashboard
from harness.tracking.store import Store
from tests.tracking.support import (
    create_trial,
    find_runs,
    get_names,
    list_artifacts,
    log_report,
    log_trials,
)


@pytest.fixture
def shared_store(store, monkeypatch):
    """`store`, as an external store that any workdir logs to."""
    monkeypatch.chdir(store.workdir)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    client = MlflowClient(store.uri)
    for name in ("tiny", "/Users/me/asr"):
        client.create_experiment(name, (store.workdir / "shared").as_uri())
    return store


def test_a_workdir_never_supersedes_the_runs_of_another(shared_store, tmp_path):
    first_workdir = tmp_path / "first"
    log_report(first_workdir, [create_trial(started=1e9)])
    copied_workdir = shutil.copytree(first_workdir, tmp_path / "copy")
    log_report(copied_workdir, [create_trial(started=1e9)])
    assert len(find_runs(shared_store)) == 3
    log_report(copied_workdir, [create_trial(started=1.1e9)])
    log_report(first_workdir, [create_trial(started=1e9)])
    log_report(copied_workdir, [create_trial(started=1.2e9)])
    start_times = [run.info.start_time for run in find_runs(shared_store, "trial")]
    assert start_times == [1.2e12, 1e12]
    assert len(find_runs(shared_store, "summary")) == len(find_runs(shared_store, "report")) == 2


def test_mlflow_experiment_name_selects_the_external_experiment(shared_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Users/me/asr")
    log_trials(shared_store.workdir, create_trial())
    assert len(find_runs(shared_store, experiment="/Users/me/asr")) == 1


def test_databricks_without_an_experiment_path_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    with pytest.raises(InputError, match="MLFLOW_EXPERIMENT_NAME"):
        Store(tmp_path).get_experiment_name("tiny")


def test_a_trial_that_cannot_be_logged_blocks_no_other_and_is_retried(store, monkeypatch, caplog):
    trials = [create_trial(seed) for seed in range(3)]
    save_pyfunc_model = trial_runs.save_pyfunc_model

    def fail_for_seed_0(model_path, settings, directory):
        if settings["seeds"] == [0]:
            raise OSError("413 Request Entity Too Large")
        save_pyfunc_model(model_path, settings, directory)

    def count_models():
        return sum("model" in list_artifacts(store, run) for run in find_runs(store, "trial"))

    with monkeypatch.context() as patch:
        patch.setattr(trial_runs, "save_pyfunc_model", fail_for_seed_0)
        log_report(store.workdir, trials)
    assert caplog.text.count("Cannot log") == 1 and trials[0].trial in caplog.text
    assert all("wer" in run.data.metrics for run in find_runs(store, "trial"))
    assert count_models() == 2 and len(find_runs(store, "summary")) == 1
    log_report(store.workdir, trials)
    assert count_models() == 3


def test_an_unreadable_report_blocks_no_other(store, caplog):
    damaged_directory = shutil.copytree(store.workdir / "reports/tiny", store.workdir / "reports/a")
    (damaged_directory / "trials.json").write_text("{")
    import_reports(store)
    assert "Cannot log the report a" in caplog.text
    assert len(find_runs(store, "trial")) == 1


def test_the_dashboard_does_not_restore_a_deleted_experiment(store):
    uri, route = prepare_dashboard(store.workdir)
    assert route.startswith("#/experiments/1/runs")
    MlflowClient(uri).delete_experiment("1")
    with pytest.raises(InputError, match="no runs"):
        prepare_dashboard(store.workdir)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"not a database" * 100, lambda data: data[: len(data) // 2], lambda data: b""],
    ids=["overwritten", "truncated", "empty"],
)
def test_a_corrupt_database_is_kept_as_a_backup_and_rebuilt(store, corrupt, caplog):
    MlflowClient(store.uri).search_experiments()
    content = corrupt(store.database_path.read_bytes())
    store.database_path.write_bytes(content)
    log_report(store.workdir, [create_trial()])
    assert len(find_runs(store, "trial")) == 1
    (backup_path,) = store.database_path.parent.glob("mlflow.corrupt-*.db")
    assert backup_path.read_bytes() == content and backup_path.name in caplog.text


def create_v1_runs(store, trial):
    """Log `trial` as release 0.2 did, and add what a user might. Return the runs' ids by name."""
    client = MlflowClient(store.uri)
    experiment_id = client.create_experiment("tiny", store.artifact_directory.as_uri())
    client.set_experiment_tag(experiment_id, NOTE_TAG, "Our plan")
    run_ids = {}

    def create_run(name, tags):
        run_ids[name] = client.create_run(experiment_id, 1000, tags, name).info.run_id
        client.set_terminated(run_ids[name])
        return run_ids[name]

    for study in ("families", "sweep"):
        create_run(study, {"harness.key": study, "study": study})
    client.set_tag(run_ids["sweep"], NOTE_TAG, "A note on the study")
    for name, trial_name in [("ctc seed 0", trial.trial), ("ctc seed 9", "in no report")]:
        tags = {"harness.key": f"families/{trial_name}", "study": "families", "trial": trial_name}
        tags |= {"harness.started": str(trial.details["started"]), "harness.status": "ok"}
        tags |= {"harness.points": str(len(trial.curve)), NOTE_TAG: "A note on the trial"}
        run_id = create_run(name, tags | {"mlflow.parentRunId": run_ids["families"]})
        metrics = [Metric("curve/loss", point["loss"], 5, point["steps"]) for point in trial.curve]
        client.log_batch(run_id, metrics, [Param("family", "ctc"), Param("seeds", "old format")])
    create_run("my run", {})
    create_run("my child", {"mlflow.parentRunId": run_ids["my run"]})
    client.log_batch(run_ids["my child"], [Metric("score", step, step, step) for step in range(3)])
    client.log_text(run_ids["my child"], "My text", "notes.txt")
    client.delete_run(create_run("my deleted run", {}))
    return run_ids


def assert_user_data_is_kept(store, trial):
    client = MlflowClient(store.uri)
    all_runs = find_runs(store)[2:]  # after the report and the summary
    expected = ["[superseded] sweep", "ctc seed 9", "families: CTC, seed 0", "my child", "my run"]
    assert sorted(get_names(all_runs)) == expected
    runs = {run.info.run_name: run for run in all_runs}
    assert client.get_experiment_by_name("tiny").tags[NOTE_TAG].endswith("Our plan")
    assert runs["[superseded] sweep"].data.tags[NOTE_TAG] == "A note on the study"
    for name in ("families: CTC, seed 0", "ctc seed 9"):
        assert runs[name].data.tags[NOTE_TAG].endswith("A note on the trial")
        assert "mlflow.parentRunId" not in runs[name].data.tags
        history = client.get_metric_history(runs[name].info.run_id, "curve/loss")
        assert len(history) == len(trial.curve)
    assert "model" in list_artifacts(store, runs["families: CTC, seed 0"])
    child = runs["my child"]
    assert child.data.tags["mlflow.parentRunId"] == runs["my run"].info.run_id
    history = client.get_metric_history(child.info.run_id, "score")
    assert [metric.value for metric in history] == [0, 1, 2]
    assert list_artifacts(store, child) == {"notes.txt"}
    assert all(run.info.artifact_uri.startswith(store.workdir.as_uri()) for run in all_runs)
    return runs


def test_a_store_of_release_0_2_keeps_its_runs_and_notes(store):
    trial = create_trial()
    run_ids = create_v1_runs(store, trial)
    log_report(store.workdir, [trial])
    runs = assert_user_data_is_kept(store, trial)
    assert runs["families: CTC, seed 0"].info.run_id == run_ids["ctc seed 0"]


@pytest.mark.parametrize("interrupted_call", ["log_inputs", "delete_experiment"])
def test_a_moved_store_is_rebuilt_with_its_runs_and_notes_after_an_interruption(
    store, tmp_path, monkeypatch, interrupted_call
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    trial = create_trial()
    create_v1_runs(store, trial)
    moved_store = Store(store.workdir.rename(tmp_path / "new workdir?%41"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MlflowClient, interrupted_call, raise_interrupt)
        moved_store.connect()
    log_report(moved_store.workdir, [trial])
    assert_user_data_is_kept(moved_store, trial)
    assert [path.name for path in tmp_path.iterdir()] == [moved_store.workdir.name]
    experiments = MlflowClient(moved_store.uri).search_experiments()
    assert [experiment.name for experiment in experiments] == ["tiny"]
