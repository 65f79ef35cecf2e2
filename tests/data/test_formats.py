"""One corpus has one fingerprint in every format, and as people save its table."""

import gzip
import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile

from harness.errors import InputError
from tests.data.corpus_builders import (
    SPLITS,
    load_corpus,
    write_clips,
    write_file,
    write_parquet,
    write_table,
)

SPEAKERS = [f"{split}-s{index % 3}" for index, split in enumerate(SPLITS)]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference") / "corpus"
    write_table(write_clips(directory).assign(speaker=SPEAKERS, split=SPLITS), directory)
    return load_corpus(directory)


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def table(directory):
    """The reference corpus's table. Its audio alone is in `directory`."""
    return write_clips(directory).assign(speaker=SPEAKERS, split=SPLITS)


def move_files(directory, names, subdirectory):
    (directory / subdirectory).mkdir(exist_ok=True, parents=True)
    for name in names:
        (directory / name).rename(directory / subdirectory / name)


def read_pcm(path):
    return soundfile.read(path, dtype="int16")[0]


def write_json_lines(path, rows):
    content = "\n".join(map(json.dumps, rows)).encode()
    write_file(path, gzip.compress(content) if path.suffix == ".gz" else content)


def save_audiofolder(directory, table):
    for split, rows in table.groupby("split"):
        move_files(directory, rows.file_name, split)
        write_json_lines(
            directory / split / "metadata.jsonl", rows.drop(columns="split").to_dict("records")
        )


def save_split_directories_under_one_table(directory, table):
    for split, rows in table.groupby("split"):
        move_files(directory, rows.file_name, split)
    write_table(table.assign(file_name=table.pop("split") + "\\" + table.file_name), directory)


def save_common_voice(directory, table):
    move_files(directory, table.file_name, "clips")
    for split, rows in [*table.groupby("split"), ("validated", table), ("other", table)]:
        lines = [f'{r.speaker}\t{r.file_name}\tSo, "{r.text}.\t2' for r in rows.itertuples()]
        text = "\n".join(["client_id\tpath\tsentence\tup_votes", *lines]).replace("So, ", "")
        write_file(directory / f"{split}.tsv", text)
    write_file(directory / "clip_durations.tsv", "clip\tduration[ms]\n")


def save_nemo_from_another_machine(directory, table):
    move_files(directory, table.file_name, "wavs")
    for split, rows in table.groupby("split"):
        lines = [
            {"audio_filepath": f"/gone/wavs/{r.file_name}", "duration": 0.09, "text": r.text}
            for r in rows.itertuples()
        ]
        write_json_lines(directory / f"{split}_manifest.json", lines)


def save_json_by_id(directory, table):
    rows = {
        r.file_name: {"wav": r.file_name, "text": r.text, "set": r.split}
        for r in table.itertuples()
    }
    write_file(directory / "list.json", json.dumps(rows, indent=2))


def concatenate_clips(directory, rows, name):
    clips = [read_pcm(directory / file_name) for file_name in rows.file_name]
    soundfile.write(directory / name, np.concatenate(clips), 16_000)
    return np.cumsum([0, *map(len, clips)]) / 16_000


def save_kaldi_with_segments(directory, table):
    for split, rows in table.groupby("split"):
        edges = concatenate_clips(directory, rows, f"{split}.flac")
        columns = {
            "segments": [f"tape {edges[n]} {edges[n + 1]}" for n in range(len(rows))],
            "text": rows.text.str.upper(),
            "utt2spk": rows.speaker,
        }
        write_file(directory / "data" / split / "wav.scp", f"tape {split}.flac\n")
        for name, values in columns.items():
            lines = "".join(f"u{n} {value}\n" for n, value in enumerate(values))
            write_file(directory / "data" / split / name, lines)


def create_lhotse_items(directory, rows, split):
    edges = concatenate_clips(directory, rows, f"{split}.flac")
    source = {"type": "file", "channels": [0], "source": f"{split}.flac"}
    supervisions = [
        {
            "id": f"u{n}",
            "recording_id": "r",
            "start": edges[n],
            "duration": 0.1,
            "channel": 0,
            "text": text,
        }
        for n, text in enumerate(rows.text)
    ]
    return {"id": "r", "sources": [source], "sampling_rate": 16_000}, supervisions


def save_lhotse_supervisions(directory, table):
    for split, rows in table.groupby("split"):
        recording, supervisions = create_lhotse_items(directory, rows, split)
        write_json_lines(directory / "manifests" / f"my_recordings_{split}.jsonl.gz", [recording])
        write_json_lines(
            directory / "manifests" / f"my_supervisions_{split}.jsonl.gz", supervisions
        )


