"""The interface between a search and a model, and the per-hypothesis state of a scorer."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from harness.arrays import FloatArray, IntArray
from harness.data.tokens import BLANK_ID, END_ID
from harness.errors import InputError
from harness.search.memory import View

# A plain or named tuple. Each field is a tensor with a row for each of R hypotheses, another such
# tuple, or None.
State = tuple[Any, ...]


class Scorer(Protocol):
    """Symbol 0 is the blank in a step-synchronous search, the end in a label-synchronous one."""

    def start(self, view: View) -> State:
        """Return the state of empty hypotheses, one for each of `view.streams`."""

    def score(self, state: Any, view: View) -> tuple[Tensor, State]:
        """Return [R, V] log-probabilities of the next symbol, and `state` after reading `view`."""

    def feed(self, state: Any, symbols: Tensor) -> State:
        """Return `state` after choosing the [R] `symbols`."""


# Scorers of labels whose weighted scores are added to the model's (shallow fusion): a language
# model, CTC's prefix scorer, a forced transcript. Their symbol 0 always ends the utterance.
WeightedScorers = Sequence[tuple[float, Scorer]]


def map_state(function: Callable[..., Tensor], state: Any, *other_states: Any) -> Any:
    """Apply `function` to each tensor of `state`, with the matching tensors of `other_states`.

    The result has the structure and the tuple types of `state`.
    """
    if isinstance(state, Tensor):
        return function(state, *other_states)
    if state is None:
        return None
    fields = [map_state(function, *field) for field in zip(state, *other_states, strict=True)]
    return state._make(fields) if hasattr(state, "_make") else tuple(fields)


def _find_first_tensor(state: Any) -> Tensor | None:
    if state is None or isinstance(state, Tensor):
        return state
    for field in state:
        if (tensor := _find_first_tensor(field)) is not None:
            return tensor
    return None


def select_state_rows(state: State, rows: IntArray) -> Any:
    """Return the `rows` of each tensor in `state`."""
    first = _find_first_tensor(state)
    if first is None or (len(rows) == len(first) and (rows == np.arange(len(rows))).all()):
        return state
    index = torch.from_numpy(rows).to(first.device)
    return map_state(lambda tensor: tensor.index_select(0, index), state)


class ScorerStateCache:
    """A scorer with the state of every row of the beam.

    Args:
        scorer: The scorer.
        initial_view: A view of the first step, with a row for each row of the beam.
        reads_blank: Whether `scorer.feed` also receives blanks.
        allows_growth: Whether state tensors may change their trailing dimensions. That requires
            all live hypotheses to take each step together.
    """

    def __init__(
        self,
        scorer: Scorer,
        initial_view: View,
        reads_blank: bool = False,
        allows_growth: bool = False,
    ) -> None:
        self.scorer = scorer
        self.reads_blank = reads_blank
        self.state = scorer.start(initial_view)
        self._allows_growth = allows_growth
        self._row_count = len(initial_view.streams)

    def score_rows(self, rows: IntArray, view: View) -> FloatArray:
        """Return the [R, V] log-probabilities of `rows`, and store their updated states."""
        state = select_state_rows(self.state, rows)
        result = self.scorer.score(state, view)
        if not isinstance(result, tuple):
            raise InputError("A scorer's score must return the log-probabilities and the state.")
        log_probs, updated_state = result
        if updated_state is not state:
            self._write_rows(rows, updated_state)
        return log_probs.float().cpu().numpy()

    def reorder_state(self, parents: IntArray, labels: IntArray) -> None:
        """Give each row the state of its row in `parents`, then feed it its entry in `labels`.

        A negative label marks a row that was not extended.
        """
        first = _find_first_tensor(self.state)
        if first is None:
            return
        self.state = select_state_rows(self.state, parents)
        rows = np.flatnonzero(labels >= BLANK_ID if self.reads_blank else labels > BLANK_ID)
        if len(rows):
            symbols = torch.from_numpy(labels[rows]).to(first.device)
            self._write_rows(rows, self.scorer.feed(select_state_rows(self.state, rows), symbols))

    def _write_rows(self, rows: IntArray, state: State) -> None:
        first = _find_first_tensor(state)
        if first is None or len(rows) == self._row_count:
            self.state = state
            return
        index = torch.from_numpy(rows).to(first.device)
        self.state = map_state(
            lambda update, stored: self._match_shape(stored, update).index_copy(0, index, update),
            state,
            self.state,
        )

    def _match_shape(self, stored: Tensor, update: Tensor) -> Tensor:
        if stored.shape[1:] == update.shape[1:]:
            return stored
        if not self._allows_growth:
            raise InputError(
                f"A scorer's state changed its shape from {list(stored.shape[1:])} to "
                f"{list(update.shape[1:])}, which only a LabelSearch allows. Keep the last few "
                "labels, or a recurrent state."
            )
        return update.new_zeros(len(stored), *update.shape[1:])  # the other rows have ended


class ForcedDecodingState(NamedTuple):
    streams: Tensor
    label_indices: Tensor


class ForcedDecodingScorer:
    """Allows one of `transcripts` for each stream, so that a search scores or aligns it."""

    def __init__(self, transcripts: Sequence[Sequence[int]], vocabulary: int) -> None:
        length = max(map(len, transcripts)) + 1
        self.labels = torch.tensor(
            [[*labels, *[END_ID] * (length - len(labels))] for labels in transcripts]
        )
        self.vocabulary = vocabulary

    def start(self, view: View) -> ForcedDecodingState:
        streams = torch.from_numpy(view.streams)
        return ForcedDecodingState(streams, torch.zeros_like(streams))

    def score(self, state: ForcedDecodingState, view: View) -> tuple[Tensor, State]:
        allowed = self.labels[state.streams, state.label_indices][:, None]
        scores = torch.full((len(allowed), self.vocabulary), -torch.inf)
        return scores.scatter_(1, allowed, 0.0), state

    def feed(self, state: ForcedDecodingState, symbols: Tensor) -> ForcedDecodingState:
        return ForcedDecodingState(state.streams, state.label_indices + 1)


class StatelessScorer:
    """The base of scorers whose scores depend on no earlier symbol."""

    def start(self, view: View) -> State:
        return ()

    def feed(self, state: State, symbols: Tensor) -> State:
        return state


class BiasScorer(StatelessScorer):
    """Adds the fixed [V] `scores` to the symbols."""

    def __init__(self, scores: Tensor) -> None:
        self.scores = scores

    def score(self, state: State, view: View) -> tuple[Tensor, State]:
        return self.scores.expand(len(view.streams), -1), state


class FrameScorer(StatelessScorer):
    """The scorer of a model whose prepared frames already are log-probabilities."""

    def score(self, state: State, view: View) -> tuple[Tensor, State]:
        return view.frames[:, 0], state
