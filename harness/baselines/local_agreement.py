"""Stream an offline model with LocalAgreement-2 (Liu et al. 2020; Macháček et al. 2023).

The growing buffer is decoded again at fixed intervals, and the words on which the last two results
agree are committed for good. The buffer is trimmed at a pause, not at the model's own timestamps,
so that any model can stream.
"""

from collections.abc import Callable, Mapping
from itertools import takewhile

import numpy as np
from rapidfuzz.distance import Levenshtein

from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.text import split_units

MAX_BUFFER_SAMPLES = 28 * SAMPLE_RATE
TRIM_RANGE_SAMPLES = (10 * SAMPLE_RATE, 22 * SAMPLE_RATE)
PAUSE_SAMPLES = SAMPLE_RATE // 5


class LocalAgreement:
    """One stream.

    Args:
        transcribe: Maps a waveform to the offline model's raw transcript.
        update_samples: The audio between two decodings.
        prefix_texts: Transcripts that are already known, by the length of the stream's prefix.
    """

    def __init__(
        self,
        transcribe: Callable[[Samples], str],
        update_samples: int,
        prefix_texts: Mapping[int, str] | None = None,
    ) -> None:
        self._transcribe = transcribe
        self._update_samples = update_samples
        self._texts_by_length = dict(prefix_texts or {})  # for prefixes of the buffer
        self._buffer = np.zeros(0, np.float32)
        self._decoded_length = 0
        self._trimmed_text = ""  # committed words whose audio has left the buffer
        self._committed_words: list[str] = []
        self._pending_words: list[str] = []

    def push(self, chunk: Samples) -> str:
        """Consume the next samples and return the committed text."""
        self._buffer = np.concatenate([self._buffer, chunk])
        while self._decoded_length + self._update_samples <= len(self._buffer):
            self._decoded_length += self._update_samples
            if self._decoded_length > MAX_BUFFER_SAMPLES:
                self._trim_buffer()
            words = self._decode_uncommitted(self._decoded_length)
            pairs = zip(map(_fold_word, words), map(_fold_word, self._pending_words), strict=False)
            agreed_count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            self._committed_words += words[:agreed_count]
            self._pending_words = words[agreed_count:]
        return self._trimmed_text + "".join(self._committed_words)

    def finish(self) -> str:
        """End the stream, and return the committed text with the rest of the last decoding."""
        words = [*self._committed_words, *self._decode_uncommitted(len(self._buffer))]
        return self._trimmed_text + "".join(words)

    def _decode_words(self, length: int) -> list[str]:
        if length not in self._texts_by_length:
            self._texts_by_length[length] = self._transcribe(self._buffer[:length])
        return _split_keeping_spaces(self._texts_by_length[length])

    def _decode_uncommitted(self, length: int) -> list[str]:
        words = self._decode_words(length)
        return words[find_matching_prefix(words, self._committed_words) :]

    def _trim_buffer(self) -> None:
        """Cut the buffer at its quietest pause, and commit the words before the cut."""
        start, end = TRIM_RANGE_SAMPLES
        energies = np.append(0, np.cumsum(np.square(self._buffer[start:end], dtype=np.float64)))
        pause_start = int(np.argmin(energies[PAUSE_SAMPLES:] - energies[:-PAUSE_SAMPLES]))
        cut = start + pause_start + PAUSE_SAMPLES // 2
        words = [*self._committed_words, *self._decode_uncommitted(cut)]
        word_count = find_matching_prefix(words, self._decode_words(cut))
        self._trimmed_text += "".join(words[:word_count])
        self._pending_words = self._pending_words[len(words) - len(self._committed_words) :]
        self._committed_words = words[word_count:]
        self._buffer = self._buffer[cut:]
        self._decoded_length -= cut
        self._texts_by_length = {}


def find_matching_prefix(words: list[str], target: list[str]) -> int:
    """Return the length of the prefix of `words` at the least edit distance from `target`.

    The distance is over characters, so that a word that is later split or joined still matches.
    Ties go to the length nearest that of `target`.
    """
    target_text = "".join(map(_fold_word, target))
    prefixes = [""]
    for word in words:
        prefixes.append(prefixes[-1] + _fold_word(word))
    return min(
        range(len(prefixes)),
        key=lambda count: (
            Levenshtein.distance(prefixes[count], target_text),
            abs(count - len(target)),
        ),
    )


def _split_keeping_spaces(text: str) -> list[str]:
    """Return the units of `text`, each with the white space before it."""
    text = " " + text.strip()
    words = []
    end = 0
    for unit in split_units(text):
        start = end
        end = text.index(unit, start) + len(unit)
        words.append(text[start:end])
    return words


def _fold_word(word: str) -> str:
    """Case and punctuation change as context arrives, and do not count as disagreement."""
    return "".join(filter(str.isalnum, word.casefold()))
