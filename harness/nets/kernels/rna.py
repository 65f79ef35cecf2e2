"""RNA's recurrence: an LSTM over lattice nodes, each of which continues its more probable parent.

Nodes are numbered frame by frame, so that one matrix product serves all nodes of a frame.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import FloatArray, IntArray
from harness.data.tokens import BLANK_ID, PAD_ID
from harness.lattice.kernel import LOG_ZERO
from harness.lattice.nodes import NodeRanges, expand_ranges
from harness.nets.kernels import convert_to_array
from harness.nets.kernels.elementary import (
    ONE,
    compile_kernel,
    compute_exp,
    compute_sigmoid,
    compute_tanh,
)

NO_PARENT = -1


class NodeLayout(NamedTuple):
    """N lattice nodes, ordered by frame, then item, then label position.

    Attributes:
        step_rows: [N] index of each node among the B × T frames.
        history_rows: [N] index of each node among the B × (U + 1) label histories.
        next_labels: [N] label that each node may emit.
        blank_parents: [N] node whose blank arc enters each node, or `NO_PARENT`.
        label_parents: [N] node whose label arc enters each node, or `NO_PARENT`.
        offsets: [T, B + 1] first node of each frame and item, then the end of that frame.
    """

    step_rows: Tensor
    history_rows: Tensor
    next_labels: Tensor
    blank_parents: Tensor
    label_parents: Tensor
    offsets: Tensor


def create_node_layout(ranges: NodeRanges, labels: Tensor) -> NodeLayout:
    """Number the nodes in `ranges` of the lattice of [B, U] `labels`, on their device."""
    batch_size, frame_count = ranges.starts.shape
    starts = ranges.starts.T.ravel()
    stops = np.maximum(ranges.stops.T.ravel(), starts)
    range_indices, positions = expand_ranges(starts, stops)
    frames, items = np.divmod(range_indices, batch_size)
    offsets = np.append(0, np.cumsum(stops - starts))
    previous = range_indices - batch_size  # the same item's range one frame earlier

    def find_parents(parent_positions: IntArray) -> IntArray:
        is_inside = (parent_positions >= starts[previous]) & (parent_positions < stops[previous])
        parents = offsets[previous] + parent_positions - starts[previous]
        return np.where(is_inside & (frames > 0), parents, NO_PARENT)

    step_rows, history_rows, *structure = (
        torch.from_numpy(array).to(labels.device, non_blocking=True)
        for array in (
            items * frame_count + frames,
            items * (labels.shape[1] + 1) + positions,
            find_parents(positions),
            find_parents(positions - 1),
            offsets[batch_size * np.arange(frame_count)[:, None] + np.arange(batch_size + 1)],
        )
    )
    next_labels = pad(labels, (0, 1), value=PAD_ID).flatten()[history_rows]
    return NodeLayout(step_rows, history_rows, next_labels, *structure)


def run_rna_recurrence(
    layout: NodeLayout,
    frame_gates: Tensor,
    history_gates: Tensor,
    recurrent: Tensor,
    output: Tensor,
    frame_logits: Tensor,
) -> tuple[Tensor, Tensor]:
    """Run the LSTM over the nodes of `layout`, in numba on a CPU and in Triton on a GPU.

    Args:
        layout: The N nodes.
        frame_gates: [B × T, 4 × size] gate term of each frame.
        history_gates: [B × (U + 1), 4 × size] gate term of each last label. Row 0 is the blank's.
        recurrent: [4 × size, size] recurrent weight.
        output: [V, size] output weight.
        frame_logits: [B × T, V] logit term of each frame.

    Returns:
        The [N, size] hidden states, and the [N, 2] arcs, which have no gradient.
    """
    function: Any = RNALatticeFunction
    if frame_gates.is_cuda:
        from harness.nets.kernels import rna_cuda  # Triton comes only with CUDA builds of torch

        function = rna_cuda.RNALatticeFunction
    return function.apply(layout, frame_gates, history_gates, recurrent, output, frame_logits)


class RNALatticeFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: NodeLayout, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        frame_gates, history_gates, recurrent, output, logits = map(convert_to_array, tensors)
        arrays = tuple(map(convert_to_array, layout))
        arcs, tape = _run_forward(
            arrays, frame_gates, history_gates, recurrent.T.copy(), output.T.copy(), logits
        )
        ctx.arguments = arrays, tape, recurrent, len(frame_gates), len(history_gates)
        known_arcs = torch.from_numpy(arcs)
        ctx.mark_non_differentiable(known_arcs)
        return torch.from_numpy(tape[0][:-1]), known_arcs

    @staticmethod
    def backward(ctx: Any, grad_hidden: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grads = _run_backward(*ctx.arguments, convert_to_array(grad_hidden))
        return None, *map(torch.from_numpy, grads), None, None


@compile_kernel
def _run_forward(
    layout: tuple,
    frame_gates: FloatArray,
    history_gates: FloatArray,
    recurrent: FloatArray,
    output: FloatArray,
    frame_logits: FloatArray,
) -> tuple[FloatArray, tuple]:
    step_rows, history_rows, next_labels, blank_parents, label_parents, offsets = layout
    node_count = len(step_rows)
    size = len(recurrent)
    # The extra last row is the zero state that `NO_PARENT` indexes.
    hidden = np.zeros((node_count + 1, size), np.float32)
    cells = np.zeros((node_count + 1, size), np.float32)
    gates = np.empty((node_count, 4 * size), np.float32)
    arcs = np.empty((node_count, 2), np.float32)
    parents = np.empty(node_count, np.int64)
    symbol_rows = np.zeros(node_count, np.int64)
    forward = np.zeros(node_count)
    for frame in range(len(offsets)):
        start = offsets[frame, 0]
        stop = offsets[frame, -1]
        if start == stop:
            break
        for node in range(start, stop):
            blank = blank_parents[node]
            label = label_parents[node]
            by_blank = forward[blank] + arcs[blank, 0] if blank != NO_PARENT else LOG_ZERO
            by_label = forward[label] + arcs[label, 1] if label != NO_PARENT else LOG_ZERO
            parents[node] = label if by_label > by_blank else blank
            symbol_rows[node] = history_rows[node] if by_label > by_blank else 0
            forward[node] = np.logaddexp(by_blank, by_label) if frame else 0.0
        np.dot(hidden[parents[start:stop]], recurrent, gates[start:stop])
        for node in range(start, stop):
            frame_term = frame_gates[step_rows[node]]
            _compute_gates(gates[node], frame_term, history_gates[symbol_rows[node]])
            _update_state(gates[node], cells[parents[node]], cells[node], hidden[node])
        all_logits = np.dot(hidden[start:stop], output)
        for node in range(start, stop):
            logits = all_logits[node - start]
            _add_in_place(logits, frame_logits[step_rows[node]])
            normalizer = _compute_logsumexp(logits)
            arcs[node, 0] = logits[BLANK_ID] - normalizer
            arcs[node, 1] = logits[next_labels[node]] - normalizer
    return arcs, (hidden, cells, gates, parents, symbol_rows)


@compile_kernel
def _compute_gates(gates: FloatArray, frame_term: FloatArray, symbol_term: FloatArray) -> None:
    for unit in range(len(gates)):
        gates[unit] = compute_sigmoid(gates[unit] + frame_term[unit] + symbol_term[unit])


@compile_kernel
def _update_state(
    gates: FloatArray, previous_cell: FloatArray, cell: FloatArray, hidden: FloatArray
) -> None:
    input_gate, forget_gate, output_gate, candidate = gates.reshape(4, -1)
    for unit in range(len(cell)):
        update = candidate[unit] + candidate[unit] - ONE
        cell[unit] = forget_gate[unit] * previous_cell[unit] + input_gate[unit] * update
    for unit in range(len(cell)):
        hidden[unit] = output_gate[unit] * compute_tanh(cell[unit])


@compile_kernel
def _compute_logsumexp(logits: FloatArray) -> float:
    peak = logits[0]
    total = np.float32(0)
    for symbol in range(len(logits)):
        peak = logits[symbol] if logits[symbol] > peak else peak
    for symbol in range(len(logits)):
        total += compute_exp(logits[symbol] - peak)
    return float(peak + math.log(total))


@compile_kernel
def _run_backward(
    layout: tuple,
    tape: tuple,
    recurrent: FloatArray,
    frame_row_count: int,
    history_row_count: int,
    grad_output: FloatArray,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the gradients of the frames' gates, the histories' gates and the recurrent weight."""
    step_rows, _, _, _, _, offsets = layout
    hidden, cells, gates, parents, symbol_rows = tape
    grad_hidden = np.zeros_like(hidden)
    grad_hidden[:-1] = grad_output
    grad_cells = np.zeros_like(cells)
    grad_recurrent = np.zeros_like(recurrent)
    grad_frames = np.zeros((frame_row_count, len(recurrent)), np.float32)
    grad_histories = np.zeros((history_row_count, len(recurrent)), np.float32)
    for frame in range(len(offsets) - 1, -1, -1):
        start = offsets[frame, 0]
        stop = offsets[frame, -1]
        nodes = np.array([node for node in range(start, stop) if grad_hidden[node].any()])
        if not len(nodes):
            continue
        grad_gates = np.empty((len(nodes), len(recurrent)), np.float32)
        for row, node in enumerate(nodes):
            parent = parents[node]
            _compute_gate_gradients(
                gates[node],
                cells[parent],
                cells[node],
                grad_hidden[node],
                grad_cells[node],
                grad_gates[row],
            )
            _add_in_place(grad_cells[parent], grad_cells[node])
            _add_in_place(grad_frames[step_rows[node]], grad_gates[row])
            _add_in_place(grad_histories[symbol_rows[node]], grad_gates[row])
        _add_in_place(grad_recurrent.ravel(), np.dot(grad_gates.T, hidden[parents[nodes]]).ravel())
        grad_parents = np.dot(grad_gates, recurrent)
        for row, node in enumerate(nodes):
            _add_in_place(grad_hidden[parents[node]], grad_parents[row])
    return grad_frames, grad_histories, grad_recurrent


