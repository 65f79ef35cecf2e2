"""LAS's attention over a whole utterance, and the recurrent decoder that uses it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.nets.attention import (
    AdditiveEnergy,
    DotEnergy,
    compute_location_keys,
    compute_masked_softmax,
    compute_weighted_sum,
    create_sinusoidal_positions,
)
from harness.nets.attention_decoder import AttentionDecoder, LSTMState
from harness.nets.kernels.lstm import create_fused_lstm_cell
from harness.search.memory import View

SoftAttentionKind = Literal["dot", "additive", "location", "windowed", "none"]
LOCATION_FILTER_COUNT = 10


class SoftAttention(nn.Module):
    """Attention weights over T frames.

    Its history, [R, 2, T], holds the previous weights and the sum of all earlier ones.

    Args:
        kind: The energy function.
        width: The size of an encoder frame.
        size: The size of queries and keys.
        reach: How many frames the location filter, or the window, extends to each side.
        coverage: Whether the location filter also reads the sum of earlier weights.
    """

    def __init__(
        self, kind: SoftAttentionKind, width: int, size: int, reach: int, coverage: bool
    ) -> None:
        super().__init__()
        self.kind = kind
        self.reach = reach
        self.channel_count = 1 + coverage
        energy_class = DotEnergy if kind == "dot" else AdditiveEnergy
        self.energy = None if kind == "none" else energy_class(size, width, size)
        if kind == "location":
            input_size = self.channel_count * (2 * reach + 1)
            self.filters = nn.Linear(input_size, LOCATION_FILTER_COUNT, bias=False)
            self.located = nn.Linear(LOCATION_FILTER_COUNT, size, bias=False)

    def compute_keys(self, frames: Tensor) -> Tensor:
        """Return [R, T, size] keys of [R, T, width] `frames`. The kind `none` has size 0."""
        return self.energy.keys(frames) if self.energy else frames[..., :0]

    def create_history(self, present: Tensor) -> Tensor:
        """Return the history before the first label, for the [R, T] mask `present`."""
        history = torch.zeros(len(present), 2, present.shape[1], device=present.device)
        history[:, :, 0] = 1.0
        return history

    def forward(
        self, query: Tensor, keys: Tensor, present: Tensor, history: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the [R, T] weights of an [R, size] `query`, and the history after them."""
        if self.energy is None:
            return _compute_summary_weights(present), history
        if self.kind == "location":
            padded = pad(history[:, : self.channel_count], (self.reach, self.reach))
            keys = keys + compute_location_keys(padded, self.filters.weight, self.located.weight)
        if self.kind == "windowed":
            median = (history[:, 0].cumsum(1) < 0.5).sum(1, keepdim=True)
            offsets = torch.arange(keys.shape[1], device=keys.device) - median
            present = present & (offsets >= -self.reach // 4) & (offsets <= self.reach)
        weights = compute_masked_softmax(self.energy(query, keys), present)
        return weights, torch.stack([weights, history[:, 1] + weights], 1)


def _compute_summary_weights(present: Tensor) -> Tensor:
    """Weight the last frame, which summarizes a recurrent encoder, and the mean by half each."""
    lengths = present.sum(1, keepdim=True)
    is_last = torch.arange(present.shape[1], device=present.device) == lengths - 1
    return (is_last + present / lengths) / 2


class KeyedFrames(NamedTuple):
    """What the recurrent decoder reads of each encoder frame."""

    values: Tensor  # [..., width]
    keys: Tensor  # [..., size]


class RecurrentDecoderState(NamedTuple):
    """The search state of R hypotheses."""

    lstm: LSTMState
    context: Tensor  # [R, width]
    history: Tensor  # [R, 2, T]


@dataclass(frozen=True)
class RecurrentDecoder:
    """LAS's decoder, as a scorer. The family owns both modules, and so names their tensors.

    Attributes:
        teacher_forcing: The probability that training feeds back the reference label.
        uses_positions: Whether sinusoidal positions are added to the keys and values.
    """

    speller: AttentionDecoder
    attention: SoftAttention
    teacher_forcing: float
    uses_positions: bool

    def forward_teacher_forced(
        self, frames: Tensor, present: Tensor, symbols: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run the decoder along reference symbols.

        Args:
            frames: [B, T, width] encoder frames.
            present: [B, T] mask that is false for padding.
            symbols: [B, N] labels followed by the end symbol.

        Returns:
            [B, N, V] log-probabilities, and [B, N, T] attention weights.
        """
        values, keys = self._add_positions(self.prepare_frames(frames))
        history = self.attention.create_history(present)
        state = self.speller.create_state(len(frames))
        cell = create_fused_lstm_cell(self.speller.cell, *symbols.T.shape)
        steps = []
        for step_count, labels in enumerate(symbols.unbind(1), start=1):
            weights, history = self.attention(state.query, keys, present, history)
            context = compute_weighted_sum(weights, values)
            steps.append((state.query, context, weights))
            if step_count < symbols.shape[1]:
                inputs = self._sample_inputs(labels, state.query, context)
                state = self.speller.advance_state(state, inputs, context, cell)
        queries, contexts, weights = (torch.stack(part, 1) for part in zip(*steps, strict=True))
        return self.speller.compute_log_probs(queries, contexts), weights

    @torch.no_grad()
    def _sample_inputs(self, labels: Tensor, query: Tensor, context: Tensor) -> Tensor:
        """Apply scheduled sampling to the [B] reference `labels`."""
        if self.teacher_forcing == 1 or not self.speller.training:
            return labels
        probs = self.speller.compute_log_probs(query, context).exp()
        samples = (probs / torch.empty_like(probs).exponential_()).argmax(1)
        return torch.where(torch.rand_like(query[:, 0]) < self.teacher_forcing, labels, samples)

    def prepare_frames(self, frames: Tensor) -> KeyedFrames:
        """Return the values and keys of [S, T, width] encoder `frames`."""
        return KeyedFrames(frames, self.attention.compute_keys(frames))

    def _add_positions(self, frames: KeyedFrames) -> KeyedFrames:
        if not self.uses_positions:
            return frames
        positions = create_sinusoidal_positions(frames.values)
        keys = frames.keys + self.attention.compute_keys(positions)
        return KeyedFrames(frames.values + positions, keys)

    def start(self, view: View) -> RecurrentDecoderState:
        lstm = self.speller.create_state(len(view.streams))
        context = lstm.query.new_zeros(len(view.streams), self.speller.width)
        return RecurrentDecoderState(lstm, context, self.attention.create_history(view.present))

    def score(
        self, state: RecurrentDecoderState, view: View
    ) -> tuple[Tensor, RecurrentDecoderState]:
        query = state.lstm.query
        values, keys = self._add_positions(view.frames)
        weights, history = self.attention(query, keys, view.present, state.history)
        context = compute_weighted_sum(weights, values)
        log_probs = self.speller.compute_log_probs(query, context)
        return log_probs, RecurrentDecoderState(state.lstm, context, history)

    def feed(self, state: RecurrentDecoderState, symbols: Tensor) -> RecurrentDecoderState:
        return state._replace(lstm=self.speller.advance_state(state.lstm, symbols, state.context))
