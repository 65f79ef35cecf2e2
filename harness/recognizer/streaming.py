"""Feed waveforms in chunks and log the partial transcripts. A model never sets their times."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.arrays import IntArray
from harness.data.audio import SAMPLE_RATE, Samples
from harness.recognizer.session import Session

Partial = tuple[float, str]  # seconds of audio fed, and the transcript at that time


def count_chunk_samples(chunk_ms: float) -> int:
    """Return the samples in a chunk of `chunk_ms`, at least 1."""
    return max(1, round(chunk_ms * SAMPLE_RATE / 1000))


def iterate_chunks(
    waveforms: Sequence[Samples], chunk_ms: float
) -> Iterator[tuple[int, list[Samples]]]:
    """Yield (samples of the longest waveform fed so far, the next chunk of each waveform)."""
    chunk_samples = count_chunk_samples(chunk_ms)
    max_length = max(map(len, waveforms))
    for start in range(0, max_length, chunk_samples):
        end = min(start + chunk_samples, max_length)
        yield end, [waveform[start:end] for waveform in waveforms]


class PartialLog:
    """The changes of each stream's transcript, stamped with the audio that it had been fed.

    Args:
        sample_counts: [streams] length of each waveform.
    """

    def __init__(self, sample_counts: IntArray) -> None:
        self._sample_counts: list[int] = sample_counts.tolist()
        self._texts = [""] * len(sample_counts)
        self.partials: list[list[Partial]] = [[] for _ in sample_counts]

    def record_texts(self, fed_samples: int, texts: Sequence[str]) -> None:
        """Log those `texts` that changed, after each stream got at most `fed_samples`."""
        for stream_index, text in enumerate(texts):
            if text == self._texts[stream_index]:
                continue
            partials = self.partials[stream_index]
            fed_s = min(fed_samples, self._sample_counts[stream_index]) / SAMPLE_RATE
            if partials and partials[-1][0] == fed_s:  # an ended stream is still being flushed
                partials.pop()
            if text != (partials[-1][1] if partials else ""):
                partials.append((fed_s, text))
            self._texts[stream_index] = text


def collect_partials(
    session: Session, waveforms: Sequence[Samples], chunk_ms: float
) -> list[list[Partial]]:
    """Feed `waveforms` to `session` in chunks of `chunk_ms`, and return each one's partials."""
    sample_counts = np.array([len(waveform) for waveform in waveforms])
    log = PartialLog(sample_counts)
    for fed_samples, chunks in iterate_chunks(waveforms, chunk_ms):
        log.record_texts(fed_samples, session.push(chunks))
    log.record_texts(int(sample_counts.max()), session.finish())
    return log.partials