def save_lhotse_cuts(directory, table):
    for split, rows in table.groupby("split"):
        recording, supervisions = create_lhotse_items(directory, rows, split)
        cuts = [
            {
                "id": s["id"],
                "start": s["start"],
                "recording": recording,
                "supervisions": [s | {"start": 0}],
            }
            for s in supervisions
        ]
        write_json_lines(directory / f"cuts_{split}.jsonl", cuts)


def save_librispeech(directory, table):
    for index, row in enumerate(table.itertuples()):
        chapter = directory / "LibriSpeech" / f"{row.split}-clean" / str(index) / "7"
        write_file(chapter / f"{index}-7.trans.txt", f"{index}-7-0000 {row.text.upper()}\n")
        soundfile.write(
            chapter / f"{index}-7-0000.flac", read_pcm(directory / row.file_name), 16_000
        )


def save_sidecars(directory, table):
    suffixes = {"train": ".txt", "dev": ".lab", "test": ".wav.txt"}
    for row in table.itertuples():
        move_files(directory, [row.file_name], f"{row.split}/{row.speaker}")
        path = directory / row.split / row.speaker / row.file_name
        write_file(path.with_suffix(suffixes[row.split]), row.text + "\n")


def save_json_sidecars(directory, table):
    for row in table.to_dict("records"):
        write_file(
            (directory / row.pop("file_name")).with_suffix(".json"), json.dumps(row, indent=1)
        )


def save_transcripts_in_another_directory(directory, table):
    for row in table.itertuples():
        move_files(directory, [row.file_name], f"{row.split}/wav")
        write_file((directory / row.split / "txt" / row.file_name).with_suffix(".txt"), row.text)


def save_excel(directory, table):
    move_files(directory, table.file_name, "recordings")
    table = table.assign(file_name=table.file_name.str[:-4])
    table.to_excel(directory / "list.xlsx", index=False, startrow=2)


def save_sheet_per_split(directory, table):
    with pd.ExcelWriter(directory / "metadata.xlsx") as workbook:
        pd.DataFrame({"notes": ["recorded in May"]}).to_excel(workbook, sheet_name="About")
        for split, rows in table.groupby("split"):
            rows.drop(columns="split").to_excel(workbook, sheet_name=split.title(), index=False)


def save_parquet_shards(directory, table):
    for split, rows in table.groupby("split"):
        for shard in range(2):
            name = f"data/{split}-0000{shard}-of-00002.parquet"
            write_parquet(rows[shard::2].drop(columns="split"), directory, name)


def save_parquet_with_split_column(directory, table):
    write_parquet(table.rename(columns={"split": "data_split"}), directory, "train.parquet")


def save_parquet_with_paths(directory, table):
    table.to_parquet(directory / "metadata.parquet")


def save_parquet_with_path_structs(directory, table):
    audio = [{"bytes": None, "path": name} for name in table.pop("file_name")]
    table.assign(audio=audio).to_parquet(directory / "corpus.parquet")


def save_audiofolder_with_other_files(directory, table):
    save_audiofolder(directory, table)
    write_file(directory / "train" / "speakers.csv", "name,age\nana,30\n")
    write_file(directory / "train" / "c0.txt", "an outdated transcript")
    write_file(directory / "train_config.json", '{"epochs": 3}')


def save_parquet_with_arrays(directory, table):
    audio = [
        {"array": read_pcm(directory / name) / 32_768, "sampling_rate": 16_000}
        for name in table.pop("file_name")
    ]
    table.assign(audio=audio).to_parquet(directory / "corpus.parquet")


def save_parquet_with_a_card(directory, table):
    files = []
    for number, (split, rows) in enumerate(table.groupby("split")):
        write_parquet(rows.drop(columns="split"), directory, f"part{number}.parquet")
        files.append({"split": split, "path": f"part{number}.parquet"})
    write_parquet(table[:2].assign(text="stale"), directory, "old.parquet")
    configs = json.dumps([{"config_name": "default", "data_files": files}])
    write_file(directory / "README.md", f"---\nconfigs: {configs}\n---\n")


def save_datasets_directory(directory, table):
    splits = {}
    for split, rows in table.groupby("split"):
        audio = [
            {"bytes": (directory / name).read_bytes(), "path": name} for name in rows.file_name
        ]
        columns = {"sound": audio, "file": list(rows.file_name), "sentence": list(rows.text)}
        dataset = datasets.Dataset.from_dict(columns).class_encode_column("sentence")
        splits[split] = dataset.cast_column("sound", datasets.Audio(decode=False))
    datasets.DatasetDict(splits).save_to_disk(directory)


@pytest.mark.parametrize(
    "save", [value for name, value in globals().items() if name.startswith("save_")]
)
def test_every_format_has_the_same_fingerprint(save, directory, table, reference):
    save(directory, table.sample(frac=1, random_state=0))
    corpus = load_corpus(directory)
    assert corpus.fingerprint == reference.fingerprint
    assert corpus.info["rows_found"] == len(table)


