"""AN4: spelled names, numbers and commands. Every tenth training speaker is in dev."""

import re
from pathlib import Path

from harness.data.builtin.archive import GitHubArchive
from harness.data.options import DataOptions
from harness.data.sources.source import Row, Source, Table

ARCHIVE = GitHubArchive(
    repository="cmusphinx/an4",
    commit="b567d132f43304e70a2b2eca6077f22255311812",
    prefixes=("wav/", "etc/an4_train.", "etc/an4_test.", "etc/an4.dic"),
    suffixes=(".wav", ".fileids", ".transcription", ".dic"),
    checksum="d94aad90cb5433549e143d921df86656b2aefc8febd2e6941cde3fd1f14a7230",
)
CREDIT = "AN4 is by Carnegie Mellon University, under a BSD-style license."


def open_corpus(options: DataOptions, download_directory: Path) -> Source:
    files = ARCHIVE.read_files(options.archive, download_directory)
    training_rows = _read_rows(files, "train")
    dev_speakers = sorted({row["speaker"] for row in training_rows})[5::10]
    splits = {
        "train": [row for row in training_rows if row["speaker"] not in dev_speakers],
        "dev": [row for row in training_rows if row["speaker"] in dev_speakers],
        "test": _read_rows(files, "test"),
    }
    tables = [Table(name, rows.copy, split=name) for name, rows in splits.items()]
    return Source(tables, revision=ARCHIVE.commit, credit=CREDIT, lexicon=files["etc/an4.dic"])


def _read_rows(files: dict[str, bytes], split: str) -> list[Row]:
    paths = files[f"etc/an4_{split}.fileids"].decode().split()
    lines = files[f"etc/an4_{split}.transcription"].decode().splitlines()
    rows = []
    for path, line in zip(paths, lines, strict=True):
        _, speaker, utterance_id = path.split("/")
        audio = {"bytes": files[f"wav/{path}.wav"], "path": f"{path}.wav"}
        text = re.sub(r"</?s>|\(.*\)", "", line)
        rows.append({"id": utterance_id, "audio": audio, "text": text, "speaker": speaker})
    return rows
