"""A report belongs to one experiment on one corpus, and no run destroys an earlier result."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import harness
from harness.experiment.executors import worker
from tests.support import ROOT

STUDIES = {"studies": {"first": {}, "second": {"decode.beam": 2}}}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def remove_last_test_row(corpus):
    table = pd.read_csv(corpus / "metadata.csv")
    table[:-1].to_csv(corpus / "metadata.csv", index=False)
    (corpus / table.file_name.iloc[-1]).unlink()


def test_another_corpus_gets_its_own_report_and_returns_to_it(run_briefly, corpus_copy, tmp_path):
    remove_last_test_row(corpus_copy)
    first = run_briefly()
    files = read_files(first.directory)
    names = [run_briefly({"data.source": corpus_copy}).directory.name for _ in range(2)]
    assert first.directory == tmp_path / "reports/tiny" and names == ["tiny-copy"] * 2
    assert read_files(first.directory) == files
    assert run_briefly().directory == first.directory


def test_another_file_with_the_same_stem_shares_no_rows(run_briefly, tmp_path):
    first = run_briefly(file=STUDIES)
    (tmp_path / "other").mkdir()
    other_studies = {"studies": {"first": {}, "second": {"decode.beam": 3}}}
    second = run_briefly(file=other_studies, directory=tmp_path / "other", study="second")
    assert second.directory.name == "tiny-2" and second.results.study.tolist() == ["second"]
    assert len(harness.load_results(first.directory).results) == 2


@pytest.mark.parametrize("content", ["README.md", "results.csv", "index.html", "published"])
def test_a_directory_that_no_run_here_made_is_untouched(content, run_briefly, tmp_path):
    directory = tmp_path / "reports/tiny"
    if content == "published":
        shutil.copytree(ROOT / "tests/stored/v1/reports/tiny", directory)
    else:
        directory.mkdir(parents=True)
        (directory / content).write_text("my own work")
    files = read_files(directory)
    with pytest.raises(harness.InputError, match="Choose another --name"):
        run_briefly(name="tiny")
    assert run_briefly(study="families").directory.name == "tiny-local"
    assert read_files(directory) == files


def test_name_sets_the_report_and_the_mlflow_experiment(run_briefly, tmp_path):
    assert run_briefly(name="May 3").directory == tmp_path / "reports/May 3"
    harness.api.experiments.Tracker.assert_called_with(tmp_path, "May 3")
    for name in ("", "..", "../outside", "/absolute", ".hidden", "two\nlines", "x" * 300):
        with pytest.raises(harness.InputError, match="--name is"):
            run_briefly(name=name)


def test_superseded_results_and_edited_tables_are_kept_in_the_history(run_briefly):
    first = run_briefly()
    second = run_briefly(["decode.beam=2"])
    assert second.directory == first.directory
    archived = harness.load_results(first.directory / "history/1")
    pd.testing.assert_frame_equal(archived.results, first.results)
    (first.directory / "results.csv").write_text("my annotations")
    run_briefly(["decode.beam=2"])
    assert (first.directory / "history/2/results.csv").read_text() == "my annotations"


def test_a_run_in_which_all_trials_fail_leaves_the_report(run_briefly, monkeypatch):
    directory = run_briefly().directory
    files = read_files(directory)
    monkeypatch.setattr(worker, "train_trial", lambda *_: 1 / 0)
    failed = run_briefly(["seeds=[1]"])
    assert failed.results.status.tolist() == ["failed"]
    assert failed.directory == directory / "history/1-failed"
    assert files.items() <= read_files(directory).items()


def test_one_study_keeps_the_others_under_their_own_overrides(run_briefly):
    first = run_briefly(["seeds=[1]"], STUDIES, study="first")
    both = run_briefly(["decode.chunk_ms=80"], STUDIES, study="second")
    assert both.results.study.tolist() == ["first", "second"]
    assert both.results.trial[0] == first.results.trial[0]
    assert not (both.directory / "history").exists()


@pytest.mark.parametrize("change", ["test set", "normalizer", "study", "removed study"])
def test_stale_rows_leave_the_report_for_its_history(change, run_briefly, corpus_copy):
    file = STUDIES | {"data": {"source": str(corpus_copy)}}
    run_briefly(file=file)
    if change == "test set":
        remove_last_test_row(corpus_copy)
    elif change != "normalizer":
        first_study = {"first": {"seeds": [1]}} if change == "study" else {}
        file |= {"studies": first_study | {"second": {"decode.beam": 2}}}
    updated = run_briefly(["data.normalizer=v1"] * (change == "normalizer"), file, study="second")
    assert (updated.directory.name, updated.results.study.tolist()) == ("tiny", ["second"])
    assert len(harness.load_results(updated.directory / "history/1").results) == 2


@pytest.mark.parametrize("file_name", ["utterances.parquet", "trials.json"])
def test_one_study_restores_a_report_whose_table_is_missing(file_name, run_briefly):
    expected = run_briefly(file=STUDIES)
    (expected.directory / file_name).unlink()
    restored = run_briefly(file=STUDIES, study="second")
    pd.testing.assert_frame_equal(restored.results, expected.results)
    assert len(restored.utterances) == len(expected.utterances)


def test_a_moved_workdir_keeps_its_work_and_its_report(
    run_briefly, corpus_copy, inline_jobs, tmp_path, tmp_path_factory, monkeypatch
):
    file = STUDIES | {"data": {"source": corpus_copy.name}}
    run_briefly(file=file)
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "new path?%41")
    monkeypatch.chdir(moved.parent)
    updated = run_briefly(file=file, directory=moved, workdir=moved.name, study="second")
    assert (len(inline_jobs), len(updated.results)) == (1, 2)
    assert updated.directory == moved / "reports/tiny"
    assert all(
        Path(path).is_relative_to(moved) and Path(path).is_file() for path in updated.results.model
    )
