"""Emission latency, measured from partial transcripts alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from rapidfuzz.distance import Prefix

from harness.arrays import DoubleArray
from harness.data.text import split_units
from harness.metrics.edits import align_words


@dataclass
class EmissionTimeTracker:
    """Tracks one stream's partial transcripts.

    Attributes:
        text: The latest partial.
        words: Its words.
        emitted_s: For each word, the last time at which it or an earlier word changed.
        revised_word_count: Words that were emitted and then withdrawn. A last word that only gains
            letters is not counted.
    """

    text: str = ""
    words: list[str] = field(default_factory=list)
    emitted_s: list[float] = field(default_factory=list)
    revised_word_count: int = 0
    _word_offsets: list[int] = field(default_factory=list)

    @classmethod
    def replay_partials(cls, partials: Iterable[tuple[float, str]]) -> "EmissionTimeTracker":
        """Return a tracker that has received each (seconds, text) of `partials`."""
        tracker = cls()
        for seconds, text in partials:
            tracker.update(seconds, text)
        return tracker

    def update(self, seconds: float, text: str) -> None:
        """Record that the partial transcript is `text` after `seconds` of audio."""
        if text == self.text:
            return
        # Only the changed suffix is split again, which keeps a long stream's cost near linear.
        kept_count = max(len(self.words) - 1, 0)
        while kept_count and not text.startswith(self.text[: self._word_offsets[kept_count] + 1]):
            kept_count -= 1
        offset = self._word_offsets[kept_count] if kept_count else 0
        old_words = self.words[kept_count:]
        new_words = split_units(text[offset:])
        equal_count = Prefix.similarity(old_words, new_words)
        is_last_word_extended = (
            len(old_words) == equal_count + 1
            and len(new_words) > equal_count
            and new_words[equal_count].startswith(old_words[equal_count])
        )
        self.revised_word_count += len(old_words) - equal_count - is_last_word_extended
        self.emitted_s[kept_count + equal_count :] = [seconds] * (len(new_words) - equal_count)
        self.text = text
        self.words[kept_count:] = new_words
        del self._word_offsets[kept_count:]
        for word in new_words:
            offset = text.index(word, offset)
            self._word_offsets.append(offset)
            offset += len(word)


def compute_word_delays(
    reference: str, ends_s: Sequence[float] | None, words: list[str], emitted_s: Sequence[float]
) -> list[float]:
    """Return each reference word's emission latency in ms, or NaN if it was not recognized.

    Words are paired by alignment, so each occurrence of a repeated word has its own latency.

    Args:
        reference: The normalized reference.
        ends_s: The end time of each of its words, or None if they are unknown.
        words: The hypothesis's words.
        emitted_s: The emission time of each of `words`.
    """
    reference_words = split_units(reference)
    delays_ms = [np.nan] * len(reference_words)
    if ends_s is None:
        return delays_ms
    for pair in align_words(reference_words, words):
        if pair.kind == "equal":
            assert pair.reference is not None and pair.hypothesis is not None
            delays_ms[pair.reference] = 1000 * (emitted_s[pair.hypothesis] - ends_s[pair.reference])
    return delays_ms


def summarize_delays(utterances: pd.DataFrame) -> dict[str, float | None]:
    """Return the latency metrics, from the columns `delays_ms`, `emitted_s` and `revised_words`."""
    rows = [np.asarray(row, float) for row in utterances["delays_ms"] if len(row)]
    delays_ms = np.concatenate(rows)
    emitted_word_count = sum(map(len, utterances["emitted_s"]))
    return {
        "delay_p50_ms": _compute_percentile(delays_ms, 50),
        "delay_p90_ms": _compute_percentile(delays_ms, 90),
        "first_word_delay_ms": _compute_percentile(np.array([row[0] for row in rows]), 50),
        "last_word_delay_ms": _compute_percentile(np.array([row[-1] for row in rows]), 50),
        "words_matched": 100 * float(np.isfinite(delays_ms).mean()),
        "instability": 100 * float(utterances["revised_words"].sum()) / max(emitted_word_count, 1),
    }


def compute_completion_times(arrivals_s: Sequence[float], costs_s: Sequence[float]) -> list[float]:
    """Return when each chunk's result is ready, if it waits for its audio and the last chunk.

    Args:
        arrivals_s: When each chunk's audio is complete.
        costs_s: Each chunk's compute time.
    """
    completions_s = [0.0]
    for arrival_s, cost_s in zip(arrivals_s, costs_s, strict=True):
        completions_s.append(max(arrival_s, completions_s[-1]) + cost_s)
    return completions_s[1:]


def _compute_percentile(delays_ms: DoubleArray, percentile: float) -> float | None:
    matched_delays_ms = delays_ms[np.isfinite(delays_ms)]
    return float(np.percentile(matched_delays_ms, percentile)) if len(matched_delays_ms) else None
