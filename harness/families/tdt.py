"""The token-and-duration transducer, TDT (Xu et al. 2023, arXiv:2304.06795).

An RNN-T whose joiner also gives a distribution over durations. A label with duration d ≥ 0, or a
blank with d ≥ 1, advances by d frames, so decoding skips frames. The loss is the exact sum over
tokens and durations, with the paper's logit under-normalization. The paper's occasional plain RNN-T
loss is omitted. Training paths end with a blank exactly at the last frame, whereas the search
accepts any arc that passes it.
"""

from dataclasses import dataclass

import numba
import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from harness.arrays import FloatArray, IntArray
from harness.data.tokens import BLANK_ID
from harness.families.base import Encoded, LossTerms, Setup, Targets
from harness.families.ctc import create_auxiliary_ctc, interpolate_ctc_loss
from harness.families.rnnt import Transducer, TransducerOptions
from harness.lattice import topologies
from harness.lattice.nodes import gather_arc_log_probs
from harness.nets.joiner import Joiner, JoinerScorer, JoinerState
from harness.search.base import Search, SearchOptions
from harness.search.beam import Arcs
from harness.search.frame_skipping import FrameSkippingSearch
from harness.search.memory import View
from harness.search.moves import Moves, select_top_k


class TDTOptions(TransducerOptions):
    DECODING = (*TransducerOptions.DECODING, "duration_margin")

    max_duration: int = Field(4, ge=1, le=15)
    """The most encoder frames by which one symbol can advance."""
    sigma: float = Field(0.05, ge=0, le=1)
    """Logit under-normalization: the nats subtracted from every token's log-probability in
    training, which favors paths with fewer and longer steps."""
    duration_margin: float = Field(1.0, ge=0)
    """In decoding, durations more than this many nats below the best are pruned, and the others
    take over their probability. With a wide margin a beam visits almost every frame."""


class DurationJoiner(Joiner):
    """A joiner with a second output layer, for the durations 0 to `max_duration`."""

    def __init__(self, frame_size: int, size: int, vocabulary: int, max_duration: int) -> None:
        super().__init__(frame_size, size, size, vocabulary)
        self.durations = nn.Linear(size, max_duration + 1)

    def score_nodes(self, frames: Tensor, histories: Tensor, next_labels: Tensor) -> Tensor:
        """Return the log-probabilities of the blank, the next label and then each duration."""
        hidden = self.compute_hidden(frames, histories)
        tokens = gather_arc_log_probs(self.output(hidden), next_labels)
        return torch.cat([tokens, self.durations(hidden).log_softmax(1, torch.float32)], 1)


class _DurationScorer(JoinerScorer):
    """Returns the V token log-probabilities and then the durations', for `_DurationMoves`."""

    joiner: DurationJoiner

    def score(self, state: JoinerState, view: View) -> tuple[Tensor, JoinerState]:
        hidden = self.joiner.compute_hidden(view.frames[:, 0], state.projected_history)
        heads = self.joiner.output, self.joiner.durations
        return torch.cat([head(hidden).log_softmax(1) for head in heads], 1), state


@dataclass(frozen=True)
class _DurationMoves(Moves):
    """Pairs the blank and the best labels with durations. The position is the frame index."""

    vocabulary: int
    duration_margin: float

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        tokens = model_scores[:, : self.vocabulary]
        durations = model_scores[:, self.vocabulary :]
        top_k = select_top_k(np.ascontiguousarray(tokens), extra_scores, None, beam_width)
        duration_scores = _prune_durations(np.ascontiguousarray(durations), self.duration_margin)
        return Arcs(*_pair_with_durations(*top_k, duration_scores, positions))


@numba.njit(cache=True)
def _prune_durations(log_probs: FloatArray, margin: float) -> FloatArray:
    """Return [R, 2, D] duration scores: for a label, and for the blank, which needs d ≥ 1."""
    scores = np.full((len(log_probs), 2, log_probs.shape[1]), -np.inf, np.float32)
    for row, min_duration in np.ndindex(len(log_probs), 2):
        allowed = log_probs[row, min_duration:]
        peak = allowed.max()
        total_mass = 0.0
        kept_mass = 0.0
        for log_prob in allowed:
            total_mass += np.exp(log_prob - peak)
            kept_mass += np.exp(log_prob - peak) * (log_prob >= peak - margin)
        for index, log_prob in enumerate(allowed):
            if log_prob >= peak - margin:
                scores[row, min_duration, min_duration + index] = log_prob + np.log(
                    total_mass / kept_mass
                )
    return scores


@numba.njit(cache=True)
def _pair_with_durations(
    token_scores: FloatArray,
    tokens: IntArray,
    token_log_probs: FloatArray,
    durations: FloatArray,
    frames: IntArray,
) -> tuple:
    shape = len(tokens), tokens.shape[1] * durations.shape[2]
    scores = np.empty(shape, np.float32)
    labels = np.empty(shape, np.int64)
    positions = np.empty(shape, np.int64)
    log_probs = np.empty(shape, np.float32)
    for row, rank, duration in np.ndindex(*tokens.shape, durations.shape[2]):
        arc = row, rank * durations.shape[2] + duration
        min_duration = int(tokens[row, rank] == BLANK_ID)
        scores[arc] = token_scores[row, rank] + durations[row, min_duration, duration]
        labels[arc] = tokens[row, rank]
        positions[arc] = frames[row] + duration
        log_probs[arc] = token_log_probs[row, rank]
    return scores, labels, positions, np.zeros(shape, np.bool_), log_probs


class TDT(Transducer):
    Options = TDTOptions
    exact_scores = False

    def __init__(self, options: TDTOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.joiner = DurationJoiner(
            setup.width, options.size, setup.vocabulary, options.max_duration
        )
        self.ctc = create_auxiliary_ctc(options.ctc_weight, setup, options.warm_start)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        options = self.options
        blank, label, *durations = self.compute_arcs(self.joiner, encoded, targets)
        label = options.timed(label, encoded, targets, self.setup.frame_ms)
        total = topologies.token_and_duration(
            blank - options.sigma, label - options.sigma, durations, encoded.lengths, targets.counts
        )
        terms = {"transducer": -total}
        return interpolate_ctc_loss(self.ctc, options.ctc_weight, terms, encoded, targets)

    def search(self, options: SearchOptions) -> Search:
        return FrameSkippingSearch(
            options,
            _DurationScorer(self.predictor, self.joiner),
            self.joiner.frames,
            _DurationMoves(self.setup.vocabulary, self.options.duration_margin),
            self.max_labels_per_frame,
        )
