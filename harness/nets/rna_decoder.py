"""RNA's decoder: an LSTM that steps on every frame and reads the previous symbol, blank or not."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from harness.data.tokens import BLANK_ID, PAD_ID
from harness.lattice.kernel import LOG_ZERO
from harness.lattice.nodes import LatticeNodes, NodeRanges, NodeScorer, gather_arc_log_probs
from harness.nets.joiner import create_output_layer
from harness.nets.kernels import use_cpu_kernel
from harness.nets.kernels.rna import create_node_layout, run_rna_recurrence
from harness.nets.layers import compute_tanh
from harness.search.memory import View

MAX_CHUNK_ELEMENTS = 2**24  # activations of the frames that plain torch checkpoints together
# The most nodes × size for a kernel, which stores 36 to 60 bytes for each.
MAX_CPU_KERNEL_ELEMENTS = 2**25
MAX_GPU_KERNEL_ELEMENTS = 2**28


class RNAFrames(NamedTuple):
    """Each frame's term of the gates, and of the logits if there is a direct path."""

    gates: Tensor
    logits: Tensor | None


class RNAState(NamedTuple):
    hidden: Tensor
    cell: Tensor
    symbols: Tensor


class _NodeStates(NamedTuple):
    """The decoder at all [B, U + 1] nodes of one frame."""

    hidden: Tensor
    cell: Tensor
    follows_label: Tensor
    forward_scores: Tensor


