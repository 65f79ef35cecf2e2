"""Each word's span and confidence, from the frames at which a search emitted its labels.

A label is emitted in one frame somewhere within or just after its word. The span is widened from
there to the surrounding pauses, or to the quietest point between two words.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harness.arrays import BoolArray, DoubleArray, FloatArray
from harness.data.audio import SAMPLE_RATE, Samples
from harness.data.features import FRAME_MS, HOP_SAMPLES
from harness.data.text import split_units
from harness.recognizer.transcriber import TimedWord
from harness.search.base import SearchResult

SPEECH_THRESHOLD = 0.25  # of the way from the quiet level to the loud level, in dB
LEVEL_PERCENTILES = (5, 95)
MIN_PAUSE_FRAMES = 12  # a shorter silence may be a stop's closure
MAX_WIDENING_FRAMES = 80


class LevelMeter:
    """Accumulates a stream's level in dB for every 10 ms, so that its samples need not be kept."""

    def __init__(self) -> None:
        self.sample_count = 0
        self._remainder = np.zeros(0, np.float32)
        self._powers: list[FloatArray] = []

    def push(self, chunk: Samples) -> None:
        """Consume the next samples."""
        self.sample_count += len(chunk)
        samples = np.concatenate([self._remainder, chunk])
        end = len(samples) // HOP_SAMPLES * HOP_SAMPLES
        self._powers.append(samples[:end].reshape(-1, HOP_SAMPLES).var(1))
        self._remainder = samples[end:]

    def get_levels_db(self) -> DoubleArray:
        """Return one level for each complete 10 ms, and at least one."""
        powers = np.concatenate(self._powers) if self.sample_count >= HOP_SAMPLES else np.zeros(1)
        return np.asarray(10 * np.log10(powers + 1e-9), np.float64)


def find_monotonic_path(weights: FloatArray) -> list[int]:
    """Return non-decreasing frames, one per row of [labels, frames], with the most total weight."""
    totals = np.array(weights, np.float32)
    for previous, row in pairwise(totals):
        row += np.maximum.accumulate(previous)
    frames = [totals.shape[1] - 1]
    for row in totals[::-1]:
        frames.append(int(row[: frames[-1] + 1].argmax()))
    return frames[:0:-1]


def compute_timed_words(
    result: SearchResult, pieces: Sequence[str], frame_ms: int, meter: LevelMeter
) -> list[TimedWord]:
    """Return the words of `result`, in order and without overlap.

    A word's confidence is the lowest probability of its labels.

    Args:
        result: The labels, with their encoder frames and log-probabilities.
        pieces: The text of each token id.
        frame_ms: The duration of an encoder frame.
        meter: Has consumed the utterance.
    """
    words = _group_labels([pieces[label] for label in result.labels])
    if not words:
        return []
    levels_db = meter.get_levels_db()
    quiet_db, loud_db = np.percentile(levels_db, LEVEL_PERCENTILES)
    is_speech = levels_db >= quiet_db + SPEECH_THRESHOLD * (loud_db - quiet_db)
    centers = ((np.array(result.frames) + 0.5) * frame_ms / FRAME_MS).astype(np.int64)
    centers = _move_to_speech(np.minimum(centers, len(levels_db) - 1), is_speech)
    anchors = centers[[[labels[0], labels[-1]] for _, labels in words]]
    spans = _widen_spans(anchors, levels_db, is_speech) * FRAME_MS / 1000
    spans = np.minimum(spans, meter.sample_count / SAMPLE_RATE)
    log_probs = np.array(result.label_log_probs)
    return [
        TimedWord(word, start_s, end_s, float(np.exp(log_probs[labels].min())))
        for (word, labels), (start_s, end_s) in zip(words, spans.tolist(), strict=True)
    ]


def _group_labels(label_texts: list[str]) -> list[tuple[str, list[int]]]:
    """Return each word with the positions of the labels that spell it."""
    text = "".join(label_texts)
    label_of_character = np.repeat(np.arange(len(label_texts)), list(map(len, label_texts)))
    words = []
    end = 0
    for word in split_units(text):
        start = text.index(word, end)
        end = start + len(word)
        words.append((word, np.unique(label_of_character[start:end]).tolist()))
    return words


def _move_to_speech(frames: np.ndarray, is_speech: BoolArray) -> np.ndarray:
    """Move each frame in a pause to the nearest speech frame. Ties go to the earlier one."""
    speech_frames = np.flatnonzero(is_speech)
    midpoints = (speech_frames[:-1] + speech_frames[1:]) / 2
    return speech_frames[np.searchsorted(midpoints, frames)]


def _widen_spans(anchors: np.ndarray, levels_db: DoubleArray, is_speech: BoolArray) -> np.ndarray:
    """Map [words, 2] frames of the first and last label to [words, 2] start and end frames."""
    speech_frames = np.flatnonzero(is_speech)
    breaks = np.flatnonzero(np.diff(speech_frames) > MIN_PAUSE_FRAMES)
    run_starts = speech_frames[np.append(0, breaks + 1)]
    run_ends = speech_frames[np.append(breaks, -1)] + 1
    runs = np.searchsorted(run_starts, anchors, "right") - 1
    starts = np.maximum(run_starts[runs[:, 0]], anchors[:, 0] - MAX_WIDENING_FRAMES)
    ends = np.minimum(run_ends[runs[:, 1]], anchors[:, 1] + 1 + MAX_WIDENING_FRAMES)
    for index in np.flatnonzero(ends[:-1] > starts[1:]):
        earliest = anchors[index, 1] + 1
        latest = max(anchors[index + 1, 0], earliest)
        gap_levels = levels_db[earliest : latest + 1]
        boundary = earliest + (gap_levels.argmin() if len(gap_levels) else 0)
        next_speech = np.searchsorted(speech_frames, boundary)
        ends[index] = speech_frames[next_speech - 1] + 1
        starts[index + 1] = speech_frames[min(next_speech, len(speech_frames) - 1)]
    spans = np.column_stack([starts, ends])
    # Words that share a frame are given one frame each.
    offsets = (np.arange(spans.size) + 1) // 2
    edges = np.maximum.accumulate(spans.ravel() - offsets)
    edges = np.minimum(edges, len(levels_db) - len(spans)) + offsets
    return np.asarray(np.maximum(edges, 0).reshape(-1, 2))
