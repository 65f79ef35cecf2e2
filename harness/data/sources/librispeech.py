"""LibriSpeech's layout: `<split>/<speaker>/<chapter>/`, with one `.trans.txt` in each chapter."""

from collections import defaultdict
from functools import partial
from pathlib import Path

from harness.data.sources.kaldi import read_keyed_lines
from harness.data.sources.source import Row, Table
from harness.storage import read_text

TRANSCRIPT_SUFFIX = ".trans.txt"
SPEAKERS_FILE = "SPEAKERS.TXT"


def find_librispeech_tables(files: list[Path], root: Path) -> list[Table]:
    """Return a table for each split directory under `root`."""
    transcript_paths = defaultdict(list)
    for path in files:
        if path.name.endswith(TRANSCRIPT_SUFFIX):
            transcript_paths[root.joinpath(*path.relative_to(root).parts[:-3])].append(path)
    return [
        Table(
            directory.relative_to(root).as_posix() if directory != root else root.name,
            partial(read_transcripts, directory, paths),
            path=directory,
            name_parts=directory.relative_to(root).parts,
            audio_directories=(directory,),
        )
        for directory, paths in transcript_paths.items()
    ]


def read_transcripts(directory: Path, transcript_paths: list[Path]) -> list[Row]:
    """Return the rows of one split, with audio paths relative to its `directory`."""
    speaker_sexes = _read_speaker_sexes(directory.parent / SPEAKERS_FILE)
    rows = []
    for path in transcript_paths:
        chapter_path = path.parent.relative_to(directory).as_posix()
        for key, text in read_keyed_lines(path).items():
            speaker = key.partition("-")[0]
            # Without a suffix, the name also matches a copy in another audio format.
            suffix = ".flac" if path.with_name(f"{key}.flac").is_file() else ""
            audio = f"{chapter_path}/{key}{suffix}".removeprefix("./")
            row = {"id": key, "audio": audio, "text": text, "speaker": speaker}
            row["chapter"] = path.parent.name
            if speaker in speaker_sexes:
                row["sex"] = speaker_sexes[speaker]
            rows.append(row)
    return rows


def _read_speaker_sexes(path: Path) -> dict[str, str]:
    lines = read_text(path).split("\n") if path.is_file() else []
    rows = [line.split("|") for line in lines if "|" in line and not line.startswith(";")]
    return {speaker.strip(): sex.strip() for speaker, sex, *_ in rows}
