"""The LSTM decoder of LAS and MoChA, without its attention."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.data.tokens import START_ID
from harness.nets.kernels.lstm import LSTMCellFunction

ContextUse = Literal["next", "current", "both"]


class LSTMState(NamedTuple):
    """The decoder's [R, size] state. Its hidden state is the query for the next label."""

    query: Tensor
    cell: Tensor


class AttentionDecoder(nn.Module):
    """An LSTM over labels and context vectors, and the output layer.

    Args:
        vocabulary: The number of token ids.
        width: The size of a context vector.
        size: The size of the LSTM.
        context_use: Whether the context vector feeds the next state, the current output, or both.
    """

    def __init__(
        self, vocabulary: int, width: int, size: int, context_use: ContextUse = "both"
    ) -> None:
        super().__init__()
        self.size = size
        self.width = width
        self._context_feeds_state = context_use != "current"
        self._context_feeds_output = context_use != "next"
        self.embed = nn.Embedding(vocabulary, size // 2)
        self.cell = nn.LSTMCell(size // 2 + width * self._context_feeds_state, size)
        self.hidden = nn.Linear(size + width * self._context_feeds_output, size)
        self.output = nn.Linear(size, vocabulary)

    def create_state(self, row_count: int) -> LSTMState:
        """Return the state of `row_count` empty hypotheses."""
        zeros = self.output.weight.new_zeros
        state = LSTMState(zeros(row_count, self.size), zeros(row_count, self.size))
        labels = zeros(row_count, dtype=torch.long) + START_ID
        return self.advance_state(state, labels, zeros(row_count, self.width))

    def advance_state(
        self,
        state: LSTMState,
        labels: Tensor,
        context: Tensor,
        cell: LSTMCellFunction | None = None,
    ) -> LSTMState:
        """Return the state after [R] `labels`, which were emitted with the [R, width] `context`.

        A training loop passes the result of `create_fused_lstm_cell` as `cell`.
        """
        embedded = self.embed(labels)
        inputs = torch.cat([embedded, context], 1) if self._context_feeds_state else embedded
        return LSTMState(*(cell or self.cell)(inputs, state))

    def compute_queries(self, labels: Tensor) -> Tensor:
        """Return the [B, U + 1, size] queries along [B, U] `labels`, in one call of torch's LSTM.

        It needs `context_use="current"`, with which the state depends on the labels alone.
        """
        parameters = list(self.cell.parameters())
        # cuDNN takes its weights from one buffer.
        buffer = torch.cat([parameter.flatten() for parameter in parameters])
        parts = buffer.split([parameter.numel() for parameter in parameters])
        weights = list(map(Tensor.view_as, parts, parameters))
        inputs = self.embed(functional.pad(labels, (1, 0), value=START_ID))
        zeros = inputs.new_zeros(1, len(labels), self.size)
        queries, _, _ = torch.lstm(
            inputs,
            (zeros, zeros),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
        return queries

    def compute_log_probs(self, query: Tensor, context: Tensor) -> Tensor:
        """Return [..., V] log-probabilities from a [..., size] `query` and its `context`."""
        inputs = torch.cat([query, context], -1) if self._context_feeds_output else query
        return self.output(functional.silu(self.hidden(inputs))).log_softmax(-1)
