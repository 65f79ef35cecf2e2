"""Unique utterance ids, and one name for each speaker."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import takewhile
from pathlib import PurePosixPath

from harness.data.audio import AUDIO_SUFFIXES
from harness.data.ingest.utterance import RawUtterance

UNKNOWN_SPEAKERS = ("unknown", "none", "null", "n/a", "<na>", "?", "-")
UNKNOWN_SPEAKERS_CASED = ("nan", "NaN", "NA")  # Nan and Na are names


def _group_rows(
    utterances: list[RawUtterance], get_key: Callable[[RawUtterance], Hashable]
) -> list[list[RawUtterance]]:
    groups = defaultdict(list)
    for utterance in utterances:
        groups[get_key(utterance)].append(utterance)
    return list(groups.values())


def _remove_audio_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(AUDIO_SUFFIXES) else path


def derive_ids(utterances: list[RawUtterance]) -> None:
    """Give each row without an id its file's stem, extended where that is ambiguous.

    The extensions are the directories that differ, and a segment's start and channel.
    """
    rows_without_id = [row for row in utterances if not row.id and row.file]
    for rows in _group_rows(
        rows_without_id, lambda row: _remove_audio_suffix(PurePosixPath(row.file).name)
    ):
        directories = [row.file.split("/")[:-1] for row in rows]
        levels = zip(*directories, strict=False)
        common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        for row in rows:
            row.id = _remove_audio_suffix("/".join(row.file.split("/")[common_depth:]))
    for rows in _group_rows(rows_without_id, lambda row: row.id):
        if len({row.segment.channel for row in rows}) > 1:
            for row in rows:
                row.id += f"-c{row.segment.channel}"
        if len({row.segment.start for row in rows}) > 1:
            for row in rows:
                start = row.segment.start  # in milliseconds, or in samples as the table has it
                row.id += f"-{round(1000 * start.seconds + start.samples):08d}"


def deduplicate_ids(utterances: list[RawUtterance]) -> None:
    """Make ids unique within each split, by appending #2, #3 and so on in list order."""
    used_ids: set[tuple[str, str]] = set()
    counts: Counter[tuple[str, str]] = Counter()
    for row in utterances:
        base_id = row.id = row.id or row.audio_hash[:12]
        while (row.split, row.id) in used_ids:
            counts[row.split, base_id] += 1
            row.id = f"{base_id}#{counts[row.split, base_id] + 1}"
        used_ids.add((row.split, row.id))


def unify_speakers(utterances: list[RawUtterance]) -> None:
    """Merge spellings such as `Ana` and `ana.`, or `1` and `1.0`, and clear placeholders."""
    for rows in _group_rows(utterances, lambda row: _get_speaker_key(row.speaker)):
        counts = Counter(row.speaker for row in rows)
        name = min(counts, key=lambda spelling: (-counts[spelling], spelling))
        for row in rows:
            row.speaker = name if _get_speaker_key(name) else ""


def _get_speaker_key(speaker: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", speaker).casefold().split()).rstrip(". ")
    if key in UNKNOWN_SPEAKERS or speaker in UNKNOWN_SPEAKERS_CASED:
        return ""
    match = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)
    return match[1] if match else key
