"""One real run through the command, and the commands that use its output."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import soundfile

import harness
from harness.api.planning import plan_experiment
from harness.experiment.config.loader import load_experiment
from harness.results import RESULT_COLUMNS, ExperimentResults
from tests.support import ROOT, build_command


@pytest.fixture
def report(finished):
    return harness.load_results(finished[0] / "reports/tiny")


def test_the_tables_have_the_documented_content(finished, report):
    table = pd.read_csv(report.directory / "results.csv")
    assert {*RESULT_COLUMNS, "encoder.downsampling", "decode.beam"} <= set(table.columns)
    assert table.groupby("study").size().to_dict() == {"families": 4, "sweep": 4, "starved": 1}
    assert table.status.tolist() == ["ok"] * 8 + ["not_converged"]
    assert (table.wer[:8] < 20).all() and table.wer.between(table.wer_low, table.wer_high).all()
    assert table.parameters.between(39_200, 40_800).all()
    assert table.chosen_step.between(1, table.train_steps).all()
    assert set(table.condition) == set(report.utterances.condition) == {"clean"}
    assert (table.oov_rate == table.unseen_words).all()
    assert all((finished[0] / path).is_file() and path.startswith("runs/") for path in table.model)
    for _, rows in table[table.study == "families"].groupby("seed"):
        assert rows.train_audio_hours.nunique() == 1
    utterances = report.utterances.groupby("trial")
    error_counts = utterances[["substitutions", "deletions", "insertions"]].sum().sum(axis=1)
    rates = 100 * error_counts / utterances.reference_words.sum()
    assert rates[table.trial].tolist() == pytest.approx(table.wer.tolist())
    curves = pd.read_csv(report.directory / "curves.csv")
    assert curves.time.tolist() == pytest.approx(report.curves.time.tolist(), abs=0.001)


def test_the_output_has_the_ranking_and_only_progress_on_stderr(finished):
    process = finished[1]
    assert "WER" in process.stdout and "reports/tiny/index.html" in process.stdout
    prefixes = ("[", "Preparing", "Comput", "Finding")
    assert all(line.startswith(prefixes) or "done" in line for line in process.stderr.splitlines())


def test_decoding_factors_and_equal_trials_train_nothing_more(finished):
    assert len(list((finished[0] / "runs/trials").iterdir())) == 4 + 1 + 1


def test_offline_families_emit_at_the_end_and_streaming_ones_before(report):
    table = report.utterances.merge(
        report.results.query("study == 'families'")[["trial", "family"]]
    )
    is_at_end = pd.Series([all(row.emitted_s == row.seconds) for row in table.itertuples()])
    fractions = is_at_end.groupby(table.family).mean()
    assert fractions["las"] == 1 and fractions["ctc"] < 0.5
    assert (report.results.delay_with_compute_p50_ms >= report.results.delay_p50_ms)[:8].all()


def test_the_tables_alone_reproduce_the_report_without_torch(report, tmp_path):
    copy = tmp_path / "reports/tiny"
    copy.mkdir(parents=True)
    for name in ("trials.json", "utterances.parquet"):
        shutil.copy(report.directory / name, copy)
    script = (
        "import sys, harness.cli\ntry: harness.cli.main()\n"
        "finally: assert not {'torch', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, "report"], cwd=tmp_path, check=True)
    patterns = ("figures/*.p*", "tables/*.tex")
    paths = [path for pattern in patterns for path in report.directory.glob(pattern)]
    assert report.directory / "figures/sweep-by-decode-beam.pdf" in paths
    for path in paths:
        assert (copy / path.relative_to(report.directory)).read_bytes() == path.read_bytes()
    assert (copy / "index.html").is_file()


def test_a_trials_recorded_settings_repeat_it(finished, report, tmp_path):
    entry = ExperimentResults.load(report.directory).entries[3]
    (tmp_path / "again.yaml").write_text(json.dumps(entry.details["settings"]))
    (trial,) = plan_experiment(
        load_experiment(str(tmp_path / "again.yaml")), (), finished[0]
    ).trials
    assert trial.name == entry.trial and trial.is_done


def test_transcribe_gives_the_words_and_times_of_the_evaluation(
    finished, report, tone_corpus, invoke_cli, monkeypatch
):
    monkeypatch.chdir(finished[0])
    row = pd.read_csv(report.directory / "results.csv").iloc[0]
    table = report.utterances[report.utterances.trial == row.trial][:5]
    files = [tone_corpus / f"{name}.wav" for name in table.id]
    arguments = "transcribe", row.model, "missing.wav", *files, "--json", "--stream"
    output = invoke_cli(*arguments, status=2)
    lines = [json.loads(line) for line in output.out.splitlines()]
    assert [line["text"] for line in lines] == table.hypothesis.tolist()
    emission_times = [[word["emitted_s"] for word in line["words"]] for line in lines]
    assert emission_times == list(map(list, table.emitted_s))
    assert "missing.wav" in output.err
    pcm = soundfile.read(files[0], dtype="int16")[0].tobytes()
    piped = subprocess.check_output(build_command("transcribe", row.model, "-"), input=pcm)
    (text,) = harness.load_recognizer(row.model).transcribe([harness.read_audio(files[0])])
    assert piped.decode().strip() == lines[0]["text"] == text


def test_evaluate_scores_a_model_on_another_corpus(
    report, tone_corpus, tmp_path, invoke_cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    row = report.results.query("study == 'sweep'").iloc[0]
    table = pd.read_csv(tone_corpus / "metadata.csv").query("split == 'test'")
    table["file_name"] = [tone_corpus / name for name in table.file_name]
    table.to_csv("other.csv", index=False)
    output = invoke_cli("evaluate", row.model, "default", "data.source=other.csv", "--json")
    assert json.loads(output.out)["wer"] == pytest.approx(row.wer)


def test_plan_counts_the_missing_work_and_forecasts_it(finished, invoke_cli):
    trial_directories = set((finished[0] / "runs/trials").iterdir())
    arguments = finished[0] / "tiny.yaml", "seeds=[0,7]", "--study", "families"
    output = invoke_cli("plan", *arguments, "--workdir", finished[0])
    assert "Trials: 4. Already done: 2. Models to train: 2." in output.out
    assert output.err.count("Timing") == 2 and "About" in output.out and "?" not in output.out
    assert set((finished[0] / "runs/trials").iterdir()) == trial_directories


def test_data_summarizes_the_corpus(finished, invoke_cli):
    arguments = "data", finished[0] / "tiny.yaml", "--workdir", finished[0]
    test_split = json.loads(invoke_cli(*arguments, "--json").out)["splits"]["test"]
    assert {"utterances": 30, "speakers": 5, "skipped": 0}.items() <= test_split.items()
    assert "Downsampling" in invoke_cli(*arguments).out


def test_a_run_in_a_clone_writes_only_ignored_files():
    """A run writes beside a published report, in a directory with a suffix."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    paths = [f"reports/{name}/results.csv" for name in ("quickstart-local", "default", "an4-2")]
    paths.append("runs/mlflow.db")
    ignored = subprocess.run(
        ["git", "check-ignore", *paths], cwd=ROOT, capture_output=True, text=True
    )
    assert ignored.stdout.split() == paths
    assert not list(ROOT.glob("reports/quickstart/.owner.json"))
