"""Kaldi data directories, and Kaldi's "key value" files."""

import re
from functools import partial
from pathlib import Path

from harness.data.sources.source import (
    CHANNEL_INDEX_COLUMN,
    ERROR_COLUMN,
    ORIGINAL_ID_COLUMN,
    UNUSED_COLUMN,
    NotATableError,
    Row,
    Table,
)
from harness.errors import InputError
from harness.storage import read_text

SPEED_PREFIX_PATTERN = re.compile(r"^sp\d\.\d+-")
CHANNEL_INDICES = {"A": 0, "B": 1} | {str(index): index for index in range(64)}
NON_METADATA_FILES = ("utt2spk", "spk2utt", "utt2uniq", "utt2dur", "utt2num_frames")


def read_keyed_lines(path: Path) -> dict[str, str]:
    """Return the rest of each line by its first word."""
    entries: dict[str, str] = {}
    for line_number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            key, *rest = line.split(maxsplit=1)
            if key in entries:
                raise InputError(f"{path}, line {line_number}: the id {key} appears a second time.")
            entries[key] = "".join(rest).strip()
    return entries


def find_kaldi_tables(files: list[Path], root: Path) -> list[Table]:
    """Return a table for each directory with a `wav.scp`, except the splits made for jobs."""
    directories = [path.parent for path in files if path.name == "wav.scp"]
    return [
        Table(
            (directory.relative_to(root) / "wav.scp").as_posix(),
            partial(_read_data_directory, directory),
            path=directory,
            name_parts=directory.relative_to(root).parts,
            # Paths are relative to the recipe, which is usually two directories up.
            audio_directories=(directory, *directory.parents[:3], Path()),
        )
        for directory in directories
        if not re.fullmatch(r"split\d+(utt)?", directory.parent.name)
    ]


def _read_data_directory(directory: Path) -> list[Row]:
    if not (directory / "text").is_file():
        raise NotATableError(f"{directory} has wav.scp but no file named text.")
    recordings = _read_recordings(directory / "wav.scp")
    texts = read_keyed_lines(directory / "text")
    speakers = _read_optional_file(directory / "utt2spk")
    originals = _read_optional_file(directory / "utt2uniq")
    segments = _read_segments(directory / "segments") or {key: (key, {}) for key in recordings}
    metadata = {
        path.name: read_keyed_lines(path)
        for path in sorted([*directory.glob("utt2*"), *directory.glob("spk2*")])
        if path.name not in NON_METADATA_FILES and not path.suffix
    }
    rows = []
    for key in texts | segments:
        recording, segment = segments.get(key, ("", {}))
        speaker = speakers.get(key, "")
        row = {
            "id": key,
            "audio": recordings.get(recording, ""),
            "text": texts.get(key, ""),
            # By Kaldi's convention, an unknown speaker has the utterance's own id.
            "speaker": SPEED_PREFIX_PATTERN.sub("", speaker) if speaker != key else "",
            ORIGINAL_ID_COLUMN: SPEED_PREFIX_PATTERN.sub("", originals.get(key, key)),
            **segment,
        }
        for name, values in metadata.items():
            row.setdefault(name[4:], values.get(key if name.startswith("utt") else speaker, ""))
        if recording not in recordings:
            row[ERROR_COLUMN] = "its recording is not listed in segments and wav.scp"
        rows.append(row)
    used_recordings = {recording for recording, _ in segments.values()}
    return rows + [
        {"audio": location, "text": "", UNUSED_COLUMN: "their recordings have no segments"}
        for key, location in recordings.items()
        if key not in used_recordings
    ]


def _read_optional_file(path: Path) -> dict[str, str]:
    return read_keyed_lines(path) if path.is_file() else {}


def _read_recordings(path: Path) -> dict[str, str]:
    recordings = read_keyed_lines(path)
    for key, location in recordings.items():
        if location.endswith("|") or location.startswith("|"):
            raise InputError(
                f"{path}: {key} is a piped command, which is never run. "
                "Convert the audio to files and list their paths."
            )
        if re.search(r"\.ark:\d+(\[.*\])?$", location):
            raise InputError(
                f"{path}: {key} is an offset into a Kaldi ark archive ({location}), which is not "
                "supported. Extract the audio to files with wav-copy and list their paths."
            )
    return recordings


def _read_segments(path: Path) -> dict[str, tuple[str, Row]]:
    """Return each utterance's recording id and segment columns."""
    segments = {}
    for key, value in _read_optional_file(path).items():
        try:
            recording, start, end, *extra_fields = value.split()
            segment: Row = {"start_seconds": float(start), "end_seconds": float(end)}
            if extra_fields:
                segment[CHANNEL_INDEX_COLUMN] = CHANNEL_INDICES[" ".join(extra_fields).upper()]
        except (ValueError, KeyError):
            raise InputError(
                f"{path}: {key} has '{value}'; expected a recording, a start, an end and "
                "optionally a channel."
            ) from None
        segments[key] = (recording, segment)
    return segments
