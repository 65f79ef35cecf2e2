"""One utterance's transcript, with the optional speaker and word times that its file gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from harness.data.text import split_units
from harness.errors import InputError
from harness.metrics.edits import align_words

TranscriptRole = Literal["reference", "hypothesis"]


@dataclass(frozen=True)
class Transcript:
    """The time lists have one entry for each unit of `split_units(text)`, or are None.

    Attributes:
        text: The words.
        speaker: The speaker's name, or "" if the file gives none.
        word_spans_s: Each word's start and end in the audio, in seconds.
        emitted_s: The seconds of audio that the recognizer had received when it emitted each word.
    """

    text: str
    speaker: str = ""
    word_spans_s: list[tuple[float, float]] | None = None
    emitted_s: list[float] | None = None

    def normalize(self, normalizer: Callable[[str], str]) -> "Transcript":
        """Return this transcript with normalized text, and times for the normalized words."""
        text = normalizer(self.text)
        if self.word_spans_s is None and self.emitted_s is None:
            return Transcript(text, self.speaker)
        indices = find_source_indices(split_units(self.text), split_units(text), normalizer)
        spans_s = self.word_spans_s and [self.word_spans_s[index] for index in indices]
        emitted_s = self.emitted_s and [self.emitted_s[index] for index in indices]
        return Transcript(text, self.speaker, spans_s, emitted_s)


class TranscriptEntry(NamedTuple):
    """A transcript with its id, and its `location` in the file for error messages."""

    location: str
    utterance_id: str
    transcript: Transcript


def find_source_indices(
    source_words: list[str], units: list[str], normalizer: Callable[[str], str]
) -> list[int]:
    """Return, for each of the normalized `units`, the index of its word in `source_words`.

    A normalizer can delete, split or merge words, so the two lists are aligned. A unit that
    merges several words ("twenty one" to "21") gets the last of them.
    """
    source_units = []
    word_indices = []
    for word_index, word in enumerate(source_words):
        word_units = split_units(normalizer(word))
        source_units += word_units
        word_indices += [word_index] * len(word_units)
    indices: list[int] = []
    word_index = 0
    previous_is_changed = False
    for pair in align_words(source_units, units):
        if pair.reference is not None:
            word_index = word_indices[pair.reference]
        if pair.hypothesis is not None:
            indices.append(word_index)
            previous_is_changed = pair.kind != "equal"
        elif previous_is_changed:
            indices[-1] = word_index
    return indices


def parse_seconds(value: Any, field_name: str, location: str) -> float:
    """Return `value` as a finite, non-negative number, or raise an `InputError`."""
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{location}: {field_name} is {value!r}; expected a time in seconds.")
    return seconds
