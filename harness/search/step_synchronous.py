"""The time-synchronous search of CTC, RNA, RNN-T, the Neural Transducer and the HMM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from harness.arrays import DoubleArray, IntArray
from harness.data.tokens import END_ID
from harness.search.base import Search, SearchOptions
from harness.search.memory import PreparedFrames, View
from harness.search.moves import Moves
from harness.search.scorer import Scorer


@dataclass(frozen=True)
class Steps:
    """The geometry of one search step.

    Attributes:
        frames: The number of frames that a step consumes.
        back: Earlier frames that the step also reads.
        ahead: Later frames that the step also reads.
        most_labels: The maximum number of labels in one step.
    """

    frames: int = 1
    back: int = 0
    ahead: int = 0
    most_labels: int = 1

    @property
    def width(self) -> int:
        return self.back + self.frames + self.ahead


class StepSearch(Search):
    """Hypotheses with equal labels are merged, and keep the state of the more probable one.

    Args:
        options: As in `Search`.
        model: As in `Search`.
        prepare: As in `Search`.
        moves: The topology.
        steps: The frames and the label cap of a step.
        reads_blank: Whether `model.feed` also receives blanks.
    """

    def __init__(
        self,
        options: SearchOptions,
        model: Scorer,
        prepare: Callable[[Tensor], PreparedFrames],
        moves: Moves,
        steps: Steps = Steps(),
        reads_blank: bool = False,
    ) -> None:
        super().__init__(options, model, prepare)
        self.moves = moves
        self.steps = steps
        self.reads_blank = reads_blank
        self._step_index = 0

    def _process_frames(self) -> None:
        steps = self.steps
        required_frames = 1 if self.memory.closed else steps.frames + steps.ahead
        while self._step_index * steps.frames + required_frames <= self.memory.size:
            self._take_step(self._step_index * steps.frames)
            self._step_index += 1
        self.memory.evict_frames_before(self._step_index * steps.frames - steps.back)

    def _take_step(self, start_frame: int) -> None:
        beam = self.beam
        steps = self.steps
        is_running = (start_frame < self.memory.lengths)[beam.streams]
        beam.is_open[:] = (beam.scores > -np.inf) & is_running
        label_count = 0
        while len(rows := np.flatnonzero(beam.is_open)):
            view = View(self.memory, beam.streams[rows], start_frame - steps.back, steps.width)
            scores = self._score_rows(rows, view)
            arcs = self.moves.compute_arcs(*scores, beam.positions[rows], beam.width)
            if label_count == steps.most_labels:
                self._cap_labels(rows, arcs, True)
            self._extend_rows(rows, arcs, self._step_index)
            label_count += 1

    def _get_candidates(self) -> tuple[IntArray, DoubleArray]:
        nodes, scores = super()._get_candidates()
        if not self.memory.closed:
            return nodes, scores
        final_scores = self.beam.scores
        empty_view = View(self.memory, self.beam.streams, 0, 0)
        extra_scores = self._compute_extra_scores(np.arange(len(final_scores)), empty_view)
        if extra_scores is not None:
            final_scores = final_scores + extra_scores[:, END_ID]
        final_scores = final_scores + self.moves.compute_final_scores(self.beam.positions)
        return nodes, final_scores.reshape(scores.shape)

    def _convert_steps_to_frames(self, steps: IntArray) -> IntArray:
        return (steps + 1) * self.steps.frames - 1
