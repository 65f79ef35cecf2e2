"""LibriSpeech and Mini LibriSpeech, downloaded from OpenSLR one split at a time."""

import hashlib
import tarfile
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from harness.data.builtin.download import download_file
from harness.data.naming import SPLIT_NAMES
from harness.data.options import DataOptions
from harness.data.sources.librispeech import SPEAKERS_FILE, TRANSCRIPT_SUFFIX, read_transcripts
from harness.data.sources.source import Row, Source, Table
from harness.errors import InputError, format_suggestion
from harness.storage import write_atomically


class SplitArchive(NamedTuple):
    resource: int
    algorithm: str
    digest: str


BASE_URL = "https://www.openslr.org/resources"
CREDIT = (
    "LibriSpeech is by Vassil Panayotov, Guoguo Chen, Daniel Povey and Sanjeev Khudanpur, from "
    "LibriVox recordings, under CC BY 4.0."
)
ARCHIVES = {
    "train-clean-5": SplitArchive(31, "md5", "5df7d4e78065366204ca6845bb08f490"),
    "dev-clean-2": SplitArchive(31, "md5", "6d7ab67ac6a1d2c993d050e16d61080d"),
    "dev-clean": SplitArchive(
        12, "sha256", "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"
    ),
    "dev-other": SplitArchive(
        12, "sha256", "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"
    ),
    "test-clean": SplitArchive(
        12, "sha256", "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"
    ),
    "test-other": SplitArchive(
        12, "sha256", "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29"
    ),
    "train-clean-100": SplitArchive(
        12, "sha256", "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2"
    ),
    "train-clean-360": SplitArchive(
        12, "sha256", "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf"
    ),
    "train-other-500": SplitArchive(
        12, "sha256", "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2"
    ),
}


def open_corpus(options: DataOptions, download_directory: Path) -> Source:
    """Return the splits that `options.splits` names. No other split is downloaded."""
    names = [name for role in SPLIT_NAMES for name in options.splits.get_names(role)]
    if not names:
        raise InputError(
            "Name the splits of librispeech to download in data.splits.train, data.splits.dev and "
            f"data.splits.test. Choose from: {', '.join(ARCHIVES)}."
        )
    tables = []
    for name in dict.fromkeys(names):
        if name not in ARCHIVES:
            raise InputError(
                f"librispeech has no split {name}. {format_suggestion(name, ARCHIVES)}"
            )
        directory = download_directory / f"librispeech-{name}" / name
        read_rows = partial(_read_split, directory, options.archive)
        tables.append(Table(name, read_rows, split=name, audio_directories=(directory,)))
    return Source(tables, credit=CREDIT)


def _read_split(directory: Path, archive_directory: str | None) -> list[Row]:
    if not directory.is_dir():
        _fetch_split(directory.name, directory.parent, archive_directory)
    return read_transcripts(directory, sorted(directory.glob(f"*/*/*{TRANSCRIPT_SUFFIX}")))


def _fetch_split(name: str, output_directory: Path, archive_directory: str | None) -> None:
    archive = ARCHIVES[name]
    url = f"{BASE_URL}/{archive.resource}/{name}.tar.gz"
    path = Path(archive_directory or output_directory.parent) / f"{name}.tar.gz"
    if not archive_directory:
        download_file(url, path)
    elif not path.is_file():
        raise InputError(
            f"data.archive must be a directory that has {path.name}. Get it from {url}"
        )
    with path.open("rb") as file:
        is_intact = hashlib.file_digest(file, archive.algorithm).hexdigest() == archive.digest
    if is_intact:
        _extract_split(path, name, output_directory)
    if not archive_directory:
        path.unlink()
    if not is_intact:
        raise InputError(f"{path.name} does not have the checksum of {url}. Download it again.")


def _extract_split(archive_path: Path, name: str, output_directory: Path) -> None:
    with tarfile.open(archive_path) as archive, write_atomically(output_directory) as temporary:
        for member in archive:
            parts = PurePosixPath(member.name).parts[1:]  # without the leading LibriSpeech/
            if member.isfile() and parts[:1] in ((name,), (SPEAKERS_FILE,)):
                archive.extract(member.replace(name="/".join(parts)), temporary, filter="data")
