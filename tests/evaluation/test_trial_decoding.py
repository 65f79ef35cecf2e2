import pandas as pd
import pytest

import harness
from harness.conformance.synthetic import TONES_HZ
from harness.results import ExperimentResults
from tests import support

STUDIES = {
    "families": {"family": ["ctc", "hmm"], "budget.tuning_trials": 3, "seeds": [0, 1]},
    "phones": {"tokens.kind": ["word", "phoneme"], "tokens.lexicon": "lexicon"},
    "lm": {"decode.lm": ["none", "ngram"], "decode.lm_text": "text", "evaluation.bleu": True},
    "trigger": {"family": ["ctc", "trigger"], "evaluation.trigger_word": "Mi"},
    "conditions": {
        "family": ["ctc", "imported"],
        "imported.hypotheses": "hypotheses.trn",
        "evaluation.conditions": ["noise_-10db"],
        "evaluation.group_by": ["speaker"],
    },
}


@pytest.fixture(scope="module")
def run_results(tmp_path_factory, tone_corpus):
    workdir = tmp_path_factory.mktemp("decoding")
    (workdir / "lexicon").write_text("".join(f"{word} {word[0]} {word[1]}\n" for word in TONES_HZ))
    (workdir / "text").write_text("Do re, mi!\nfa fa so\n")
    clips = pd.read_csv(tone_corpus / "metadata.csv").query("split == 'test'")
    lines = [f"{clip.text} do ({clip.file_name[:-4]})\n" for clip in clips.itertuples()]
    (workdir / "hypotheses.trn").write_text("".join(lines))
    path = support.write_experiment(workdir, tone_corpus, studies=STUDIES)
    return harness.run(path, workdir=workdir)


def test_every_trial_succeeds(run_results):
    assert list(run_results.results["status"]) == ["ok"] * 13
    page = (run_results.directory / "README.md").read_text()
    assert "PER" in page and "Trigger detector" in page and "families-example.png" in page


@pytest.mark.parametrize("family", ["ctc", "hmm"])
def test_tuning_chooses_on_dev_alone(family, run_results):
    entries = [
        entry
        for entry in ExperimentResults.load(run_results.directory).entries
        if entry.study == "families" and entry.results[0]["family"] == family
    ]
    tuning_entries = [entry for entry in entries if entry.is_tuning]
    best = min(tuning_entries, key=lambda entry: entry.results[0]["dev_wer"]).details["tuning"]
    assert len({entry.details["tuning"]["learning_rate"] for entry in tuning_entries}) == 3
    assert not any("wer" in entry.results[0] for entry in tuning_entries)
    for entry in entries:
        assert entry.is_tuning or best.items() <= entry.details["settings"]["training"].items()


def test_phoneme_models_are_scored_in_phones(run_results):
    word_count, phone_count = run_results.results.query("study == 'phones'")["reference_words"]
    assert phone_count == 2 * word_count


def test_shallow_fusion_is_no_worse_on_dev(run_results):
    plain, fused = run_results.results.query("study == 'lm'").itertuples()
    assert fused.dev_wer <= plain.dev_wer and fused.lm_weight >= 0 and plain.bleu > 50


def test_a_detector_has_detection_metrics_and_no_wer(run_results):
    detector = run_results.results.query("family == 'trigger'").iloc[0]
    assert detector.trigger_misses < 20 and 0 < detector.trigger_delay_ms < 300
    assert pd.isna(detector.wer)


def test_conditions_and_imported_hypotheses_are_result_rows(run_results):
    clean, noisy, imported = run_results.results.query("study == 'conditions'").itertuples()
    assert [row.condition for row in (clean, noisy, imported)] == ["clean", "noise_-10db", "clean"]
    assert noisy.wer > clean.wer and clean.oov_rate == 0
    assert imported.baseline and imported.insertions == 30 and pd.isna(imported.dev_wer)
    utterances = run_results.utterances.query("trial == @clean.trial")
    assert utterances.groupby(["condition", "group.speaker"]).size().tolist() == [6] * 10