class RNADecoder(nn.Module):
    """The decoder, which is also its own scorer."""

    def __init__(self, width: int, size: int, vocabulary: int, direct_path: bool) -> None:
        super().__init__()
        self.size = size
        self.vocabulary = vocabulary
        self.frame_gates = nn.Linear(width, 4 * size)
        self.embed = nn.Embedding(vocabulary, size // 2)
        self.symbol_gates = nn.Linear(size // 2, 4 * size, bias=False)
        self.hidden_gates = nn.Linear(size, 4 * size, bias=False)
        self.output = create_output_layer(size, vocabulary)
        self.direct = nn.Linear(width, vocabulary, bias=False) if direct_path else None

    def prepare_frames(self, encoded: Tensor) -> RNAFrames:
        logits = None if self.direct is None else self.direct(encoded)
        return RNAFrames(self.frame_gates(encoded), logits)

    def start(self, view: View) -> RNAState:
        zeros = self.output.weight.new_zeros(len(view.streams), self.size)
        return RNAState(zeros, zeros, torch.full((len(zeros),), BLANK_ID, device=zeros.device))

    def score(self, state: RNAState, view: View) -> tuple[Tensor, RNAState]:
        frame = RNAFrames(*(None if field is None else field[:, 0] for field in view.frames))  # type: ignore[arg-type]
        symbol_gates = self.symbol_gates(self.embed(state.symbols))
        logits, hidden, cell = self.run_cell(frame, symbol_gates, state.hidden, state.cell)
        return logits.log_softmax(-1), RNAState(hidden, cell, state.symbols)

    def feed(self, state: RNAState, symbols: Tensor) -> RNAState:
        return RNAState(state.hidden, state.cell, symbols)

    def run_cell(
        self, frame: RNAFrames, symbol_gates: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Take one LSTM step, and return the logits, the hidden state and the cell."""
        gates = frame.gates + symbol_gates + self.hidden_gates(hidden)
        input_gate, forget_gate, output_gate, candidate = gates.sigmoid().chunk(4, -1)
        cell = forget_gate * cell + input_gate * (2 * candidate - 1)
        hidden = output_gate * compute_tanh(cell)
        logits = self.output(hidden)
        return logits if frame.logits is None else logits + frame.logits, hidden, cell

    def compute_history_gates(self, labels: Tensor) -> Tensor:
        """Return the [B, U + 1, 4 × size] gate terms of the blank and of the [B, U] `labels`."""
        return self.symbol_gates(self.embed(pad(labels, (1, 0), value=BLANK_ID)))

    def compute_arcs(
        self, encoded: Tensor, labels: Tensor, ranges: NodeRanges
    ) -> tuple[Tensor, ...]:
        """Return the blank's and the next label's log-probabilities, each [B, T, U + 1].

        Each node in `ranges` continues the decoder state of its more probable parent.

        Args:
            encoded: [B, T, width] encoder frames.
            labels: [B, U] token ids.
            ranges: The nodes to score. Each must be reachable from the first.
        """
        elements = (ranges.stops - ranges.starts).clip(0).sum() * self.size
        limit = MAX_CPU_KERNEL_ELEMENTS if encoded.is_cpu else MAX_GPU_KERNEL_ELEMENTS
        compute = _compute_arcs if elements <= limit else _compute_arcs_checkpointed
        return compute(self, encoded, labels, ranges)


def _compute_arcs_by_kernel(
    decoder: RNADecoder, encoded: Tensor, labels: Tensor, ranges: NodeRanges
) -> tuple[Tensor, ...]:
    layout = create_node_layout(ranges, labels)
    frames = encoded.flatten(0, 1)
    weight = decoder.output.weight
    frame_logits = decoder.output.bias.expand(len(frames), -1)
    if decoder.direct is not None:
        frame_logits = frame_logits + decoder.direct(frames)
    hidden, known_arcs = run_rna_recurrence(
        layout,
        decoder.frame_gates(frames),
        decoder.compute_history_gates(labels).flatten(0, 1),
        decoder.hidden_gates.weight,
        weight,
        frame_logits,
    )

    def score_nodes(logits: Tensor, states: Tensor, next_labels: Tensor) -> Tensor:
        return gather_arc_log_probs(torch.addmm(logits, states, weight.T), next_labels)

    scorer = NodeScorer(
        score_nodes,
        [weight],
        sum(weight.shape),
        layout.step_rows,
        torch.arange(len(hidden), device=hidden.device),
        layout.next_labels,
    )
    shape = len(labels), encoded.shape[1], labels.shape[1] + 1
    nodes = LatticeNodes(shape, layout.step_rows, layout.history_rows)
    return nodes.scatter_arcs(scorer.compute_arcs(frame_logits, hidden, known_arcs))


def _compute_arcs_checkpointed(
    decoder: RNADecoder, encoded: Tensor, labels: Tensor, ranges: NodeRanges
) -> tuple[Tensor, ...]:
    """Loop over the frames in plain torch, with bounded memory for any lattice."""
    batch_size = len(labels)
    position = torch.arange(labels.shape[1] + 1, device=labels.device)
    starts, stops = (
        torch.from_numpy(bounds).to(labels.device, non_blocking=True)[..., None]
        for bounds in ranges
    )
    is_node = (position >= starts) & (position < stops)
    zeros = encoded.new_zeros(batch_size, len(position), decoder.size)
    forward_scores = torch.where(position == 0, 0.0, LOG_ZERO).expand(batch_size, -1)
    states = _NodeStates(zeros, zeros, torch.zeros_like(is_node[:, 0]), forward_scores)
    frame_elements = batch_size * len(position) * (4 * decoder.size + decoder.vocabulary)
    chunk_frames = max(1, MAX_CHUNK_ELEMENTS // frame_elements)
    chunk_arcs = []
    for chunk in zip(encoded.split(chunk_frames, 1), is_node.split(chunk_frames, 1), strict=True):
        if chunk_frames >= encoded.shape[1]:
            arcs, states = _run_frames(decoder, labels, states, *chunk)
        else:
            arcs, states = checkpoint(
                _run_frames, decoder, labels, states, *chunk, use_reentrant=False
            )
        chunk_arcs.append(arcs)
    return torch.cat(chunk_arcs, 1).unbind(3)


def _run_frames(
    decoder: RNADecoder, labels: Tensor, states: _NodeStates, encoded: Tensor, is_node: Tensor
) -> tuple[Tensor, _NodeStates]:
    hidden, cell, follows_label, forward_scores = states
    history_gates = decoder.compute_history_gates(labels)
    next_labels = pad(labels, (0, 1), value=PAD_ID)
    frame_arcs = []
    for frame, mask in zip(encoded.split(1, 1), is_node.unbind(1), strict=True):
        symbol_gates = torch.where(follows_label[..., None], history_gates, history_gates[:, :1])
        logits, hidden, cell = decoder.run_cell(
            decoder.prepare_frames(frame), symbol_gates, hidden, cell
        )
        arcs = torch.where(mask[..., None], gather_arc_log_probs(logits, next_labels), LOG_ZERO)
        frame_arcs.append(arcs)
        by_blank, by_label = (arcs.detach() + forward_scores[..., None]).unbind(2)
        by_label = pad(by_label[:, :-1], (1, 0), value=-torch.inf)
        follows_label = by_label > by_blank
        forward_scores = torch.logaddexp(by_blank, by_label)
        hidden = torch.where(follows_label[..., None], hidden.roll(1, 1), hidden)
        cell = torch.where(follows_label[..., None], cell.roll(1, 1), cell)
    return torch.stack(frame_arcs, 1), _NodeStates(hidden, cell, follows_label, forward_scores)


_compute_arcs = use_cpu_kernel(_compute_arcs_by_kernel, also_on_cuda=True)(
    _compute_arcs_checkpointed
)
