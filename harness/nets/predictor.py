"""A transducer's prediction network, which encodes the label history."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.tokens import START_ID
from harness.search.scorer import State

PredictorKind = Literal["lstm", "stateless"]


class PredictorState(NamedTuple):
    """`memory` is the LSTM's cell, or the last label's embedding. Both fields are [R, size]."""

    output: Tensor
    memory: Tensor


class Predictor(nn.Module):
    """An LSTM over all labels, or with the `kind` "stateless" one layer over the last two."""

    def __init__(self, kind: PredictorKind, vocabulary: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.embed = nn.Embedding(vocabulary, size)
        self.lstm = nn.LSTM(size, size, batch_first=True) if kind == "lstm" else None
        self.pair = nn.Linear(2 * size, size) if kind == "stateless" else None

    def forward(self, labels: Tensor) -> Tensor:
        """Map [B, U] `labels` to [B, U + 1, size] outputs: before each label and after the last."""
        with torch.autocast(labels.device.type, enabled=False):
            if self.lstm is not None:
                return self.lstm(self.embed(functional.pad(labels, (1, 0), value=START_ID)))[0]
            embedded = self.embed(functional.pad(labels, (2, 0), value=START_ID))
            return self._join_pair(embedded[:, :-1], embedded[:, 1:])

    def start(self, row_count: int) -> PredictorState:
        """Return the state of `row_count` empty histories."""
        starts = torch.full((row_count,), START_ID, device=self.embed.weight.device)
        zeros = self.embed.weight.new_zeros(row_count, self.size)
        memory = zeros if self.lstm is not None else self.embed(starts)
        return self.feed(PredictorState(zeros, memory), starts)

    def feed(self, state: State, labels: Tensor) -> PredictorState:
        """Return the `PredictorState` that follows `state` and the [R] `labels`."""
        embedded = self.embed(labels)
        output, memory = state
        if self.lstm is None:
            return PredictorState(self._join_pair(memory, embedded), embedded)
        weights = self.lstm.all_weights[0]
        return PredictorState(*torch.lstm_cell(embedded, (output, memory), *weights))

    def _join_pair(self, earlier: Tensor, later: Tensor) -> Tensor:
        assert self.pair is not None
        return functional.silu(self.pair(torch.cat([earlier, later], -1)))
