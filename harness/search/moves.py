"""The transitions of each topology: how a symbol extends a hypothesis."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numba
import numpy as np

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.data.tokens import BLANK_ID
from harness.search.beam import Arcs


class Moves(ABC):
    """A topology. Each hypothesis has one integer position in it, which starts at 0."""

    @abstractmethod
    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        """Return the arcs of R hypotheses.

        Args:
            model_scores: [R, V] output of the model's scorer.
            extra_scores: [R, V] weighted sum of the other scorers, added when a label is appended.
            positions: [R] position of each hypothesis.
            beam_width: No more than this many arcs of one hypothesis can survive pruning.
        """

    def compute_final_scores(self, positions: IntArray) -> DoubleArray | float:
        """Return the score for ending the utterance at each of `positions`."""
        return 0.0


@numba.njit(cache=True)
def select_top_k(
    model_scores: FloatArray, extra_scores: FloatArray | None, excluded: IntArray | None, k: int
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Select the blank and then the best `k` labels of each row, in descending order.

    Args:
        model_scores: [R, V] scores.
        extra_scores: [R, V] scores that are added to the labels' scores.
        excluded: [R] label that each row must not select.
        k: The maximum number of labels.

    Returns:
        The total scores, the symbols and their `model_scores`, each [R, 1 + min(k, V - 1)].
    """
    row_count, vocabulary = model_scores.shape
    count = 1 + min(k, vocabulary - 1)
    scores = np.full((row_count, count), -np.inf, np.float32)
    symbols = np.full((row_count, count), BLANK_ID, np.int64)
    log_probs = np.empty((row_count, count), np.float32)
    for row in range(row_count):
        scores[row, 0] = model_scores[row, BLANK_ID]
        threshold = np.float32(-np.inf)
        for label in range(1, vocabulary):
            score = model_scores[row, label]
            if extra_scores is not None:
                score += extra_scores[row, label]
            if not score > threshold:
                continue
            if excluded is not None and label == excluded[row]:
                continue
            rank = count - 1
            while rank > 1 and score > scores[row, rank - 1]:
                scores[row, rank] = scores[row, rank - 1]
                symbols[row, rank] = symbols[row, rank - 1]
                rank -= 1
            scores[row, rank] = score
            symbols[row, rank] = label
            threshold = scores[row, count - 1]
        for rank in range(count):
            log_probs[row, rank] = model_scores[row, symbols[row, rank]]
    return scores, symbols, log_probs


@dataclass(frozen=True)
class Plain(Moves):
    """Every label is appended. With `several`, a step emits labels until symbol 0 closes it."""

    several: bool

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        scores, labels, log_probs = select_top_k(model_scores, extra_scores, None, beam_width)
        is_open = (labels != BLANK_ID) & self.several
        return Arcs(scores, labels, np.zeros_like(labels), is_open, log_probs)


class NonRepeating(Moves):
    """Like `Plain(several=True)`, but a label never follows itself within one step.

    The model's scores are renormalized without that label. The position is the step's last label.
    """

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        scores, labels, log_probs = select_top_k(model_scores, extra_scores, positions, beam_width)
        normalizers = _compute_remaining_log_mass(model_scores, positions)
        is_open = labels != BLANK_ID
        return Arcs(scores - normalizers, labels, labels, is_open, log_probs - normalizers)


@numba.njit(cache=True)
def _compute_remaining_log_mass(log_probs: FloatArray, excluded: IntArray) -> FloatArray:
    """Return the [R, 1] log-probability of all symbols but `excluded`, or 0 if that is blank."""
    masses = np.zeros((len(log_probs), 1), np.float32)
    for row, label in enumerate(excluded):
        if label == BLANK_ID:
            continue
        probability = np.exp(np.float64(log_probs[row, label]))
        if probability < 0.9:
            masses[row] = np.log1p(-probability)
        else:  # the subtraction would cancel
            others = np.delete(log_probs[row], label)
            masses[row] = others.max() + np.log(np.exp(others - others.max()).sum())
    return masses


class Collapsing(Moves):
    """CTC's topology: a label equal to the previous frame's symbol is not appended.

    The position is that previous symbol.
    """

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        top_k = select_top_k(model_scores, extra_scores, positions, beam_width)
        return Arcs(*_append_repeat_arc(*top_k, model_scores, positions))


@numba.njit(cache=True)
def _append_repeat_arc(
    top_scores: FloatArray,
    symbols: IntArray,
    top_log_probs: FloatArray,
    model_scores: FloatArray,
    previous_symbols: IntArray,
) -> tuple:
    shape = len(symbols), symbols.shape[1] + 1
    scores = np.full(shape, -np.inf, np.float32)
    labels = np.full(shape, BLANK_ID, np.int64)
    positions = np.empty(shape, np.int64)
    log_probs = np.zeros(shape, np.float32)
    for row, previous in enumerate(previous_symbols):
        for rank in range(symbols.shape[1]):
            scores[row, rank] = top_scores[row, rank]
            labels[row, rank] = positions[row, rank] = symbols[row, rank]
            log_probs[row, rank] = top_log_probs[row, rank]
        positions[row, -1] = previous
        if previous != BLANK_ID:
            scores[row, -1] = model_scores[row, previous]
    return scores, labels, positions, np.zeros(shape, np.bool_), log_probs
