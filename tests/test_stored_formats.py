"""What a released version stored must still load. Never regenerate these files; add new ones."""

import json
import shutil

import pandas as pd
import pytest

import harness
from harness.conformance.synthetic import SENTENCES, synthesize_utterances
from harness.report.render import render_report
from harness.results import ExperimentResults, read_decoding_result
from harness.storage import FORMAT_VERSION, read_json
from tests.support import ROOT

STORED_WORKDIRS = [ROOT / f"tests/stored/v{version}" for version in range(1, FORMAT_VERSION + 1)]
FAMILY_MODELS = sorted(ROOT.glob("tests/stored/*/families/*"))
for_each_version = pytest.mark.parametrize("workdir", STORED_WORKDIRS, ids=lambda path: path.name)


def transcribe_sentences(model_path):
    waveforms = [utterance.waveform for utterance in synthesize_utterances()]
    return harness.load_recognizer(model_path).transcribe(waveforms)


@for_each_version
def test_a_stored_trials_model_gives_the_same_transcripts(workdir):
    (model_path,) = workdir.glob("runs/trials/*/*/model.safetensors")
    assert transcribe_sentences(model_path)[::2] == list(SENTENCES[::2])


@pytest.mark.parametrize("path", FAMILY_MODELS, ids=lambda p: f"{p.parents[1].name}-{p.stem}")
def test_a_stored_model_of_each_family_gives_the_same_transcripts(path):
    assert transcribe_sentences(path) == list(SENTENCES)


@for_each_version
def test_a_stored_trial_and_report_load_with_their_values(workdir):
    (result_path,) = workdir.glob("runs/trials/*/*/result.json")
    report_directory = workdir / "reports/tiny"
    assert json.loads(result_path.read_text())["format_version"] == int(workdir.name[1:])
    loaded = harness.load_results(report_directory)
    row = loaded.results.iloc[0]
    (test_result,) = read_decoding_result(result_path)["tests"]
    assert (row.test_set, row.condition) == (test_result["test_set"], test_result["condition"])
    assert row.wer == test_result["wer"]
    assert row.train_steps == read_json(result_path.parents[1] / "training.json")["spent"]["steps"]
    stored_row = pd.read_csv(report_directory / "results.csv").iloc[0].drop("model").dropna()
    assert row[stored_row.index].tolist() == pytest.approx(stored_row.tolist())
    stored_utterances = pd.read_parquet(report_directory / "utterances.parquet")
    assert loaded.utterances["hypothesis"].tolist() == stored_utterances["hypothesis"].tolist()


@for_each_version
def test_a_stored_report_renders(workdir, tmp_path):
    report_directory = shutil.copytree(workdir / "reports/tiny", tmp_path / "tiny")
    results = ExperimentResults.load(report_directory)
    lead = render_report(results, report_directory)[0].blocks[0].text
    assert "CTC" in lead and f"{results.entries[0].results[0]['wer']:.1f}%" in lead


def test_a_version_1_hybrid_decodes_long_audio_whole():
    model = harness.load_recognizer(ROOT / "tests/stored/v1/families/hybrid.safetensors")
    assert type(model.session().search).__name__ == "LabelSearch"
