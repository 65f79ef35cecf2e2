"""The base class of the searches, with their options and results."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.tokens import BLANK_ID
from harness.search.beam import Arcs, Beam, Merging
from harness.search.memory import EncoderFrameBuffer, PreparedFrames, View
from harness.search.prefixes import LABEL, STEP
from harness.search.scorer import Scorer, ScorerStateCache, WeightedScorers


@dataclass(frozen=True)
class SearchOptions:
    """The settings of one search.

    Attributes:
        streams: The number of streams in the batch.
        beam: Hypotheses kept for each stream. 1 is greedy search.
        margin: Hypotheses more than this many nats below the best are pruned.
        length_exponent: A label-synchronous search ranks by score / length ** this.
        scorers: Weighted scorers that are added to the model's scores.
        merging: How hypotheses are recombined.
        context_size: With `viterbi` merging, the number of last labels that must be equal.
    """

    streams: int
    beam: int = 1
    margin: float = 20.0
    length_exponent: float = 0.0
    scorers: WeightedScorers = ()
    merging: Merging = "sum"
    context_size: int | None = None

    def add_scorer(self, weight: float, scorer: Scorer) -> "SearchOptions":
        """Return these options with `scorer` added at `weight`."""
        return replace(self, scorers=[*self.scorers, (weight, scorer)])


class SearchResult(NamedTuple):
    """One entry of an n-best list.

    Attributes:
        labels: The token ids.
        score: The score that the search ranks by, including the other scorers.
        frames: The encoder frame at which each label was emitted.
        label_log_probs: The model's log-probability of each label at that frame.
    """

    labels: list[int]
    score: float
    frames: list[int]
    label_log_probs: list[float]


class Search(ABC):
    """Consumes encoder frames in chunks. The chunk boundaries never change the final result.

    Args:
        options: The search's settings.
        model: The family's scorer.
        prepare: Maps [S, T, width] encoder frames, each independently, to what `model` reads: a
            tensor or a named tuple of tensors, each [S, T, C].

    Attributes:
        cap_hits: [S] number of times that the label cap stopped a stream's best hypothesis.
    """

    reads_blank = False
    streams = True  # if false, all hypotheses take each step together, and states may grow

    def __init__(
        self, options: SearchOptions, model: Scorer, prepare: Callable[[Tensor], PreparedFrames]
    ) -> None:
        self.options = options
        self.memory = EncoderFrameBuffer(options.streams)
        self.beam = Beam(
            options.streams, options.beam, options.margin, options.merging, options.context_size
        )
        self.cap_hits = np.zeros(options.streams, np.int64)
        self._model = model
        self._prepare = prepare
        self._state_caches: list[ScorerStateCache] = []  # the model's, then the other scorers'

    def push(self, encoded: Tensor | None, lengths: IntArray, final: bool) -> None:
        """Append [S, T, width] `encoded` frames, and take every step that they allow.

        `lengths` [S] holds the frame count of each stream that has ended, and `UNKNOWN_LENGTH` for
        the others. `final` marks the last call.
        """
        self.memory.append(None if encoded is None else self._prepare(encoded), lengths, final)
        if self.memory.size:
            self._process_frames()

    def get_best(self) -> tuple[IntArray, DoubleArray]:
        """Return each stream's best node in `beam.prefixes` and its score, both [S]."""
        nodes, scores = self._get_candidates()
        merged = self.beam.merge_equal_sequences(nodes, scores)
        best = np.arange(len(nodes)), merged.argmax(1)
        return nodes[best], merged[best]

    def get_nbest(self, count: int) -> list[list[SearchResult]]:
        """Return up to `count` distinct label sequences for each stream, best first."""
        nodes, scores = self._get_candidates()
        merged = self.beam.merge_equal_sequences(nodes, scores)
        ranking = np.argsort(-merged, axis=1, kind="stable")[:, :count]
        return [
            [
                self.read_result(nodes[stream, index], merged[stream, index], stream)
                for rank, index in enumerate(indices)
                if rank == 0 or merged[stream, index] > -np.inf
            ]
            for stream, indices in enumerate(ranking)
        ]

    def read_result(self, node: int, score: float, stream: int) -> SearchResult:
        """Return the labels of `node` in `stream`, with their frames and log-probabilities."""
        prefixes = self.beam.prefixes
        path = prefixes.find_path(node)
        frames = self._convert_steps_to_frames(prefixes.table[path, STEP])
        return SearchResult(
            prefixes.table[path, LABEL].tolist(),
            float(score),
            np.clip(frames, 0, max(self.memory.lengths[stream] - 1, 0)).tolist(),
            np.minimum(prefixes.label_log_probs[path], 0).tolist(),
        )

    @abstractmethod
    def _process_frames(self) -> None:
        """Take every step that the received frames allow."""

    def _get_candidates(self) -> tuple[IntArray, DoubleArray]:
        """Return the [S, K] nodes and scores that compete for the result; -inf marks no entry."""
        shape = self.options.streams, self.beam.width
        return self.beam.nodes.reshape(shape), self.beam.scores.reshape(shape)

    def _convert_steps_to_frames(self, steps: IntArray) -> IntArray:
        return steps

    def _get_model_state(self, view: View) -> Any:
        """Return the model's state for all rows. The first call starts every scorer."""
        if not self._state_caches:
            initial_view = View(self.memory, self.beam.streams, 0, view.width)
            self._state_caches = [
                ScorerStateCache(self._model, initial_view, self.reads_blank, not self.streams),
                *(ScorerStateCache(scorer, initial_view) for _, scorer in self.options.scorers),
            ]
        return self._state_caches[0].state

    def _score_rows(self, rows: IntArray, view: View) -> tuple[FloatArray, FloatArray | None]:
        """Return the model's [R, V] scores, and the weighted sum of the other scorers if any."""
        self._get_model_state(view)
        return self._state_caches[0].score_rows(rows, view), self._compute_extra_scores(rows, view)

    def _compute_extra_scores(self, rows: IntArray, view: View) -> FloatArray | None:
        total = None
        for (weight, _), cache in zip(self.options.scorers, self._state_caches[1:], strict=False):
            scores = np.float32(weight) * cache.score_rows(rows, view)
            total = scores if total is None else np.add(total, scores, out=total)
        return total

    def _cap_labels(self, rows: IntArray, arcs: Arcs, is_capped: BoolArray | bool) -> None:
        """Remove the label arcs of the `rows` where `is_capped`, and update `cap_hits`."""
        is_label = arcs.labels != BLANK_ID
        prefers_label = is_label[np.arange(len(rows)), arcs.scores.argmax(1)]
        is_hit = is_capped & (rows % self.beam.width == 0) & prefers_label
        self.cap_hits[self.beam.streams[rows[is_hit]]] += 1
        arcs.scores[is_label & np.reshape(is_capped, (-1, 1))] = -np.inf

    def _extend_rows(self, rows: IntArray, arcs: Arcs, step: IntArray | int) -> IntArray:
        """Extend the beam and the scorers' states, and return each row's parent row."""
        parents, labels = self.beam.extend_rows(rows, arcs, step)
        for cache in self._state_caches:
            cache.reorder_state(parents, labels)
        return parents
