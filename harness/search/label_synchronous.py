"""The label-synchronous searches of attention decoders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.tokens import END_ID
from harness.search.base import Search, SearchOptions
from harness.search.memory import PreparedFrames, View
from harness.search.moves import Plain
from harness.search.scorer import Scorer, select_state_rows

EXTRA_LABELS = 2  # allowed beyond the label rate, so that a very short clip can hold a word


class LabelSearch(Search):
    """Decodes a whole utterance, one label at a time.

    Ended hypotheses leave the beam and are ranked by score / length ** `length_exponent`, where the
    length includes the end symbol.

    Args:
        options: As in `Search`.
        model: A scorer whose view is the whole utterance, and whose symbol 0 is the end.
        prepare: As in `Search`.
        labels_per_frame: A hypothesis has at most ⌈T × this⌉ + `EXTRA_LABELS` labels.
        end_margin: Prunes the end symbol where it scores this many nats below the best label.
            Otherwise an unlikely early end beats the summed cost of a long transcript. An infinite
            `options.margin` disables this pruning too.
    """

    streams = False

    def __init__(
        self,
        options: SearchOptions,
        model: Scorer,
        prepare: Callable[[Tensor], PreparedFrames],
        labels_per_frame: float,
        end_margin: float | None = None,
    ) -> None:
        super().__init__(options, model, prepare)
        self._end_margin = end_margin if options.margin < np.inf else None
        self.labels_per_frame = labels_per_frame
        # The best ended hypotheses of each stream, best first.
        self._ended_nodes = np.zeros((options.streams, options.beam), np.int64)
        self._ended_scores = np.full((options.streams, options.beam), -np.inf)
        self.beam.is_open[:] = self.beam.scores > -np.inf

    def _process_frames(self) -> None:
        while self.memory.closed and len(rows := np.flatnonzero(self.beam.is_open)):
            streams = self.beam.streams[rows]
            view = View(self.memory, streams, 0, self.memory.size)
            self._take_step(rows, view, self.memory.lengths[streams])

    def _take_step(
        self, rows: IntArray, view: View, frame_counts: IntArray, starts: IntArray | int = 0
    ) -> IntArray:
        """Extend `rows`, which read `frame_counts` frames from `starts`. Return the parent rows."""
        beam = self.beam
        model_scores, extra_scores = self._score_rows(rows, view)
        scores = model_scores if extra_scores is None else model_scores + extra_scores
        arcs = Plain(several=True).compute_arcs(scores, None, beam.positions[rows], beam.width)
        arcs = arcs._replace(label_log_probs=_gather_scores(model_scores, arcs.labels))
        max_lengths = np.ceil(frame_counts * self.labels_per_frame) + EXTRA_LABELS
        self._cap_labels(rows, arcs, self._count_labels(rows) >= max_lengths)
        if self._end_margin is not None:
            is_unlikely = arcs.scores < arcs.scores.max(1, keepdims=True) - self._end_margin
            arcs.scores[is_unlikely & (arcs.labels == END_ID)] = -np.inf
        emission_frames = np.zeros_like(beam.nodes)
        emission_frames[rows] = starts + frame_counts - 1
        parents = self._extend_rows(rows, arcs, emission_frames)
        self._finalize_hypotheses(np.unique(view.streams))
        return parents

    def _count_labels(self, rows: IntArray) -> IntArray:
        return self.beam.get_lengths(rows)

    def _finalize_hypotheses(self, streams: IntArray) -> None:
        """Record the ended hypotheses of `streams`, and prune those unlikely to beat the best."""
        beam = self.beam
        exponent = self.options.length_exponent
        rows = streams[:, None] * beam.width + np.arange(beam.width)
        scores = beam.scores[rows]
        lengths = self._count_labels(rows) + 1
        is_open = beam.is_open[rows]
        ended_scores = np.where(is_open, -np.inf, scores / lengths**exponent)
        if (ended_scores > -np.inf).any():
            self._record_ended(streams, rows, ended_scores)
        # A score only falls, so this is what 50% more labels of probability 1 would reach.
        score_upper_bound = scores / (1.5 * lengths + 3) ** exponent
        self._prune_rows(rows[~is_open | (score_upper_bound < self._ended_scores[streams, :1])])

    def _record_ended(self, streams: IntArray, rows: IntArray, scores: DoubleArray) -> None:
        """Merge the [S, beam] `rows` of `streams`, with their final `scores`, into the n-best."""
        all_nodes = np.hstack([self._ended_nodes[streams], self.beam.nodes[rows]])
        all_scores = np.hstack([self._ended_scores[streams], scores])
        ranking = np.argsort(-all_scores, axis=1, kind="stable")[:, : self.beam.width]
        self._ended_nodes[streams] = np.take_along_axis(all_nodes, ranking, 1)
        self._ended_scores[streams] = np.take_along_axis(all_scores, ranking, 1)

    def _prune_rows(self, rows: IntArray) -> None:
        self.beam.scores[rows] = -np.inf
        self.beam.is_open[rows] = False

    def _get_candidates(self) -> tuple[IntArray, DoubleArray]:
        nodes, scores = super()._get_candidates()
        is_running = (scores > -np.inf).any(1, keepdims=True)
        return (
            np.where(is_running, nodes, self._ended_nodes),
            np.where(is_running, scores, self._ended_scores),
        )


def _gather_scores(scores: FloatArray, labels: IntArray) -> FloatArray:
    return scores[np.arange(len(labels))[:, None], labels]


@dataclass(frozen=True)
class Scan:
    """Hard monotonic attention: the scan for a label stops at the first frame that `fires`.

    Attributes:
        fires: Maps the state of R hypotheses and a view of W frames to [R, W] booleans.
        chunk: The scorer's view has this many frames, and ends at the stop.
        labels_per_stop: After this many labels at one frame, the next scan starts a frame later.
        patience: The timeout, in frames after the best hypothesis's stop, for the others to stop.
        cumulative: If true, `fires` returns logits of stopping at each frame. A scan then stops
            where its total probability of having stopped reaches one half.
    """

    fires: Callable[[Any, View], Tensor]
    chunk: int
    labels_per_stop: int
    patience: int
    cumulative: bool = False


class MonotonicSearch(LabelSearch):
    """Extends a stream's hypotheses as soon as all their scans have stopped.

    A scan that passes the last frame is scored on a view in which no frame is present.

    Args:
        options: As in `Search`.
        model: A scorer whose view is the chunk that ends at the stop.
        prepare: As in `Search`.
        labels_per_frame: As in `LabelSearch`, for the frames up to the stop.
        scan: The stopping rule.
        end_margin: As in `LabelSearch`.
    """

    SCAN_FRAMES = 32  # the most frames in one call of `Scan.fires`
    streams = True

    def __init__(
        self,
        options: SearchOptions,
        model: Scorer,
        prepare: Callable[[Tensor], PreparedFrames],
        labels_per_frame: float,
        scan: Scan,
        end_margin: float | None = None,
    ) -> None:
        super().__init__(options, model, prepare, labels_per_frame, end_margin)
        self.scan = scan
        self._scan_frames = np.zeros_like(self.beam.nodes)
        self._is_stopped = np.zeros_like(self.beam.is_open)
        self._labels_at_frame = np.zeros_like(self.beam.nodes)
        self._log_survival = np.zeros_like(self.beam.scores)  # of a cumulative scan, so far

    def _process_frames(self) -> None:
        beam = self.beam
        chunk = self.scan.chunk
        while len(rows := self._find_ready_rows()):
            stops = self._scan_frames[rows]
            streams = beam.streams[rows]
            starts = np.where(self._is_stopped[rows], stops - chunk + 1, -chunk)
            view = View(self.memory, streams, starts, chunk)
            parents = self._take_step(rows, view, stops + self._is_stopped[rows])
            self._resume_scans(parents, np.isin(beam.streams, streams))
        earliest_frame = self._scan_frames[beam.is_open].min(initial=self.memory.size)
        self.memory.evict_frames_before(earliest_frame - chunk)

    def _find_ready_rows(self) -> IntArray:
        """Scan the received frames, and return the rows of the streams that can take a step."""
        beam = self.beam
        lengths = self.memory.lengths[beam.streams]
        received = np.minimum(lengths, self.memory.size)
        while len(
            rows := np.flatnonzero(
                beam.is_open & ~self._is_stopped & (self._scan_frames < received)
            )
        ):
            self._scan_rows(rows, received[rows])
        is_settled = self._is_stopped | (self._scan_frames >= lengths)
        best_rows = beam.scores.reshape(-1, beam.width).argmax(1)[beam.streams]
        best_rows += beam.streams * beam.width
        is_late = self._scan_frames > self._scan_frames[best_rows] + self.scan.patience
        self._prune_rows(np.flatnonzero(self._is_stopped[best_rows] & is_late))
        is_waiting = np.asarray((beam.is_open & ~is_settled).reshape(-1, beam.width).any(1))
        return np.flatnonzero(beam.is_open & ~is_waiting[beam.streams])

    def _scan_rows(self, rows: IntArray, received: IntArray) -> None:
        starts = self._scan_frames[rows]
        width = int(min(self.SCAN_FRAMES, (received - starts).max()))
        view = View(self.memory, self.beam.streams[rows], starts, width)
        state = select_state_rows(self._get_model_state(view), rows)
        fires = self.scan.fires(state, view).cpu().numpy()
        present = np.arange(width) < (received - starts)[:, None]
        if self.scan.cumulative:
            log_passes = -np.logaddexp(0, fires) * present
            log_survival = np.hstack([self._log_survival[rows, None], log_passes]).cumsum(1)
            self._log_survival[rows] = log_survival[:, -1]
            fires = log_survival[:, 1:] <= np.log(0.5)
        fires = fires & present
        self._is_stopped[rows] = fires.any(1)
        self._scan_frames[rows] = np.where(
            fires.any(1), starts + fires.argmax(1), np.minimum(starts + width, received)
        )
        self._labels_at_frame[rows[self._scan_frames[rows] > starts]] = 0

    def _resume_scans(self, parents: IntArray, is_extended: BoolArray) -> None:
        is_stopped = self._is_stopped[parents]
        label_counts = self._labels_at_frame[parents] + is_extended
        is_full = is_extended & is_stopped & (label_counts >= self.scan.labels_per_stop)
        self._scan_frames = self._scan_frames[parents] + is_full
        self._labels_at_frame = np.where(is_full, 0, label_counts)
        self._is_stopped = is_stopped & ~is_extended
        self._log_survival = np.where(is_extended, 0.0, self._log_survival[parents])
