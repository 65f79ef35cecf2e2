"""Formats without column names: Kaldi text, NIST trn and CTM."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.data.text import split_units
from harness.errors import InputError
from harness.metrics.transcripts.transcript import Transcript, TranscriptEntry, parse_seconds

# Sphinx writes a score after the id.
_TRN_LINE = re.compile(r"(?P<text>.*)\((?P<id>[^\s()]+)(?: +-?[\d.]+)?\)")
_TRN_ALTERNATIVES = re.compile(r"\{[^{}]*/[^{}]*\}")
_CTM_LINE = re.compile(r"\S+\s+\S+\s+(?=\S*\.|\S+\s+\S*\.)[\d.]+\s+[\d.]+\s+\S+(\s+\S+){0,3}")


class Line(NamedTuple):
    """A non-empty line, and its `location` (file and line number) for error messages."""

    location: str
    text: str


class _CtmWord(NamedTuple):
    start_s: float
    end_s: float
    text: str
    location: str


def is_trn(lines: Sequence[Line]) -> bool:
    """Return whether most lines end in an id in parentheses, and not in a repeated annotation."""
    ids = {match["id"] for line in lines if (match := _TRN_LINE.fullmatch(line.text.strip()))}
    return 2 * len(ids) > len(lines)


def is_ctm(lines: Sequence[Line]) -> bool:
    """Return whether most lines have a start time and a duration as third and fourth fields."""
    return 2 * sum(bool(_CTM_LINE.fullmatch(line.text.strip())) for line in lines) > len(lines)


def parse_kaldi_text(lines: Sequence[Line]) -> Iterator[TranscriptEntry]:
    """Parse lines of the form `id words`."""
    for location, text in lines:
        utterance_id, *words = text.split()
        yield TranscriptEntry(location, utterance_id, Transcript(" ".join(words)))


def parse_trn(lines: Sequence[Line]) -> Iterator[TranscriptEntry]:
    """Parse lines of the form `words (id)`."""
    for location, text in lines:
        match = _TRN_LINE.fullmatch(text.strip())
        if match is None:
            raise InputError(f"{location}: expected the trn format, 'words (id)'.")
        if alternatives := _TRN_ALTERNATIVES.search(match["text"]):
            raise InputError(
                f"{location}: trn alternatives such as {alternatives[0]} are not supported. "
                "Keep one of them."
            )
        yield TranscriptEntry(location, match["id"], Transcript(match["text"].strip()))


def parse_ctm(lines: Sequence[Line]) -> Iterator[TranscriptEntry]:
    """Parse lines of the form `id channel start duration word [confidence]`.

    A recording with several channels gives one utterance for each, with the id `id-channel`.
    """
    recordings: dict[str, dict[str, list[_CtmWord]]] = defaultdict(lambda: defaultdict(list))
    for location, text in lines:
        fields = text.split()
        if len(fields) < 5:
            raise InputError(
                f"{location}: expected the CTM format, 'id channel start duration word'."
            )
        start_s = parse_seconds(fields[2], "the start", location)
        end_s = start_s + parse_seconds(fields[3], "the duration", location)
        recordings[fields[0]][fields[1]].append(_CtmWord(start_s, end_s, fields[4], location))
    for recording_id, channels in recordings.items():
        for channel, words in channels.items():
            words.sort(key=lambda word: word.start_s)
            spans_s = [(word.start_s, word.end_s) for word in words for _ in split_units(word.text)]
            transcript = Transcript(" ".join(word.text for word in words), word_spans_s=spans_s)
            utterance_id = recording_id if len(channels) == 1 else f"{recording_id}-{channel}"
            yield TranscriptEntry(words[0].location, utterance_id, transcript)
