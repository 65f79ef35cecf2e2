"""Baselines are trials with no training, tokens, seeds or budget."""

import pandas as pd
import pytest

import harness


@pytest.fixture
def hypotheses_path(small_corpus, tmp_path):
    """Correct hypotheses for the test split, as Kaldi text."""
    table = pd.read_csv(small_corpus / "metadata.csv").query("split == 'test'")
    path = tmp_path / "other-toolkit.txt"
    path.write_text("".join(f"{row.file_name[:-4]} {row.text}\n" for row in table.itertuples()))
    return path


def test_imported_hypotheses_are_one_row_beside_trained_families(run_briefly, hypotheses_path):
    overrides = ["family=[ctc,imported]", "seeds=[0,1]", f"imported.hypotheses={hypotheses_path}"]
    table = run_briefly(overrides).results
    assert table.baseline.tolist() == [False, False, True]
    row = table.iloc[2]
    assert (row.status, row.wer, row.condition) == ("ok", 0, "clean")
    assert row[["model", "train_seconds", "dev_wer"]].isna().all()


def test_imported_systems_alone_need_only_a_test_split_and_follow_their_file(
    run_briefly, corpus_copy, hypotheses_path, tmp_path
):
    table = pd.read_csv(corpus_copy / "metadata.csv").query("split == 'test'")
    table.to_csv(corpus_copy / "test-only.csv", index=False)
    overrides = {"data.source": corpus_copy / "test-only.csv", "family": "imported"}
    overrides |= {"imported.hypotheses": hypotheses_path}
    assert run_briefly(overrides).results.wer[0] == 0
    hypotheses_path.write_text(hypotheses_path.read_text().replace("\n", " extra\n", 1))
    assert run_briefly(overrides).results.insertions[0] == 1
    assert not list(tmp_path.glob("runs/data/*/features-*"))


def test_a_bad_hypothesis_file_is_refused_before_any_job(run_briefly, inline_jobs, tmp_path):
    (tmp_path / "unrelated.txt").write_text("unknown-id one two\n")
    for name in ("unrelated.txt", "missing.txt"):
        with pytest.raises(harness.InputError, match=name):
            run_briefly({"family": ["ctc", "imported"], "imported.hypotheses": tmp_path / name})
    assert not inline_jobs
