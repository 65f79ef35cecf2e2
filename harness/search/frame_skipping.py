"""The search for a model that predicts how many frames each symbol advances."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from harness.arrays import UNKNOWN_LENGTH
from harness.search.base import SearchOptions
from harness.search.memory import PreparedFrames, View
from harness.search.moves import Moves
from harness.search.scorer import Scorer
from harness.search.step_synchronous import Steps, StepSearch


class FrameSkippingSearch(StepSearch):
    """A hypothesis's position is its own frame index, which the arcs of `moves` advance.

    Each step extends, in every stream, the hypotheses at that stream's earliest frame. A frame at
    which no hypothesis arrives is never scored, and no stream waits for another's labels. A
    hypothesis ends at or beyond its stream's last frame, since a live stream's length is unknown.

    Args:
        options: As in `Search`.
        model: As in `Search`.
        prepare: As in `Search`.
        moves: The topology. An arc without a label must advance by at least one frame.
        max_labels: The maximum number of labels on one frame.
    """

    def __init__(
        self,
        options: SearchOptions,
        model: Scorer,
        prepare: Callable[[Tensor], PreparedFrames],
        moves: Moves,
        max_labels: int,
    ) -> None:
        super().__init__(options, model, prepare, moves, Steps(most_labels=max_labels))
        self._scored_frames = np.full(options.streams, -1)  # each stream's frame in its last step
        self._label_counts = np.zeros(options.streams, np.int64)  # earlier steps on that frame

    def _process_frames(self) -> None:
        beam = self.beam
        while True:
            positions = np.where(beam.scores > -np.inf, beam.positions, UNKNOWN_LENGTH)
            frames = positions.reshape(-1, beam.width).min(1)
            is_running = frames < self.memory.lengths
            is_ready = is_running & (frames < self.memory.size)
            if not is_ready.any():
                break
            is_same_frame = frames == self._scored_frames
            self._label_counts = (self._label_counts + 1) * is_same_frame
            self._scored_frames[is_ready] = frames[is_ready]
            row_frames = frames[beam.streams]
            rows = np.flatnonzero(is_ready[beam.streams] & (positions == row_frames))
            streams = beam.streams[rows]
            scores = self._score_rows(rows, View(self.memory, streams, row_frames[rows], 1))
            arcs = self.moves.compute_arcs(*scores, row_frames[rows], beam.width)
            if (is_capped := self._label_counts[streams] >= self.steps.most_labels).any():
                self._cap_labels(rows, arcs, is_capped)
            self._extend_rows(rows, arcs, row_frames)
        self.memory.evict_frames_before(frames[is_running].min(initial=self.memory.size))
