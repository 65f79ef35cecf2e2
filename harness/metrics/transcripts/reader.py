"""Detect the format of a transcript file, read it, and match its ids to a test set's."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.data.audio import AUDIO_SUFFIXES
from harness.errors import InputError
from harness.metrics.transcripts import line_formats, table_formats
from harness.metrics.transcripts.line_formats import Line
from harness.metrics.transcripts.transcript import Transcript, TranscriptEntry, TranscriptRole
from harness.storage import read_text

_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)')


def read_transcripts(path: Path, role: TranscriptRole = "hypothesis") -> dict[str, Transcript]:
    """Read a Kaldi text, NIST trn, CTM, JSON, JSON lines, CSV, TSV, Excel or Parquet file.

    Args:
        path: The file. Its suffix selects the format, or else its content does.
        role: Which column to take from a table that has both references and hypotheses.

    Returns:
        The raw transcript of each utterance id, in file order.

    Raises:
        InputError: The file is unreadable or malformed, or an id is empty or repeated.
    """
    if not path.exists():
        raise InputError(f"Cannot read {path}: No such file or directory.")
    transcripts: dict[str, Transcript] = {}
    for location, utterance_id, transcript in _read_entries(path, role):
        if not utterance_id:
            raise InputError(f"{location}: the id is empty.")
        if utterance_id in transcripts:
            raise InputError(f"{location}: the id {utterance_id} appears a second time.")
        transcripts[utterance_id] = transcript
    return transcripts


def match_transcripts(
    transcripts: Mapping[str, Transcript], utterance_ids: Iterable[str]
) -> tuple[dict[str, Transcript], list[str]]:
    """Key `transcripts` by `utterance_ids`.

    An id matches its equal. Failing that, ids are compared as audio paths: `audio/a/7.wav`
    matches `a/7` or `7`, if the match is unique on both sides.

    Returns:
        The transcript of each of `utterance_ids` that has one, and the keys of `transcripts` that
        match none.
    """
    expected_ids = dict.fromkeys(utterance_ids)
    matched = {key: transcripts[key] for key in expected_ids if key in transcripts}
    ids_by_stem = defaultdict(list)
    for utterance_id in expected_ids.keys() - matched.keys():
        ids_by_stem[_split_audio_path(utterance_id)[-1]].append(utterance_id)
    keys_by_id = defaultdict(list)
    for key in transcripts.keys() - matched.keys():
        parts = _split_audio_path(key)
        candidates = [
            utterance_id
            for utterance_id in ids_by_stem[parts[-1]]
            if _is_suffix_match(parts, _split_audio_path(utterance_id))
        ]
        if len(candidates) == 1:
            keys_by_id[candidates[0]].append(key)
    renamed = {keys[0]: utterance_id for utterance_id, keys in keys_by_id.items() if len(keys) == 1}
    unmatched_keys = [key for key in transcripts if key not in matched and key not in renamed]
    matched |= {utterance_id: transcripts[key] for key, utterance_id in renamed.items()}
    return {key: matched[key] for key in expected_ids if key in matched}, unmatched_keys


def _split_audio_path(utterance_id: str) -> list[str]:
    *directories, name = re.split(r"[/\\]", utterance_id)
    return [*directories, Path(name).stem if name.lower().endswith(AUDIO_SUFFIXES) else name]


def _is_suffix_match(first_parts: list[str], second_parts: list[str]) -> bool:
    length = min(len(first_parts), len(second_parts))
    return first_parts[-length:] == second_parts[-length:]


def _read_entries(path: Path, role: TranscriptRole) -> Iterable[TranscriptEntry]:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return table_formats.read_workbook(path, role)
    if suffix == ".parquet":
        return table_formats.read_parquet(path, role)
    if suffix == ".stm":
        raise InputError(f"{path}: the STM format is not supported. Convert it to 'id words'.")
    lines = [
        Line(f"{path}, line {line_number}", text)
        for line_number, text in enumerate(read_text(path).split("\n"), start=1)
        if text.strip() and not text.startswith(";;")  # a comment in NIST's formats
    ]
    if not lines:
        return []
    if suffix in (".json", ".jsonl") or _JSON_START.match(lines[0].text):
        return table_formats.parse_json(lines, role, path)
    is_table = suffix in (".csv", ".tsv")
    if suffix == ".ctm" or (not is_table and line_formats.is_ctm(lines)):
        return line_formats.parse_ctm(lines)
    if suffix == ".trn" or (not is_table and line_formats.is_trn(lines)):
        return line_formats.parse_trn(lines)
    delimiter = table_formats.find_delimiter(lines)
    if delimiter is None and is_table:
        delimiter = max(table_formats.DELIMITERS, key=lines[0].text.count)
    if delimiter is not None:
        return table_formats.parse_delimited_text(lines, delimiter, role)
    has_header = table_formats.is_header(lines[0].text.split()) and len(lines[0].text.split()) == 2
    return line_formats.parse_kaldi_text(lines[has_header:])
