import copy
import json

import pandas as pd
import pytest
import torch
import typer

from harness.cli.model_commands import evaluate, transcribe
from harness.cli.parameters import Device
from harness.data.text import Normalizer
from harness.errors import InputError
from harness.recognizer.model import compute_audio_ids
from harness.recognizer.model_file import save_model


@pytest.fixture(scope="module")
def workdir(tmp_path_factory, tone_corpus, corpus, get_trained_model):
    """Holds a model of the `v1` normalizer, and a table of five test clips and a missing one."""
    workdir = tmp_path_factory.mktemp("evaluate")
    rows = corpus.get_split("test")[:5]
    model = copy.deepcopy(get_trained_model("ctc"))
    model.normalizer = Normalizer(name="v1")
    model.training_audio_ids = compute_audio_ids(list(rows["audio_hash"][:2]))
    save_model(model, workdir / "model.safetensors")
    table = {
        "file_name": [tone_corpus / f"{key}.wav" for key in [*rows["id"], "missing"]],
        "text": [*rows["text"].str.replace(r"^(.)", r"\1'", regex=True), "do"],
        "Accent": ["north", "north", "south", "south", "", "north"],
        "split": "test",
    }
    pd.DataFrame(table).to_csv(workdir / "clips.csv", index=False)
    return workdir


@pytest.fixture
def run_evaluate(workdir, capsys):
    def run_command(*overrides, **options):
        data = [f"data.source={workdir / 'clips.csv'}", "data.skip_bad_test_clips=true"]
        settings = [*data, "evaluation.timed_seconds=0.1", *overrides]
        evaluate(workdir / "model.safetensors", "default", settings, workdir=workdir, **options)
        return capsys.readouterr().out

    return run_command


def test_evaluate_uses_the_model_normalizer_and_accounts_for_clips(run_evaluate, caplog):
    row = json.loads(run_evaluate(as_json=True))
    assert row["normalizer"] == "v1" and row["oov_rate"] == 0 and row["wer"] < 20
    assert (row["clips"], row["skipped_clips"], row["training_clips"]) == (5, 1, 2)
    assert "2 of the 5 clips" in caplog.text


def test_an_explicit_normalizer_acts(run_evaluate):
    row = json.loads(run_evaluate("data.normalizer=basic", as_json=True))
    assert row["normalizer"] == "basic" and row["substitutions"] >= 4
    assert row["oov_rate"] == pytest.approx(100 * 5 / row["reference_words"])


def test_evaluate_prints_conditions_and_groups(run_evaluate):
    output = run_evaluate("evaluation.conditions=[noise_-10db]", "evaluation.group_by=accent")
    assert "test, noise_-10db: 5 clips scored, 1 skipped" in output
    assert "2 of the 5 clips of test were in the model's training data" in output
    for group in ("north", "south", "(empty)"):
        assert output.count(f"accent {group}: WER") == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("budget.epochs=3", "no effect"),
        ("data.train_hours=1", "no effect"),
        ("decode.lm_weight=0.5", "decode.lm is none"),
        ("decode.length_exponent=1", "no effect on a ctc"),
        ("decode.lm=ngram", "no ngram language model"),
        ("decode.lm_order=2", "new language model"),
        ("decode.beem=2", "Did you mean beam"),
        ("decode.beam=0", "cannot be 0"),
        ("decode.beam=[1,2]", "one value"),
        ("evaluation.group_by=acent", "(?i)Did you mean accent"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(override, message, run_evaluate):
    with pytest.raises(InputError, match=message):
        run_evaluate(override)


def test_cuda_without_a_gpu_is_refused(run_evaluate, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="no GPU"):
        run_evaluate(device=Device.cuda)


def test_transcribe_json_times_each_word(workdir, tone_corpus, corpus, capsys):
    row = corpus.index.loc[corpus.index["samples"].idxmax()]
    with pytest.raises(typer.Exit):
        transcribe(workdir / "model.safetensors", [tone_corpus / f"{row['id']}.wav"], as_json=True)
    output = json.loads(capsys.readouterr().out)
    assert output["text"] == output["n_best"][0]["text"] == row["text"]
    assert [word["word"] for word in output["words"]] == row["text"].split()
    for word in output["words"]:
        assert 0 <= word["start_s"] < word["end_s"] <= row["samples"] / 16_000
        assert 0 < word["confidence"] <= 1 and word["emitted_s"] > word["start_s"]