@compile_kernel
def _compute_gate_gradients(
    gates: FloatArray,
    previous_cell: FloatArray,
    cell: FloatArray,
    grad_hidden: FloatArray,
    grad_cell: FloatArray,
    grad_gates: FloatArray,
) -> None:
    """Fill `grad_gates`, and turn `grad_cell` into the gradient of `previous_cell`."""
    input_gate, forget_gate, output_gate, candidate = gates.reshape(4, -1)
    grad_input, grad_forget, grad_output, grad_candidate = grad_gates.reshape(4, -1)
    for unit in range(len(cell)):
        tanh_cell = compute_tanh(cell[unit])
        grad_output[unit] = grad_hidden[unit] * tanh_cell
        grad_cell[unit] += grad_hidden[unit] * output_gate[unit] * (ONE - tanh_cell * tanh_cell)
    for unit in range(len(cell)):
        grad_input[unit] = grad_cell[unit] * (candidate[unit] + candidate[unit] - ONE)
        grad_candidate[unit] = grad_cell[unit] * (input_gate[unit] + input_gate[unit])
    for unit in range(len(cell)):
        grad_forget[unit] = grad_cell[unit] * previous_cell[unit]
        grad_cell[unit] *= forget_gate[unit]
    for unit in range(len(gates)):
        grad_gates[unit] *= gates[unit] * (ONE - gates[unit])


@compile_kernel
def _add_in_place(total: FloatArray, term: FloatArray) -> None:
    for unit in range(len(total)):
        total[unit] += term[unit]
