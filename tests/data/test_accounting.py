"""Every row, table, sheet and directory is used, or named with the reason."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from harness.cli.commands import app
from harness.errors import InputError
from tests.data.corpus_builders import (
    SENTENCES,
    SPLITS,
    count_clips,
    encode_audio,
    generate_noise,
    list_skipped_clips,
    load_corpus,
    write_clips,
    write_file,
    write_parquet,
    write_table,
)

FIVE_TWO_FIVE = {"train": 5, "dev": 2, "test": 5}


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def table(directory):
    return write_clips(directory)


def get_notes(corpus):
    return " ".join(corpus.info["notes"])


ROW_FAULTS = ["none", "missing", "damaged", "silent", "untranscribed", "repeated", "contradictory"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.sampled_from(["train", "dev", "test", "extra"]), st.sampled_from(ROW_FAULTS)),
        max_size=10,
    ),
    st.sampled_from(["column", "tables", "parquet"]),
)
def test_rows_found_equal_rows_used_plus_rows_named(tmp_path_factory, faults, layout):
    directory = tmp_path_factory.mktemp("accounting") / "corpus"
    rows = []
    expected_texts = []
    clean_rows = [(split, "none") for split in ("train", "dev", "test")]
    for seed, (split, fault) in enumerate(clean_rows + faults):
        row = {"file_name": f"c{seed}.wav", "text": f"word{'s' * seed}", "split": split}
        noise = encode_audio(generate_noise(seed) * (fault != "silent"))
        write_file(directory / row["file_name"], b"noise" if fault == "damaged" else noise)
        if fault == "missing":
            write_file(directory / row["file_name"], b"")
            row["file_name"] = row["file_name"] if layout == "parquet" else f"gone{seed}.wav"
        if fault == "contradictory":
            write_file(directory / f"copy{seed}.wav", noise)
            rows.append(row | {"file_name": f"copy{seed}.wav", "text": "other"})
        copy_count = 2 if fault == "repeated" else 1
        rows += [row | {"text": ""} if fault == "untranscribed" else row] * copy_count
        if fault in ("none", "repeated") and split != "extra":
            expected_texts += [(split, row["text"])] * copy_count
    table = pd.DataFrame(rows)
    if layout == "tables":
        for split, split_rows in table.groupby("split"):
            write_table(split_rows.drop(columns="split"), directory, f"{split}.csv")
    else:
        (write_table if layout == "column" else write_parquet)(table, directory)
    corpus = load_corpus(directory, skip_bad_test_clips=True)
    info = corpus.info
    assert sorted(zip(corpus.index["split"], corpus.index["text"], strict=True)) == sorted(
        expected_texts
    )
    named_count = sum(len(split["skipped_clips"]) for split in info["splits"].values())
    named_count += sum(item["rows"] or 0 for item in info["unused"])
    assert info["rows_found"] == len(corpus.index) + named_count
    extra_count = (table["split"] == "extra").sum()
    assert info["rows_found"] == len(table) - (extra_count if layout == "tables" else 0)
    assert ("extra" in get_notes(corpus)) == bool(extra_count)


def test_bad_clips_are_counted_and_named(directory, table):
    table.loc[2, "text"] = "[noise]"
    write_table(table.assign(split=SPLITS), directory)
    write_file(directory / "c0.wav", b"no audio")
    write_file(directory / "c1.wav", encode_audio(generate_noise(1, 24_000), 8000))
    write_file(directory / "c3.wav", encode_audio(np.full(4410, 0.25), 44_100))
    write_file(directory / "c4.wav", encode_audio(generate_noise(4, 320)))
    write_file(directory / "c11.wav", encode_audio(generate_noise(0) // 8000))
    with pytest.raises(InputError, match="c11: its audio is silent"):
        load_corpus(directory, max_seconds=1)
    corpus = load_corpus(directory, max_seconds=1, skip_bad_test_clips=True)
    expected = ["not readable", "lasts 3.0 s", "no words", "silent", "10 ms for each word"]
    skipped = list_skipped_clips(corpus)
    assert list(skipped) == ["c0", "c1", "c2", "c3", "c4"]
    assert all(part in reason for part, reason in zip(expected, skipped.values(), strict=True))
    assert "1 unusable clips were left out of test." in corpus.info["notes"]


def test_a_test_clip_without_words_needs_a_setting(directory, table):
    write_table(table.assign(split=SPLITS, text=[*SENTENCES[:-1], ""]), directory)
    write_file(directory / "c11.wav", encode_audio(np.zeros(1600)))
    with pytest.raises(InputError, match=r"c11.*data\.non_speech_clips"):
        load_corpus(directory)
    assert count_clips(load_corpus(directory, non_speech_clips=True))["test"] == 2


@pytest.mark.parametrize("name", ["trian", "tset", "vaild", "tets"])
def test_a_misspelled_split_is_refused(name, directory, table):
    write_table(table.assign(split=[name, *SPLITS[1:]]), directory)
    with pytest.raises(InputError, match=f"'{name}'.*Did you mean"):
        load_corpus(directory)


def test_an_unknown_split_is_refused_if_it_could_be_the_test_set(directory, table):
    write_table(table.assign(split=[*SPLITS[:10], "blind", "blind"]), directory)
    with pytest.raises(InputError, match="'blind'"):
        load_corpus(directory)
    assert count_clips(load_corpus(directory, splits={"test": "blind"}))["test"] == 2
    corpus = load_corpus(directory, splits={"train": "train"})
    assert "2 rows of metadata.csv: the split 'blind'" in get_notes(corpus)


def test_a_table_beside_a_partial_training_table_is_refused(directory, table):
    write_table(table, directory)
    write_table(table[:6], directory, "train_small.csv")
    with pytest.raises(InputError, match=r"metadata\.csv"):
        load_corpus(directory)


def test_test_rows_in_a_table_of_all_clips_are_not_trained_on(directory, table):
    write_table(table, directory)
    write_table(table[:3], directory, "test.csv")
    corpus = load_corpus(directory)
    assert sorted(corpus.get_split("test")["id"]) == ["c0", "c1", "c2"] and len(corpus.index) == 12
    assert "3 rows of metadata.csv: they are also in dev or test" in get_notes(corpus)


def test_unlisted_audio_and_unread_files_are_named(directory, table):
    write_table(table, directory)
    write_clips(directory / "session2", first_seed=20)
    write_file(directory / "speakers.csv", "name,age\nana,30\n")
    write_file(directory / "more.ods", "")
    corpus = load_corpus(directory)
    assert "session2/: 12 of its audio files" in get_notes(corpus) and "more.ods" in get_notes(
        corpus
    )
    assert [item["name"] for item in corpus.info["non_tables"]] == ["speakers.csv"]


@pytest.mark.parametrize("write", [write_table, write_parquet])
@pytest.mark.parametrize(
    "columns",
    [
        {"data_split": ["train"] * 5 + ["validation"] * 2 + ["test"] * 5},
        {"usage": ["Training"] * 5 + ["val"] * 2 + ["holdout"] * 5, "subset": "clean"},
        {"is_valid": [0] * 5 + [1] * 2 + [0] * 5, "is_test": [False] * 7 + [True] * 5},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_split_column_is_found_by_its_name_or_values(columns, write, directory, table):
    write(table.assign(**columns), directory)
    assert count_clips(load_corpus(directory)) == FIVE_TWO_FIVE


def test_a_split_column_refines_a_training_table_and_cannot_override_a_test_table(directory, table):
    write_table(table[:7].assign(split=["train"] * 5 + ["dev"] * 2), directory, "train.csv")
    write_table(table[7:].assign(split="test"), directory, "test.csv")
    assert count_clips(load_corpus(directory)) == FIVE_TWO_FIVE
    write_table(table[7:].assign(split="train"), directory, "test.csv")
    with pytest.raises(InputError, match=r"data\.split_column=false"):
        load_corpus(directory)
    assert count_clips(load_corpus(directory, split_column=False))["test"] == 5


@pytest.mark.parametrize("write", [write_table, write_parquet])
def test_one_of_several_configs_must_be_selected(write, directory):
    for first_seed, config in ((0, "de"), (20, "en")):
        table = write_clips(directory / config, first_seed).assign(language=config)
        suffix = "csv" if write is write_table else "parquet"
        write(table[:10], directory / config, f"train.{suffix}")
        write(table[10:], directory / config, f"test.{suffix}")
    with pytest.raises(InputError, match=r"de, en.*data\.config"):
        load_corpus(directory)
    with pytest.raises(InputError, match="no such directory"):
        load_corpus(directory, config="fr")
    corpus = load_corpus(directory, config="en")
    assert list(corpus.index["metadata.language"]) == ["en"] * 12
    assert "Not used: de/: data.config is en." in corpus.info["notes"]
    assert len(load_corpus(directory, config="all").index) == 24


def test_splits_can_be_lists_and_the_others_are_named_but_not_read(directory, table):
    names = ["train-a", "dev-other", "dev-clean", "test-a", "test-b", "train-b"]
    for index, name in enumerate(names):
        write_table(table[2 * index : 2 * index + 2], directory, f"{name}.csv")
    write_file(directory / "train-b.csv", "no header")
    splits = {"train": ["train-a", "dev-other"], "dev": "dev-clean", "test": ["test-a", "test-b"]}
    corpus = load_corpus(directory, splits=splits)
    assert count_clips(corpus) == {"train": 4, "dev": 2, "test-a": 2, "test-b": 2}
    assert "Not used: train-b: data.splits does not name it." in corpus.info["notes"]
    assert "Training uses the corpus's dev-other, so" in corpus.info["notes"][0]
    assert count_clips(load_corpus(directory, splits={"train": [], "test": "test-a"})) == {
        "test": 2
    }
    with pytest.raises(InputError, match="named twice"):
        load_corpus(directory, splits=splits | {"dev": "dev-other"})


@pytest.mark.parametrize(
    "options",
    [
        {"revision": "main"},
        {"archive": "corpus.tar.gz"},
        {"config": "en"},
        {"speaker_pattern": "nobody"},
        {"time_unit": "samples"},
        {"split_column": "fold"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_setting_that_cannot_act_is_refused(options, directory, table):
    write_table(table, directory)
    with pytest.raises(InputError, match=f"data.{next(iter(options))}"):
        load_corpus(directory, **options)


def test_ids_from_file_names_are_unique_across_directories(directory):
    tables = [
        write_clips(directory / "audio" / name, seed).assign(
            file_name=lambda table, name=name: f"audio/{name}/" + table.file_name
        )
        for name, seed in (("digits", 0), ("words", 20))
    ]
    write_table(pd.concat([tables[0], tables[1][:1]]), directory)
    ids = set(load_corpus(directory).index["id"])
    assert len(ids) == 13 and {"digits/c0", "words/c0", "c1"} < ids


def test_repeated_ids_stay_separate_and_leaks_are_reported(directory, table):
    table = table.assign(split=SPLITS, id="same")
    write_table(pd.concat([table, table[:1].assign(split="test")]), directory)
    corpus = load_corpus(directory)
    assert list(corpus.get_split("test")["id"]) == ["same", "same#2", "same#3"]
    assert "1 recordings are in both train and test" in get_notes(corpus)


def test_other_columns_are_kept_as_text_outside_the_split_keys(directory, table):
    write_table(table, directory)
    plain = load_corpus(directory)
    (directory / "metadata.csv").unlink()
    write_parquet(table.assign(accent=["scots", None] * 6, age=[30, None, 41] * 4), directory)
    corpus = load_corpus(directory)
    assert corpus.metadata_columns == ["accent", "age"] and plain.metadata_columns == []
    rows = corpus.index.set_index("id").loc[["c0", "c1"], ["metadata.accent", "metadata.age"]]
    assert rows.to_numpy().tolist() == [["scots", "30"], ["", ""]]
    assert corpus.info["split_keys"] == plain.info["split_keys"]


def test_the_data_command_points_out_digits_tags_and_narrowband_audio(directory, table, tmp_path):
    table.loc[:1, "text"] = ["gate 42", "[cough] open <unk>"]
    write_table(table, directory)
    write_file(directory / "c2.wav", encode_audio(generate_noise(2), 8000))
    upsampled = np.fft.irfft(np.fft.rfft(generate_noise(3) / 32_768), 3200)
    write_file(directory / "c3.wav", encode_audio(upsampled))
    arguments = ["data", "default", f"data.source={directory}", "--workdir", str(tmp_path)]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert "Digits: 1 transcripts have them (42)" in output
    assert "Annotation tags: 1 transcripts have them ([cough], <unk>)" in output
    assert "Narrowband audio: 2 clips" in output
    assert "Rows: 12 found, 12 used" in output


def test_a_corpus_can_contain_the_workdir(directory, table):
    write_table(table, directory)
    (directory / "runs" / "data").mkdir(parents=True)
    shutil.copytree(directory, directory / "reports" / "old", ignore=shutil.ignore_patterns("r*s"))
    assert load_corpus(directory).info["tables"] == {"metadata.csv": 12}


def test_a_test_table_stays_a_test_set_whatever_its_other_columns(directory, table):
    write_table(table.assign(split="part1", stop=1), directory, "test.csv")
    corpus = load_corpus(directory)
    assert count_clips(corpus) == {"test": 12} and corpus.info["segment_columns"] == []


def test_a_split_whose_only_table_is_unreadable_is_refused(directory, table):
    write_table(table[:9], directory, "train.csv")
    write_table(table[9:].rename(columns={"text": "words"}), directory, "test.csv")
    with pytest.raises(InputError, match=r"test\.csv: found no header"):
        load_corpus(directory)
