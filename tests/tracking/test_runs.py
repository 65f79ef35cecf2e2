"""What a trial's run and the summary runs contain."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, ViewType

from harness.experiment.config.yaml_parser import parse_yaml
from harness.tracking.descriptions import NOTE_TAG, escape_markdown, merge_description
from harness.tracking.metrics import build_key, build_result_metrics
from harness.tracking.trial_runs import format_run_name
from tests.tracking.support import (
    create_trial,
    find_runs,
    get_names,
    list_artifacts,
    log_report,
    log_trials,
)


def test_logging_again_adds_nothing(store):
    client = MlflowClient(store.uri)
    trials = [create_trial(seed) for seed in range(2)]
    log_report(store.workdir, trials)
    runs = find_runs(store)
    log_report(store.workdir, trials)
    all_runs = client.search_runs([runs[0].info.experiment_id], run_view_type=ViewType.ALL)
    assert [run.to_dictionary() for run in all_runs] == [run.to_dictionary() for run in runs]


def test_a_run_follows_its_trial_through_failure_and_resumption(store):
    client = MlflowClient(store.uri)
    trial = create_trial()
    failure = trial.results[0] | {"status": "failed", "error": "out of memory"}
    states = [
        (replace(trial, curve=trial.curve[:1], results=[], utterances=None), "RUNNING"),
        (replace(trial, curve=trial.curve[:1], results=[failure], utterances=None), "FAILED"),
        (replace(trial, curve=trial.curve[:2], results=[], utterances=None), "RUNNING"),
        (trial, "FINISHED"),
    ]
    for state, expected_status in states:
        log_trials(store.workdir, state)
        (run,) = find_runs(store)
        assert run.info.status == expected_status
        assert ("error" in run.data.tags) == (expected_status == "FAILED")
        assert run.info.run_name.startswith("[failed]") == (expected_status == "FAILED")
        history = client.get_metric_history(run.info.run_id, "curve/loss")
        assert [metric.step for metric in history] == [point["steps"] for point in state.curve]
    assert len({metric.timestamp for metric in history}) == len(history)


def test_artifacts_hold_the_settings_and_the_transcripts_as_text(store):
    trial = create_trial()
    trial.utterances["id"] = [f"{index:03d}" for index in range(len(trial.utterances))]
    trial.utterances.loc[trial.utterances.index[7], "insertions"] = 9
    log_trials(store.workdir, trial)
    (run,) = find_runs(store)
    directory = store.artifact_directory / run.info.run_id / "artifacts"
    assert parse_yaml((directory / "experiment.yaml").read_text(), "") == trial.details["settings"]
    table = pd.DataFrame(**json.loads((directory / "transcripts.json").read_text()))
    assert table["id"][0] == "007"
    assert sorted(table["hypothesis"]) == sorted(trial.utterances["hypothesis"])


def test_only_generated_files_are_uploaded(store):
    private_path = store.workdir / "private.txt"
    private_path.write_text("private")
    report_directory = store.workdir / "reports/tiny"
    for name in ("audio/clip.wav", "history/results.csv", "notes.txt"):
        (report_directory / name).parent.mkdir(exist_ok=True)
        (report_directory / name).touch()
    (report_directory / "index.html").symlink_to(private_path)
    log_report(store.workdir, [create_trial(model="private.txt")])
    assert list_artifacts(store, *find_runs(store, "report")) == {"results.csv"}
    assert "model" not in list_artifacts(store, *find_runs(store, "trial"))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"seed": 2}, "families: CTC, seed 2"),
        (
            {"study": "sweep", "factors": {"encoder.downsampling": 16, "aids": True, "x.y": None}},
            "sweep: CTC, encoder.downsampling=16, aids=true, seed 0",
        ),
        ({"factors": {"ctc.warm_start": 0.25}}, "families: CTC, warm_start=0.25, seed 0"),
        ({"status": "not_converged"}, "[not converged] families: CTC, seed 0"),
    ],
)
def test_a_run_name_gives_the_study_factors_and_status(changes, expected):
    assert format_run_name(create_trial(**changes)) == expected


def test_test_sets_and_conditions_have_their_own_metrics():
    trial = create_trial()
    trial.results = [
        trial.results[0] | {"test_set": test_set, "condition": condition, "wer": wer}
        for test_set, condition, wer in [
            ("test", "reverb", 1.0),
            ("test", "clean", 2.0),
            ("other", "reverb", 3.0),
            ("other", "clean", 4.0),
        ]
    ]
    expected = {"wer": 2, "test/reverb/wer": 1, "test/wer": 2, "other/wer": 4}
    assert build_result_metrics(trial).items() >= expected.items()


def test_a_summary_has_the_mean_of_each_condition_and_a_row_for_each_baseline(store):
    trial = create_trial()
    word_counts = trial.utterances["reference_words"]
    degraded = trial.utterances.assign(
        condition="reverb", substitutions=word_counts, deletions=0, insertions=0
    )
    trial.utterances = pd.concat([trial.utterances, degraded], ignore_index=True)
    trial.results.append(trial.results[0] | {"condition": "reverb", "wer": 100.0})
    baseline = create_trial(1, "baselines", family="imported", baseline=True)
    baseline.details["settings"] |= {"family": "imported", "imported": {"hypotheses": "kaldi.txt"}}
    baseline.details["started"] = None
    baseline.curve = []
    for column in ("model", "dev_wer", "rtf", "delay_p50_ms"):
        del baseline.results[0][column]
    log_report(store.workdir, [trial, baseline])
    summaries = {run.data.tags["family"]: run for run in find_runs(store, "summary")}
    assert summaries["ctc"].data.metrics["reverb/wer"] == 100
    pattern = r"[\d.]+% WER: kaldi.txt \(baselines, [\d.]+–[\d.]+\)"
    assert re.fullmatch(pattern, summaries["imported"].info.run_name)
    assert len(find_runs(store, "trial")) == 2


def test_names_that_mlflow_rejects_give_distinct_valid_keys(store):
    names = ["कि", "की", "a+b", "a=b", "a/b", "/", ".", "..", "a..b", "50%", "a\nb", "x" * 300]
    client = MlflowClient(store.uri)
    run_id = client.create_run(store.ensure_experiment(client, "keys")).info.run_id
    client.log_batch(run_id, [Metric(build_key(name, "wer"), 1, 0, 0) for name in names])
    assert len(client.get_run(run_id).data.metrics) == len(names)


def test_descriptions_show_user_text_literally():
    escaped = escape_markdown("<b>*a*</b> [x](y) a|b look_ahead_ms")
    assert not set("<>*[]|") & set(escaped) and "look_ahead_ms" in escaped


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: f"{text}\n\nMy note",
        lambda text: f"My note\n\n{text}",
        lambda text: text.replace("first", "My note"),
        lambda text: "My note",
    ],
    ids=["appended", "prepended", "inserted", "replaced"],
)
def test_a_new_description_keeps_what_a_user_wrote(edit):
    description = edit(merge_description("The first result", "", 1000))
    for generated in ("The second result", "The third result"):
        description = merge_description(generated, description, 1000)
    assert description.startswith("The third result") and "second" not in description
    assert description.count("My note") == 1
    assert merge_description("x" * 1000, description, 1000) == description


def test_new_results_replace_the_summary_and_keep_user_edits(store):
    client = MlflowClient(store.uri)
    log_report(store.workdir, [create_trial(0), create_trial(1), create_trial(2)])
    (summary,) = find_runs(store, "summary")
    runs = {run.data.params["seeds"]: run for run in find_runs(store, "trial")}
    experiment_id = summary.info.experiment_id
    client.set_tag(summary.info.run_id, "decision", "ship")
    client.set_tag(runs["[0]"].info.run_id, NOTE_TAG, "My note")
    client.update_run(runs["[0]"].info.run_id, name="My name")
    client.delete_run(runs["[2]"].info.run_id)
    client.set_experiment_tag(experiment_id, NOTE_TAG, "Our plan")

    log_report(
        store.workdir,
        [create_trial(0, rtf=0.5), create_trial(1, started=2e9), create_trial(2, rtf=0.5)],
    )

    trial_runs = find_runs(store, "trial")
    assert get_names(trial_runs) == ["families: CTC, seed 1", "My name"]
    assert trial_runs[1].data.tags[NOTE_TAG].endswith("My note")
    assert trial_runs[1].data.metrics["rtf"] == 0.5
    new_summary, old_summary = find_runs(store, "summary")
    assert new_summary.data.tags["status"] == "ok"
    assert old_summary.info.run_name == f"[superseded] {summary.info.run_name}"
    assert len(find_runs(store, "report")) == 1
    assert client.get_experiment(experiment_id).tags[NOTE_TAG].endswith("Our plan")
