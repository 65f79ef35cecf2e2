import os

import numpy as np
import pytest

from harness.aligner import word_times
from harness.aligner.word_times import get_word_time_source, get_word_times_path, load_word_times
from tests.data.corpus_builders import (
    SENTENCES,
    SPLITS,
    encode_audio,
    generate_noise,
    load_corpus,
    write_clips,
    write_file,
    write_parquet,
    write_table,
)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def corpus(directory):
    """Clips c0 (train) and c11 (test) are too short for their transcripts' states."""
    write_table(write_clips(directory).assign(split=SPLITS), directory)
    for index in range(1, 11):
        write_file(directory / f"c{index}.wav", encode_audio(generate_noise(index, 8000)))
    return load_corpus(directory)


def test_a_test_clip_that_cannot_be_aligned_has_no_times(corpus):
    times = load_word_times(corpus).set_index(corpus.index["id"])
    assert list(times.index[times["word_ends"].isna()]) == ["c11"]
    starts, ends = times.loc["c0"]
    assert len(starts) == 3 and (starts < ends).all() and (ends[:-1] <= starts[1:]).all()
    assert ends[-1] <= 0.1


def test_a_damaged_or_outdated_cache_is_rebuilt(corpus, monkeypatch):
    expected = load_word_times(corpus).to_json()
    path = get_word_times_path(corpus)
    os.truncate(path, 100)
    assert load_word_times(corpus).to_json() == expected
    monkeypatch.setattr(word_times, "ALIGNER_REVISION", word_times.ALIGNER_REVISION + 1)
    assert get_word_times_path(corpus) != path


def test_a_corpus_with_only_a_test_split_has_no_times(directory):
    write_table(write_clips(directory), directory, "test.csv")
    corpus = load_corpus(directory)
    assert list(corpus.info["splits"]) == ["test"] and get_word_time_source(corpus) == "none"
    assert list(load_word_times(corpus)["word_ends"]) == [None] * 12


def test_given_times_are_used_if_they_fit_the_clip(directory):
    ends = [[0.03, 0.06, 0.09]] * 10 + [[0.03, 0.06], [30, 60, 90]]
    table = write_clips(directory).assign(word_starts=[[0, 0.03, 0.06]] * 12, word_ends=ends)
    write_parquet(table, directory, "test.parquet")
    corpus = load_corpus(directory)
    times = load_word_times(corpus)["word_ends"]
    assert set(corpus.index["text"][times.isna()]) == set(SENTENCES[10:])
    assert np.allclose(list(times.dropna()), ends[0])
