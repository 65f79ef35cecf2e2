"""The cache returns the corpus that is at the source now, and repairs itself."""

import logging
import os
import shutil

import numpy as np
import pytest

from harness.data import prepare
from harness.data.parallel import log_progress, map_in_threads
from tests.data.corpus_builders import (
    SPLITS,
    encode_audio,
    generate_noise,
    load_corpus,
    write_clips,
    write_file,
    write_table,
)


def write_corpus_with_fixed_times(directory, first_seed=0):
    write_table(write_clips(directory, first_seed).assign(split=SPLITS), directory)
    for path in directory.iterdir():
        os.utime(path, (1e9, 1e9))
    return directory


@pytest.fixture
def directory(tmp_path):
    return write_corpus_with_fixed_times(tmp_path / "workdir" / "clean")


def test_an_unchanged_source_is_not_read_again(directory, monkeypatch):
    corpus = load_corpus(directory)
    write_file(directory / "notes.log", "irrelevant")
    monkeypatch.setattr(prepare, "build_corpus", None)
    assert load_corpus(directory) == corpus


def test_equal_names_sizes_and_times_do_not_make_equal_corpora(directory):
    clean = load_corpus(directory)
    noisy = load_corpus(write_corpus_with_fixed_times(directory.with_name("noisy"), 20))
    replaced = load_corpus(write_corpus_with_fixed_times(directory, 40))
    assert len({clean.fingerprint, noisy.fingerprint, replaced.fingerprint}) == 3


def test_a_moved_workdir_keeps_its_prepared_corpus(directory, tmp_path):
    corpus = load_corpus(directory)
    write_file(corpus.directory / "derived", "features")
    shutil.move(directory.parent, tmp_path / "moved")
    assert (load_corpus(tmp_path / "moved" / "clean").directory / "derived").is_file()


@pytest.mark.parametrize("source_name", [".", "metadata.csv"])
def test_a_changed_test_clip_keeps_the_training_key(source_name, directory):
    first = load_corpus(directory / source_name)
    write_file(directory / "c11.wav", encode_audio(generate_noise(99)))
    changed = load_corpus(directory / source_name)
    assert changed.fingerprint != first.fingerprint
    assert changed.compute_split_key("train", "dev") == first.compute_split_key("train", "dev")


def test_a_missing_clip_is_read_once_it_is_restored(directory):
    moved = (directory / "c0.wav").rename(directory.parent / "c0.bak")
    assert len(load_corpus(directory / "metadata.csv").index) == 11
    moved.rename(directory / "c0.wav")
    assert len(load_corpus(directory / "metadata.csv").index) == 12


def test_a_new_code_revision_reads_the_source_again(directory, monkeypatch):
    corpus = load_corpus(directory)
    monkeypatch.setattr(prepare, "PREPARATION_REVISION", prepare.PREPARATION_REVISION + 1)
    assert load_corpus(directory).directory != corpus.directory


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("pattern", ["*/audio.pcm", "*/*.parquet", "*/corpus.json", "sources/*"])
def test_a_damaged_cache_file_is_rebuilt(pattern, is_deleted, directory):
    corpus = load_corpus(directory)
    expected = [corpus.read_waveform(index) for index in range(12)]
    (path,) = corpus.directory.parent.glob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    if is_deleted:
        path.unlink()
    rebuilt = load_corpus(directory)
    assert rebuilt.directory == corpus.directory
    assert np.array_equal([rebuilt.read_waveform(index) for index in range(12)], expected)


def test_parallel_results_keep_their_order_and_progress_is_logged(monkeypatch, caplog):
    monkeypatch.setattr("harness.data.parallel.PROGRESS_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("harness"), "propagate", True)
    with caplog.at_level(logging.INFO, "harness"):
        results = list(log_progress(map_in_threads(abs, range(-100, 0)), "Reading", 100))
    assert results == list(range(100, 0, -1))
    assert "Reading: 50 of 100 (50%)" in caplog.messages
