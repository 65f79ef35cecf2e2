"""The Neural Transducer's decoders, which attend to one window of frames at a time."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from harness.data.tokens import START_ID
from harness.lattice.nodes import LatticeNodes, NodeScorer, gather_arc_log_probs
from harness.nets.attention import (
    AdditiveEnergy,
    DotEnergy,
    compute_masked_softmax,
    compute_weighted_sum,
)
from harness.nets.joiner import Joiner, create_output_layer
from harness.nets.kernels.lstm import create_fused_lstm_cell
from harness.nets.predictor import Predictor, PredictorState
from harness.search.memory import View

BlockAttentionKind = Literal["none", "dot", "mlp", "lstm"]
POSITION_STD = 0.3  # of the initial position vectors


class LSTMState(NamedTuple):
    hidden: Tensor
    cell: Tensor


class BlockAttention(nn.Module):
    """Computes the context vector for a query and a window of frames.

    Args:
        kind: `none` takes the window's last frame. `lstm` passes the MLP's energies through an
            LSTM that runs over output steps.
        width: The size of an encoder frame.
        size: The size of a query and of a key.
        window: The number of frames in a window, W.
        positions: Whether a learned vector is added at each position of the window.
    """

    def __init__(
        self, kind: BlockAttentionKind, width: int, size: int, window: int, positions: bool
    ) -> None:
        super().__init__()
        self.width = width
        energy_class = DotEnergy if kind == "dot" else AdditiveEnergy
        self.energy = None if kind == "none" else energy_class(size, width, size)
        self.cell = nn.LSTMCell(window, size // 2) if kind == "lstm" else None
        self.reweigh = nn.Linear(size // 2, window) if kind == "lstm" else None
        self.positions = (
            nn.Parameter(POSITION_STD * torch.randn(window, width + size))
            if positions and kind != "none"
            else None
        )

    def prepare_frames(self, encoded: Tensor) -> Tensor:
        """Append its key to each of the `encoded` frames. Only `forward` separates the two."""
        return torch.cat([encoded, self.energy.keys(encoded)], -1) if self.energy else encoded

    def create_initial_state(self, row_count: int) -> LSTMState | None:
        if self.cell is None:
            return None
        zeros = self.cell.weight_hh.new_zeros(row_count, self.cell.hidden_size)
        return LSTMState(zeros, zeros)

    def forward(
        self, query: Tensor, window: Tensor, present: Tensor, state: LSTMState | None
    ) -> tuple[Tensor, LSTMState | None]:
        """Return the [R, width] context and the next `state`.

        `query` is [R, size], `window` [R, W, C] prepared frames, and `present` their [R, W] mask.
        """
        if self.energy is None:
            is_last = present & (present.flip(-1).cumsum(-1).flip(-1) == 1)
            return compute_weighted_sum(is_last.to(window.dtype), window), state
        if self.positions is not None:
            window = window + self.positions
        values, keys = window.split([self.width, window.shape[-1] - self.width], -1)
        energies = self.energy(query, keys)
        if self.cell is not None and self.reweigh is not None:
            state = LSTMState(*self.cell(energies * present, state))
            energies = self.reweigh(state.hidden)
        return compute_weighted_sum(compute_masked_softmax(energies, present), values), state


class PathDecoderState(NamedTuple):
    symbols: Tensor
    context: Tensor
    first: LSTMState
    second: LSTMState
    attention: LSTMState | None


class PathDecoder(nn.Module):
    """Jaitly's two LSTMs, whose state runs along the alignment and across windows."""

    def __init__(
        self, attention: BlockAttention, size: int, vocabulary: int, direct_path: bool
    ) -> None:
        super().__init__()
        self.attention = attention
        self.size = size
        self.direct_path = direct_path
        self.embed = nn.Embedding(vocabulary, size // 2)
        self.first = nn.LSTMCell(attention.width + size // 2, size)
        self.second = nn.LSTM(attention.width + size, size)
        self.output = create_output_layer(size + attention.width * direct_path, vocabulary)

    def start(self, view: View) -> PathDecoderState:
        return self._create_initial_state(len(view.streams))

    def score(self, state: PathDecoderState, view: View) -> tuple[Tensor, PathDecoderState]:
        inputs = torch.cat([state.context, self.embed(state.symbols)], 1)
        first = LSTMState(*self.first(inputs, state.first))
        context, attention = self.attention(
            first.hidden, view.frames, view.present, state.attention
        )
        inputs = torch.cat([context, first.hidden], 1)
        second = LSTMState(*torch.lstm_cell(inputs, state.second, *self.second.all_weights[0]))
        log_probs = self._compute_log_probs(second.hidden, context)
        return log_probs, PathDecoderState(state.symbols, context, first, second, attention)

    def feed(self, state: PathDecoderState, symbols: Tensor) -> PathDecoderState:
        return state._replace(symbols=symbols)

    def forward_teacher_forced(self, previous: Tensor, windows: Tensor, present: Tensor) -> Tensor:
        """Return the [B, N, V] log-probabilities along an alignment of N steps.

        Args:
            previous: [B, N] symbol before each step.
            windows: [B, N, W, C] prepared frames that each step reads.
            present: [B, N, W] mask of those frames.
        """
        _, context, first, _, attention = self._create_initial_state(len(previous))
        steps = zip(
            self.embed(previous).unbind(1), windows.unbind(1), present.unbind(1), strict=True
        )
        cell = create_fused_lstm_cell(self.first, *previous.T.shape)
        outputs = []
        for embedded, window, mask in steps:
            first = LSTMState(*cell(torch.cat([context, embedded], 1), first))
            context, attention = self.attention(first.hidden, window, mask, attention)
            outputs.append(torch.cat([context, first.hidden], 1))
        # Nothing feeds back from the second LSTM, so it runs once over all steps.
        second_inputs = torch.stack(outputs)
        contexts = second_inputs[..., : self.attention.width]
        return self._compute_log_probs(self.second(second_inputs)[0], contexts).transpose(0, 1)

    def _create_initial_state(self, row_count: int) -> PathDecoderState:
        zeros = self.output.weight.new_zeros(row_count, self.size)
        return PathDecoderState(
            torch.full((row_count,), START_ID, device=zeros.device),
            zeros.new_zeros(row_count, self.attention.width),
            LSTMState(zeros, zeros),
            LSTMState(zeros, zeros),
            self.attention.create_initial_state(row_count),
        )

    def _compute_log_probs(self, hidden: Tensor, context: Tensor) -> Tensor:
        inputs = torch.cat([hidden, context], -1) if self.direct_path else hidden
        return self.output(inputs).log_softmax(-1)


class LabelDecoder(nn.Module):
    """A decoder that reads only labels, so that the sum over alignments is exact."""

    def __init__(self, attention: BlockAttention, size: int, vocabulary: int) -> None:
        super().__init__()
        self.attention = attention
        self.predictor = Predictor("lstm", vocabulary, size)
        self.joiner = Joiner(attention.width, size, size, vocabulary)

    def start(self, view: View) -> PredictorState:
        return self.predictor.start(len(view.streams))

    def score(self, state: PredictorState, view: View) -> tuple[Tensor, PredictorState]:
        return self._compute_logits(state.output, view.frames, view.present).log_softmax(1), state

    def feed(self, state: PredictorState, symbols: Tensor) -> PredictorState:
        return self.predictor.feed(state, symbols)

    def compute_arcs(
        self, windows: Tensor, present: Tensor, labels: Tensor, nodes: LatticeNodes
    ) -> tuple[Tensor, ...]:
        """Return the blank's and the next label's log-probabilities, each [B, N, U + 1].

        Args:
            windows: [B, N, W, C] prepared frames.
            present: [B, N, W] mask of those frames.
            labels: [B, U] token ids.
            nodes: The nodes to score.
        """
        # The mask travels as a last channel, because a node reads one row of each input.
        masked_windows = torch.cat([windows, present[..., None]], 3).flatten(0, 1)

        def score_nodes(window: Tensor, history: Tensor, next_labels: Tensor) -> Tensor:
            logits = self._compute_logits(history, window[..., :-1], window[..., -1] > 0)
            return gather_arc_log_probs(logits, next_labels)

        scorer = NodeScorer(
            score_nodes,
            [*self.attention.parameters(), *self.joiner.parameters()],
            masked_windows[0].numel() + self.joiner.output.out_features,
            nodes.step_rows,
            nodes.history_rows,
            nodes.gather_next_labels(labels),
        )
        histories = self.predictor(labels).flatten(0, 1)
        return nodes.scatter_arcs(scorer.compute_arcs(masked_windows, histories))

    def _compute_logits(self, history: Tensor, window: Tensor, present: Tensor) -> Tensor:
        context, _ = self.attention(history, window, present, None)
        return self.joiner(self.joiner.frames(context), self.joiner.histories(history))
