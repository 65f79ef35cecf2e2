"""A rerun does only what is missing, and rebuilds every derived file that is damaged."""

import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.experiment.trial_files import CHECKPOINT_FILE, LOG_FILE

WITH_LM = ["decode.lm=ngram", "decode.lm_weight=0.5", "decode.lm_bonus=0"]


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_byte(path):
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.write_bytes(content)


def test_a_rerun_of_a_finished_experiment_runs_no_job(run_briefly, inline_jobs):
    first = run_briefly()
    second = run_briefly()
    assert len(inline_jobs) == 1 and not (second.directory / "history").exists()
    pd.testing.assert_frame_equal(first.results, second.results)


@pytest.mark.parametrize("damage_file", [Path.unlink, truncate_file, flip_byte])
def test_each_damaged_output_of_a_trial_is_rebuilt(damage_file, run_briefly, inline_jobs):
    expected = run_briefly()
    model = Path(expected.results.model[0])
    weights = model.read_bytes()
    decoding_files = [model, model.with_name("result.json"), model.with_name("utterances.parquet")]
    training_files = [model.parents[1] / name for name in ("model.safetensors", "training.json")]
    for path in decoding_files + training_files:
        inline_jobs.clear()
        training_time = training_files[1].stat().st_mtime_ns
        damage_file(path)
        repaired = run_briefly()
        assert len(inline_jobs) == 1 and model.read_bytes() == weights
        assert repaired.utterances.hypothesis.equals(expected.utterances.hypothesis)
        assert (training_files[1].stat().st_mtime_ns != training_time) == (path in training_files)


def test_damaged_caches_and_checkpoints_are_rebuilt(run_briefly, tmp_path):
    model = Path(run_briefly(WITH_LM).results.model[0])
    weights = model.read_bytes()
    for pattern in ("tokens-*", "lm-*", "word_times*", "features-*/frames.f16"):
        (path,) = tmp_path.glob(f"runs/data/*/{pattern}")
        truncate_file(path)
    shutil.rmtree(model.parents[1])
    model.parents[1].mkdir()
    (model.parents[1] / CHECKPOINT_FILE).write_bytes(b"PK\x03\x04 truncated")
    assert run_briefly(WITH_LM).results.status[0] != "failed"
    assert model.read_bytes() == weights


def test_a_factor_keeps_its_values_beside_a_result_column_of_that_name(run_briefly):
    table = pd.read_csv(run_briefly(["aids=[true,false]"]).directory / "results.csv")
    assert table["factor.aids"].tolist() == [True, False]
    assert table.aids.notna().tolist() == table.word_time_aids.tolist() == [True, False]


def test_tuning_selects_the_candidate_with_the_lowest_dev_error(run_briefly):
    directory = run_briefly(["budget.tuning_trials=3", "budget.steps=12"]).directory
    final, *candidates = harness.results.ExperimentResults.load(directory).entries
    best = min(candidates, key=lambda entry: entry.results[0]["dev_wer"])
    assert len(candidates) == 3 and all(entry.utterances is None for entry in candidates)
    assert best.details["tuning"].items() <= final.details["settings"]["training"].items()


def test_progress_and_the_trial_log_show_loss_and_dev_error(run_briefly, capfd):
    model = Path(run_briefly().results.model[0])
    last_line = capfd.readouterr().err.splitlines()[-1]
    assert last_line.startswith("[1/1] families: ctc, seed 0: loss") and "dev WER" in last_line
    log = (model.parents[1] / LOG_FILE).read_text()
    for expected in ("Training families: ctc", "loss", "dev_wer", "Decoding", "test, clean: WER"):
        assert expected in log


def test_an_application_can_silence_progress(run_briefly, capfd, caplog):
    run_briefly()
    capfd.readouterr()
    with caplog.at_level(logging.WARNING, "harness"):
        assert run_briefly(["data.name=renamed"]).results.corpus[0] == "renamed"
    assert capfd.readouterr().err == ""
