"""Label-synchronous search over long audio, one segment at a time.

Each step of a `LabelSearch` reads every frame, so its cost is quadratic in the duration. Here the
model reads one segment, while language models and other added scorers run across the segments.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from torch import Tensor

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.data.tokens import END_ID
from harness.search.base import SearchOptions
from harness.search.label_synchronous import LabelSearch
from harness.search.memory import EncoderFrameBuffer, PreparedFrames, View
from harness.search.prefixes import LENGTH
from harness.search.scorer import Scorer, ScorerStateCache, map_state

MAX_WHOLE_MS = 40_000  # an utterance up to this long is one segment
SEGMENT_MS = (4_000, 12_000)  # the bounds on where the next cut is made
PAUSE_MS = 600  # a cut is made in the middle of the most silent span of this length


@dataclass(frozen=True)
class Segmenter:
    """Cuts an utterance at pauses.

    Attributes:
        score_silence: Maps [R, T] prepared frames to [R, T] log-probabilities of no label.
        frame_ms: The duration of a frame.
    """

    score_silence: Callable[[PreparedFrames], Tensor]
    frame_ms: int

    def find_segments(self, memory: EncoderFrameBuffer, stream: int) -> list[tuple[int, int]]:
        """Return the first frame and the frame after the last of each segment of `stream`."""
        length = int(memory.lengths[stream])
        if length * self.frame_ms <= MAX_WHOLE_MS:
            return [(0, length)]
        frames = View(memory, np.array([stream]), 0, length).frames
        silence = self.score_silence(frames)[0].cpu().numpy()
        silence = np.convolve(silence, np.ones(max(1, PAUSE_MS // self.frame_ms)), "same")
        shortest, longest = (-(-duration // self.frame_ms) for duration in SEGMENT_MS)
        cuts = [0]
        while length - cuts[-1] > longest:
            first = cuts[-1] + shortest
            last = min(cuts[-1] + longest, length - shortest)
            cuts.append(first + int(silence[first : last + 1].argmax()))
        return list(pairwise([*cuts, length]))


class SegmentedSearch(LabelSearch):
    """Decodes each segment from the best hypothesis of those before it.

    The score is the sum of the segments' scores. With one segment it equals a `LabelSearch`.

    Args:
        options: As in `LabelSearch`.
        model: As in `LabelSearch`. It is started again for each segment.
        prepare: As in `LabelSearch`.
        labels_per_frame: As in `LabelSearch`, for each segment.
        segmenter: Finds the segments.
        end_margin: As in `LabelSearch`.
    """

    def __init__(
        self,
        options: SearchOptions,
        model: Scorer,
        prepare: Callable[[Tensor], PreparedFrames],
        labels_per_frame: float,
        segmenter: Segmenter,
        end_margin: float | None = None,
    ) -> None:
        super().__init__(options, model, prepare, labels_per_frame, end_margin)
        self._segmenter = segmenter
        self._first_rows = np.arange(options.streams) * options.beam
        self._earlier_label_counts = np.zeros(options.streams, np.int64)
        self._earlier_scores = np.zeros(options.streams)
        self._continues = np.zeros(options.streams, np.bool_)  # whether a later segment follows
        # The added scorers' states. Each stream's first row is that of its best ended hypothesis.
        self._ended_states: list = []

    def _process_frames(self) -> None:
        if not self.memory.closed:
            return
        streams = range(self.options.streams)
        segments = [self._segmenter.find_segments(self.memory, stream) for stream in streams]
        counts = np.array([len(stream_segments) for stream_segments in segments])
        for index in range(counts.max()):
            bounds = [part[index] if index < len(part) else (0, 1) for part in segments]
            starts, ends = np.array(bounds).T
            self._continues = index + 1 < counts
            if index:
                self._restart_streams(np.flatnonzero(index < counts))
            self._decode_segments(starts, ends)
        self._ended_scores += self._earlier_scores[:, None]

    def _restart_streams(self, streams: IntArray) -> None:
        """Make the best ended hypothesis of each of `streams` its only running one."""
        beam = self.beam
        rows = self._first_rows[streams]
        beam.nodes[rows] = self._ended_nodes[streams, 0]
        beam.scores[rows] = 0.0
        beam.is_open[rows] = True
        self._earlier_label_counts[streams] = beam.prefixes.table[beam.nodes[rows], LENGTH]
        self._earlier_scores[streams] += self._ended_scores[streams, 0]
        self._ended_scores[streams] = -np.inf
        for cache, state in zip(self._state_caches[1:], self._ended_states, strict=True):
            cache.state = state

    def _decode_segments(self, starts: IntArray, ends: IntArray) -> None:
        """Decode one segment of each running stream. `starts` and `ends` are [S] frame indices."""
        lengths = ends - starts
        memory = EncoderFrameBuffer(len(starts))
        frames = View(self.memory, np.arange(len(starts)), starts, int(lengths.max())).frames
        memory.append(frames, lengths, final=True)
        view = View(memory, self.beam.streams, 0, memory.size)
        self._state_caches = [
            ScorerStateCache(self._model, view, allows_growth=True),
            *(
                self._state_caches[1:]
                or [ScorerStateCache(scorer, view) for _, scorer in self.options.scorers]
            ),
        ]
        self._ended_states = [
            map_state(Tensor.clone, cache.state) for cache in self._state_caches[1:]
        ]
        while len(rows := np.flatnonzero(self.beam.is_open)):
            streams = self.beam.streams[rows]
            view = View(memory, streams, 0, memory.size)
            self._take_step(rows, view, lengths[streams], starts[streams])

    def _count_labels(self, rows: IntArray) -> IntArray:
        return super()._count_labels(rows) - self._earlier_label_counts[self.beam.streams[rows]]

    def _compute_extra_scores(self, rows: IntArray, view: View) -> FloatArray | None:
        scores = super()._compute_extra_scores(rows, view)
        if scores is not None:  # the end of an inner segment is not the end of the utterance
            scores[self._continues[self.beam.streams[rows]], END_ID] = 0.0
        return scores

    def _record_ended(self, streams: IntArray, rows: IntArray, scores: DoubleArray) -> None:
        is_saved = self._continues[streams] & (scores.max(1) > self._ended_scores[streams, 0])
        if is_saved.any():
            sources = rows[is_saved, scores.argmax(1)[is_saved]]
            destinations = self._first_rows[streams[is_saved]]

            def copy_rows(saved: Tensor, current: Tensor) -> Tensor:
                saved[destinations] = current[sources]
                return saved

            for saved, cache in zip(self._ended_states, self._state_caches[1:], strict=True):
                map_state(copy_rows, saved, cache.state)
        super()._record_ended(streams, rows, scores)
