"""Held-out splits share no speaker and no copy of a clip with training, or the note says so."""

import numpy as np
import pandas as pd
import pytest

from harness.data.holdout import create_holdout_splits
from harness.errors import InputError
from tests.data.corpus_builders import (
    count_clips,
    load_corpus,
    write_clips,
    write_file,
    write_table,
)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "corpus"


def create_index(seed, speakers):
    hashes = [f"{value:06d}" for value in np.random.default_rng(seed).permutation(len(speakers))]
    columns = {"split": "train", "samples": 16_000, "recording": "", "original_id": ""}
    return pd.DataFrame({"speaker": speakers, "audio_hash": hashes, **columns})


def test_whole_speakers_are_held_out_whatever_the_row_order(directory):
    table = write_clips(directory).assign(speaker=list("abcdef") * 2)
    write_table(table, directory)
    corpus = load_corpus(directory)
    assert count_clips(corpus) == {"train": 8, "dev": 2, "test": 2}
    assert [overlap["speakers"] for overlap in corpus.info["overlaps"]] == [0, 0, 0]
    write_table(table[::-1], directory)
    assert load_corpus(directory).fingerprint == corpus.fingerprint


@pytest.mark.parametrize("seed", range(5))
def test_identical_audio_under_two_speaker_names_stays_in_one_split(seed):
    index = create_index(seed, [f"s{number % 10}" for number in range(50)])
    index = pd.concat([index, index.assign(speaker=index["speaker"] + "b")], ignore_index=True)
    splits, notes = create_holdout_splits(index, ["dev", "test"])
    assert splits.value_counts().to_dict() == {"train": 80, "dev": 10, "test": 10}
    assert all(
        splits.groupby(index[name]).nunique().max() == 1 for name in ("speaker", "audio_hash")
    )
    assert all("whole speakers" in note for note in notes)


@pytest.mark.parametrize("seed", range(5))
def test_clips_without_a_speaker_are_not_held_out_as_new_speakers(seed):
    index = create_index(seed, [f"s{number % 10}" for number in range(50)] + [""] * 50)
    splits, notes = create_holdout_splits(index, ["dev", "test"])
    assert set(splits[50:]) == {"train"} and set(splits) == {"train", "dev", "test"}
    assert all("50 training clips have no speaker" in note for note in notes)
    assert not any("whole speakers" in note for note in notes)


def test_a_dominant_speaker_stays_in_training():
    index = create_index(0, ["main"] * 60 + list("abcde"))
    assert set(create_holdout_splits(index, ["dev", "test"])[0][:60]) == {"train"}


def test_too_few_clips_are_refused():
    with pytest.raises(InputError, match="only 2 distinct clips"):
        create_holdout_splits(create_index(0, ["", ""]), ["dev", "test"])


@pytest.mark.parametrize("copy_prefix", ["sp0.9-", "reverb-"])
def test_kaldi_copies_stay_with_their_original(copy_prefix, directory):
    table = write_clips(directory)
    ids = [f"{prefix}u{number}" for number in range(6) for prefix in ("", copy_prefix)]
    files = {"wav.scp": table.file_name, "text": table.text, "utt2spk": [f"{i}s" for i in ids]}
    if copy_prefix == "reverb-":
        files["utt2uniq"] = [key.removeprefix(copy_prefix) for key in ids]
    for name, values in files.items():
        write_file(
            directory / name, "".join(f"{i} {v}\n" for i, v in zip(ids, values, strict=True))
        )
    index = load_corpus(directory).index
    assert index.groupby(index["id"].str[-2:])["split"].nunique().max() == 1


def test_spellings_of_one_speaker_are_merged(directory):
    speakers = ["1", "1.0", "01", "1", "Ana", "ana.", "Ana", "2", "2.5", "unknown", "N/A", "Nan"]
    write_table(write_clips(directory).assign(speaker=speakers), directory)
    counts = load_corpus(directory).index["speaker"].value_counts().to_dict()
    assert counts == {"1": 4, "Ana": 3, "": 2, "2": 1, "2.5": 1, "Nan": 1}