TABLE_VARIANTS = {
    "semicolons and a byte-order mark": lambda text: "\ufeff" + text.replace(",", ";"),
    "tabs and Windows line ends": lambda text: text.replace(",", "\t").replace("\n", "\r\n"),
    "a typed header": lambda text: text.replace(
        "file_name,text,speaker,split", " File Name , TEXT,Speaker ID,Split"
    ),
    "a title and empty rows": lambda text: "My corpus, 2026\n\n" + text.replace("\n", "\n,,,\n\n"),
    "an Excel separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces and trailing commas": lambda text: text.replace(",", ", ").replace("\n", ",,\n"),
    "every cell quoted": lambda text: "\n".join(
        '"' + line.replace(",", '","') + '"' for line in text.splitlines()
    ),
    "a line break in a cell": lambda text: text.replace("open the fan", '"open\nthe, fan"'),
    "bars and unbalanced quotation marks": lambda text: (
        text.replace(",", "|").replace("open the fan", '"open the fan').replace("gate", 'gate"', 1)
    ),
    "tabs and a quotation mark after a comma": lambda text: text.replace(",", "\t").replace(
        "open the", 'open, "the'
    ),
    "a repeated header": lambda text: text.replace(
        "c5.wav", "file_name,text,speaker,split\nc5.wav"
    ),
    "a speaker typed two ways": lambda text: text.replace("train-s0", "Train-S0.", 1),
    "full-width letters": lambda text: text.replace(",train\n", ",ｔｒａｉｎ\n", 1),
    "capitalized splits": lambda text: text.replace(",train\n", ",Train\n", 3),
}


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_a_table_is_read_as_people_save_it(variant, directory, table, reference):
    write_file(directory / "metadata.csv", TABLE_VARIANTS[variant](table.to_csv(index=False)))
    assert load_corpus(directory).info["split_keys"] == reference.info["split_keys"]


def test_words_that_look_like_numbers_or_missing_values_stay_words(directory, table):
    table.loc[:3, "text"] = ["007", "null", "nan", "None"]
    write_table(table, directory)
    assert {"007", "null", "nan", "none"} <= set(load_corpus(directory).index.text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("speaker", "sentence", "any of text, sentence could be the text column"),
        ("text", "words", "no header.*file_name, words"),
        ("shut the fan", "shut, the fan", "line 7: more cells"),
        ("c3.wav,", 'c3.wav,"', "line 5: a quotation mark"),
        (",dev\n", ",\n", "belongs to no split"),
        (",test\n", ",test2\n", "Any of test2, test could be the test split"),
        ("c11.wav", "gone.wav", "test set.*gone: no file gone.wav"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(old, new, message, directory, table):
    write_file(directory / "metadata.csv", table.to_csv(index=False).replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load_corpus(directory)


def test_quotation_marks_cannot_merge_rows_that_omit_the_suffix(directory):
    write_file(directory / "metadata.csv", 'file,text\nc0,"one\nc1,two"\n')
    with pytest.raises(InputError, match="line 2: a quotation mark"):
        load_corpus(directory)


def test_another_encoding_is_named(directory, table):
    table.to_csv(directory / "metadata.csv", index=False, encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        load_corpus(directory)


def test_two_versions_of_one_table_are_refused(directory, table):
    write_table(table, directory)
    table.to_excel(directory / "metadata.xlsx")
    with pytest.raises(InputError, match=r"metadata.csv and metadata.xlsx"):
        load_corpus(directory)


@pytest.mark.parametrize(("entry", "cause"), [("touch ran |", "piped command"), ("x.ark:3", "ark")])
def test_a_wav_scp_entry_that_is_not_a_file_is_refused(entry, cause, directory, monkeypatch):
    write_file(directory / "wav.scp", f"a {entry}\n")
    write_file(directory / "text", "a do\n")
    monkeypatch.chdir(directory)
    with pytest.raises(InputError, match=cause):
        load_corpus(directory)
    assert not (directory / "ran").exists()


def test_kaldi_paths_can_be_relative_to_the_current_directory(tmp_path, table, monkeypatch):
    data_directory = tmp_path / "a/b/c/d/e"
    write_file(data_directory / "wav.scp", "".join(f"{n} corpus/{n}\n" for n in table.file_name))
    write_file(data_directory / "text", "".join(table.file_name + " " + table.text + "\n"))
    write_file(data_directory / "utt2lang", "".join(table.file_name + " en\n"))
    monkeypatch.chdir(tmp_path)
    assert list(load_corpus(data_directory).index["metadata.lang"]) == ["en"] * 12


def test_a_missing_clip_is_not_replaced_by_its_namesake_in_another_split(directory, table):
    save_audiofolder(directory, table)
    shutil.move(directory / "test" / "c11.wav", directory / "train")
    with pytest.raises(InputError, match="c11: no file"):
        load_corpus(directory)
