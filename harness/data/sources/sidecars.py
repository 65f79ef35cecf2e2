"""Corpora that keep each transcript in a sidecar file beside its audio file."""

import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from harness.data.sources.files import is_audio_file
from harness.data.sources.source import ERROR_COLUMN, Row, Table
from harness.data.sources.tables import read_json_rows
from harness.errors import InputError
from harness.storage import read_text

# In order of preference. Each can follow the audio file's stem or its whole name.
SIDECAR_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".original.txt", ".json")


def find_sidecars(files: list[Path]) -> dict[Path, list[Path]]:
    """Return the sidecar files of each audio file in `files`, in order of preference.

    If no audio file has one beside it, a text file elsewhere counts if the stem is unique.
    """
    candidates = {
        name: path for path in files if (name := str(path).lower()).endswith(SIDECAR_SUFFIXES)
    }
    sidecars = {
        path: [
            candidates[name + suffix]
            for suffix in SIDECAR_SUFFIXES
            for name in (str(path).lower().removesuffix(path.suffix.lower()), str(path).lower())
            if name + suffix in candidates
        ]
        for path in files
        if is_audio_file(path)
    }
    if any(sidecars.values()):
        return sidecars
    text_paths = [path for path in candidates.values() if path.suffix.lower() != ".json"]
    texts_by_stem = {path.stem: path for path in text_paths}
    stem_counts = Counter(path.stem for path in [*sidecars, *text_paths])
    return {
        path: [texts_by_stem[path.stem]]
        if path.stem in texts_by_stem and stem_counts[path.stem] == 2
        else []
        for path in sidecars
    }


def create_sidecar_tables(sidecars: dict[Path, list[Path]], root: Path) -> list[Table]:
    """Return a table for each directory in which some audio file has a sidecar."""
    directories: dict[Path, dict[Path, list[Path]]] = defaultdict(dict)
    for audio_path, paths in sidecars.items():
        directories[audio_path.parent][audio_path] = paths
    return [
        Table(
            f"the transcript files in {directory.relative_to(root).as_posix()}/",
            partial(_read_sidecars, entries),
            path=directory,
            name_parts=directory.relative_to(root).parts,
            audio_directories=(root,),
            is_fallback=True,
        )
        for directory, entries in directories.items()
        if any(entries.values())
    ]


def _read_sidecars(sidecars: dict[Path, list[Path]]) -> list[Row]:
    rows = []
    for audio_path, paths in sidecars.items():
        try:
            row = _read_sidecar(paths[0]) if paths else {ERROR_COLUMN: "it has no transcript file"}
        except InputError as error:
            row = {ERROR_COLUMN: str(error).rstrip(".")}
        rows.append(row | {"audio": str(audio_path)})
    return rows


def _read_sidecar(path: Path) -> Row:
    if path.suffix.lower() == ".json":
        return read_json_rows(path)[0]
    text = read_text(path)
    if any(path.with_suffix(suffix).is_file() for suffix in (".phn", ".PHN")):
        text = re.sub(r"^\d+ \d+ ", "", text)  # TIMIT starts a transcript with its sample range
    return {"text": text}
