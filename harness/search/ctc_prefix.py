"""CTC prefix scores: the probability that the transcript starts with a hypothesis's labels.

The recursions over frames are linear, so each is one cumulative sum and needs no loop.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.data.tokens import BLANK_ID, END_ID, START_ID
from harness.search.memory import PreparedFrames, View

LOG_ZERO = -1e9


class CtcPrefixState(NamedTuple):
    """The state of R hypotheses.

    Attributes:
        streams: [R] stream indices, in ascending order.
        last_labels: [R] token ids.
        prefix_scores: [R] log-probabilities that the transcript starts with the hypothesis.
        label_forward: [R, T + 1] log-probabilities that the first t frames give the hypothesis
            and end in its last label.
        blank_forward: The same for frames that end in a blank.
    """

    streams: Tensor
    last_labels: Tensor
    prefix_scores: Tensor
    label_forward: Tensor
    blank_forward: Tensor


class CtcPrefixScorer:
    """A scorer for a `LabelSearch`. `start` stores the utterances, so each search needs its own.

    Args:
        compute_log_probs: Maps the frames of a view to CTC's [S, T, V] log-probabilities.
    """

    def __init__(self, compute_log_probs: Callable[[PreparedFrames], Tensor]) -> None:
        self._compute_log_probs = compute_log_probs

    def start(self, view: View) -> CtcPrefixState:
        utterances = View(view.memory, np.arange(len(view.memory.lengths)), 0, view.width)
        self._present = utterances.present
        # Zeros in the padding keep the cumulative sums small; `_present` keeps it out of scores.
        log_probs = self._compute_log_probs(utterances.frames).double()
        self._log_probs = log_probs * self._present[..., None]
        self._probs = self._log_probs.exp() * self._present[..., None]
        streams = torch.from_numpy(view.streams).to(self._present.device)
        blank_forward = pad(self._log_probs[streams, :, BLANK_ID].cumsum(1), (1, 0))
        return CtcPrefixState(
            streams,
            torch.full_like(streams, START_ID),
            blank_forward[:, 0],
            torch.full_like(blank_forward, LOG_ZERO),
            blank_forward,
        )

    def score(self, state: CtcPrefixState, view: View) -> tuple[Tensor, CtcPrefixState]:
        forward = torch.logaddexp(state.label_forward, state.blank_forward)
        present = self._present[state.streams]
        scores = self._sum_onsets(forward[:, :-1].masked_fill(~present, LOG_ZERO), state.streams)
        repeats = self._compute_onsets(state.last_labels, state.blank_forward, state.streams)
        scores.scatter_(1, state.last_labels[:, None], repeats.logsumexp(1, keepdim=True))
        scores[:, END_ID] = forward.gather(1, present.sum(1, keepdim=True))[:, 0]
        return (scores - state.prefix_scores[:, None]).clamp(LOG_ZERO, 0.0), state

    def feed(self, state: CtcPrefixState, symbols: Tensor) -> CtcPrefixState:
        streams = state.streams
        forward = torch.where(
            (symbols == state.last_labels)[:, None],
            state.blank_forward,
            torch.logaddexp(state.label_forward, state.blank_forward),
        )
        onsets = self._compute_onsets(symbols, forward, streams)
        label_forward = _solve_recurrence(onsets, self._log_probs[streams, :, symbols])
        blanks = self._log_probs[streams, :, BLANK_ID]
        blank_forward = _solve_recurrence(label_forward[:, :-1] + blanks, blanks)
        return CtcPrefixState(streams, symbols, onsets.logsumexp(1), label_forward, blank_forward)

    def _compute_onsets(self, labels: Tensor, forward: Tensor, streams: Tensor) -> Tensor:
        """Return [R, T] log-probabilities that each of `labels` begins at each frame."""
        onsets = forward[:, :-1] + self._log_probs[streams, :, labels]
        return onsets.masked_fill(~self._present[streams], LOG_ZERO)

    def _sum_onsets(self, forward: Tensor, streams: Tensor) -> Tensor:
        """Return every label's onsets summed over frames, [R, V], by one product a stream."""
        maximum = forward.amax(1, keepdim=True)
        ranks = torch.arange(len(streams), device=streams.device)
        ranks -= torch.searchsorted(streams, streams)
        weights = forward.new_zeros(len(self._probs), int(ranks.max()) + 1, forward.shape[1])
        weights[streams, ranks] = (forward - maximum).exp()
        return (weights @ self._probs)[streams, ranks].log() + maximum


def _solve_recurrence(entering: Tensor, staying: Tensor) -> Tensor:
    """Solve x[t + 1] = logaddexp(entering[t], x[t] + staying[t]) from x[0] = `LOG_ZERO`."""
    cumulative = staying.cumsum(1)
    return pad((entering - cumulative).logcumsumexp(1) + cumulative, (1, 0), value=LOG_ZERO)
