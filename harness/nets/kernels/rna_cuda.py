# mypy: ignore-errors
"""The recurrence of `rna.py` in Triton: one program for each utterance, which loops over frames.

Matrix products are tiled, so any decoder size, vocabulary and number of nodes fits. Threads
exchange states through global memory, with a barrier between each store and the loads of it.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.data import tokens
from harness.lattice import kernel

LOG_ZERO = tl.constexpr(kernel.LOG_ZERO)
BLANK_ID = tl.constexpr(tokens.BLANK_ID)
NODE_BLOCK = tl.constexpr(16)  # the minimum of `tl.dot`
UNIT_BLOCK = tl.constexpr(64)
LAUNCH_OPTIONS = {"num_warps": 4, "num_stages": 1}  # prefetching would cross the barriers


@triton.jit
def _multiply_rows(
    rows: tl.tensor,
    is_row: tl.tensor,
    columns: tl.tensor,
    is_column: tl.tensor,
    stride: tl.tensor,
    depth: tl.constexpr,
) -> tl.tensor:
    """Multiply the vectors at the pointers `rows` by the matrix columns at `columns`."""
    product = tl.zeros((NODE_BLOCK, UNIT_BLOCK), tl.float32)
    for start in range(0, depth, UNIT_BLOCK):
        index = start + tl.arange(0, UNIT_BLOCK)
        left = tl.load(
            rows[:, None] + index[None, :], is_row[:, None] & (index < depth)[None, :], 0.0
        )
        right = tl.load(
            columns + index[:, None] * stride, is_column & (index < depth)[:, None], 0.0
        )
        product = tl.dot(left, right, product, input_precision="ieee")
    return product


@triton.jit
def _compute_tanh(values: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * values) - 1


@triton.jit
def _score_parents(
    parents: tl.tensor, forward: tl.tensor, arcs: tl.tensor, column: tl.constexpr
) -> tl.tensor:
    arc = tl.load(arcs + 2 * parents + column, parents >= 0, 0.0)
    return tl.load(forward + parents, parents >= 0, LOG_ZERO) + arc


@triton.jit(do_not_specialize=["frame_count", "batch_size"])
def _run_forward(
    step_rows: tl.tensor,
    history_rows: tl.tensor,
    next_labels: tl.tensor,
    blank_parents: tl.tensor,
    label_parents: tl.tensor,
    offsets: tl.tensor,
    frame_gates: tl.tensor,
    history_gates: tl.tensor,
    recurrent: tl.tensor,  # transposed: [size, 4 × size]
    output: tl.tensor,  # transposed: [size, V]
    frame_logits: tl.tensor,
    hidden: tl.tensor,
    cells: tl.tensor,
    gates: tl.tensor,
    parents: tl.tensor,
    symbol_rows: tl.tensor,
    arcs: tl.tensor,
    forward: tl.tensor,
    frame_count: tl.tensor,
    batch_size: tl.tensor,
    size: tl.constexpr,
    vocabulary: tl.constexpr,
) -> None:
    for frame in range(frame_count):
        bounds = offsets + frame * (batch_size + 1) + tl.program_id(0)
        stop = tl.load(bounds + 1)
        for start in range(tl.load(bounds), stop, NODE_BLOCK):
            node = start + tl.arange(0, NODE_BLOCK).to(tl.int64)
            is_node = node < stop
            blank_parent = tl.load(blank_parents + node, is_node, -1)
            label_parent = tl.load(label_parents + node, is_node, -1)
            by_blank = _score_parents(blank_parent, forward, arcs, 0)
            by_label = _score_parents(label_parent, forward, arcs, 1)
            parent = tl.where(by_label > by_blank, label_parent, blank_parent)
            symbol_row = tl.where(by_label > by_blank, tl.load(history_rows + node, is_node, 0), 0)
            gap = tl.abs(by_blank - by_label).to(tl.float32)
            total = tl.maximum(by_blank, by_label) + tl.log(1 + tl.exp(-gap))
            tl.store(forward + node, tl.where(frame > 0, total, 0.0), is_node)
            tl.store(parents + node, parent, is_node)
            tl.store(symbol_rows + node, symbol_row, is_node)
            step_row = tl.load(step_rows + node, is_node, 0)

            for first in range(0, 4 * size, UNIT_BLOCK):
                unit = first + tl.arange(0, UNIT_BLOCK)[None, :]
                mask = is_node[:, None] & (unit < 4 * size)
                terms = _multiply_rows(
                    hidden + parent * size,
                    parent >= 0,
                    recurrent + unit,
                    unit < 4 * size,
                    4 * size,
                    size,
                )
                terms += tl.load(frame_gates + step_row[:, None] * 4 * size + unit, mask, 0.0)
                terms += tl.load(history_gates + symbol_row[:, None] * 4 * size + unit, mask, 0.0)
                tl.store(gates + node[:, None] * 4 * size + unit, tl.sigmoid(terms), mask)
            tl.debug_barrier()

            for first in range(0, size, UNIT_BLOCK):
                unit = first + tl.arange(0, UNIT_BLOCK)[None, :]
                mask = is_node[:, None] & (unit < size)
                gate = gates + node[:, None] * 4 * size + unit
                has_parent = mask & (parent >= 0)[:, None]
                cell = tl.load(cells + parent[:, None] * size + unit, has_parent, 0.0)
                cell *= tl.load(gate + size, mask, 0.0)
                cell += tl.load(gate, mask, 0.0) * (2 * tl.load(gate + 3 * size, mask, 0.0) - 1)
                state = tl.load(gate + 2 * size, mask, 0.0) * _compute_tanh(cell)
                tl.store(cells + node[:, None] * size + unit, cell, mask)
                tl.store(hidden + node[:, None] * size + unit, state, mask)
            tl.debug_barrier()

            next_label = tl.load(next_labels + node, is_node, 0)
            peak = tl.full((NODE_BLOCK,), LOG_ZERO, tl.float32)
            weight_sum = tl.zeros((NODE_BLOCK,), tl.float32)
            blank_logit = tl.zeros((NODE_BLOCK,), tl.float32)
            label_logit = tl.zeros((NODE_BLOCK,), tl.float32)
            for first in range(0, vocabulary, UNIT_BLOCK):
                symbol = first + tl.arange(0, UNIT_BLOCK)[None, :]
                is_symbol = symbol < vocabulary
                logits = _multiply_rows(
                    hidden + node * size, is_node, output + symbol, is_symbol, vocabulary, size
                )
                logits += tl.load(
                    frame_logits + step_row[:, None] * vocabulary + symbol, is_symbol, LOG_ZERO
                )
                blank_logit += tl.sum(tl.where(symbol == BLANK_ID, logits, 0.0), 1)
                label_logit += tl.sum(tl.where(symbol == next_label[:, None], logits, 0.0), 1)
                new_peak = tl.maximum(peak, tl.max(logits, 1))
                weight_sum *= tl.exp(peak - new_peak)
                weight_sum += tl.sum(tl.exp(logits - new_peak[:, None]), 1)
                peak = new_peak
            tl.store(arcs + 2 * node, blank_logit - peak - tl.log(weight_sum), is_node)
            tl.store(arcs + 2 * node + 1, label_logit - peak - tl.log(weight_sum), is_node)
        tl.debug_barrier()


@triton.jit(do_not_specialize=["frame_count", "batch_size"])
def _run_backward(
    offsets: tl.tensor,
    recurrent: tl.tensor,
    cells: tl.tensor,
    gates: tl.tensor,
    parents: tl.tensor,
    symbol_rows: tl.tensor,
    grad_output: tl.tensor,
    # [N, 2, size]: a slot for each of a node's two children, so that no two writes collide.
    child_grad_hidden: tl.tensor,
    child_grad_cells: tl.tensor,
    grad_gates: tl.tensor,
    frame_count: tl.tensor,
    batch_size: tl.tensor,
    size: tl.constexpr,
) -> None:
    for frames_back in range(frame_count):
        bounds = offsets + (frame_count - 1 - frames_back) * (batch_size + 1) + tl.program_id(0)
        stop = tl.load(bounds + 1)
        for start in range(tl.load(bounds), stop, NODE_BLOCK):
            node = start + tl.arange(0, NODE_BLOCK).to(tl.int64)
            is_node = node < stop
            parent = tl.load(parents + node, is_node, -1)
            follows_label = tl.load(symbol_rows + node, is_node, 0) > 0
            parent_slot = ((2 * parent + follows_label.to(tl.int64)) * size)[:, None]

            for first in range(0, size, UNIT_BLOCK):
                unit = first + tl.arange(0, UNIT_BLOCK)[None, :]
                mask = is_node[:, None] & (unit < size)
                has_parent = mask & (parent >= 0)[:, None]
                gate = node[:, None] * 4 * size + unit
                input_gate = tl.load(gates + gate, mask, 0.0)
                forget_gate = tl.load(gates + gate + size, mask, 0.0)
                output_gate = tl.load(gates + gate + 2 * size, mask, 0.0)
                candidate = tl.load(gates + gate + 3 * size, mask, 0.0)
                previous_cell = tl.load(cells + parent[:, None] * size + unit, has_parent, 0.0)
                tanh_cell = _compute_tanh(tl.load(cells + node[:, None] * size + unit, mask, 0.0))
                slot = node[:, None] * 2 * size + unit
                grad_hidden = tl.load(grad_output + node[:, None] * size + unit, mask, 0.0)
                grad_hidden += tl.load(child_grad_hidden + slot, mask, 0.0)
                grad_hidden += tl.load(child_grad_hidden + slot + size, mask, 0.0)
                grad_cell = grad_hidden * output_gate * (1 - tanh_cell * tanh_cell)
                grad_cell += tl.load(child_grad_cells + slot, mask, 0.0)
                grad_cell += tl.load(child_grad_cells + slot + size, mask, 0.0)
                tl.store(child_grad_cells + parent_slot + unit, grad_cell * forget_gate, has_parent)
                grad_input = grad_cell * (2 * candidate - 1) * input_gate * (1 - input_gate)
                grad_forget = grad_cell * previous_cell * forget_gate * (1 - forget_gate)
                grad_output_gate = grad_hidden * tanh_cell * output_gate * (1 - output_gate)
                grad_candidate = grad_cell * 2 * input_gate * candidate * (1 - candidate)
                tl.store(grad_gates + gate, grad_input, mask)
                tl.store(grad_gates + gate + size, grad_forget, mask)
                tl.store(grad_gates + gate + 2 * size, grad_output_gate, mask)
                tl.store(grad_gates + gate + 3 * size, grad_candidate, mask)
            tl.debug_barrier()

            for first in range(0, size, UNIT_BLOCK):
                unit = first + tl.arange(0, UNIT_BLOCK)[None, :]
                grad_parent = _multiply_rows(
                    grad_gates + node * 4 * size,
                    is_node,
                    recurrent + unit,
                    unit < size,
                    size,
                    4 * size,
                )
                has_parent = (parent >= 0)[:, None] & (unit < size)
                tl.store(child_grad_hidden + parent_slot + unit, grad_parent, has_parent)
        tl.debug_barrier()


class RNALatticeFunction(torch.autograd.Function):
    """Has the arguments and results of `rna.run_rna_recurrence`."""

    @staticmethod
    def forward(ctx: Any, layout: Any, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        frame_gates, history_gates, recurrent, output, frame_logits = (
            tensor.float().contiguous() for tensor in tensors
        )
        node_count = len(layout.step_rows)
        frame_count = len(layout.offsets)
        batch_size = layout.offsets.shape[1] - 1
        vocabulary, size = output.shape
        hidden = output.new_empty(node_count, size)
        cells = torch.empty_like(hidden)
        gates = output.new_empty(node_count, 4 * size)
        parents = torch.empty_like(layout.step_rows)
        symbol_rows = torch.empty_like(layout.step_rows)
        arcs = output.new_empty(node_count, 2)
        with torch.cuda.device(output.get_device()):
            _run_forward[(batch_size,)](
                *layout,
                frame_gates,
                history_gates,
                recurrent.T.contiguous(),
                output.T.contiguous(),
                frame_logits,
                hidden,
                cells,
                gates,
                parents,
                symbol_rows,
                arcs,
                output.new_empty(node_count, dtype=torch.float64),
                frame_count,
                batch_size,
                size,
                vocabulary,
                **LAUNCH_OPTIONS,
            )
        ctx.layout = layout
        ctx.gate_shapes = frame_gates.shape, history_gates.shape
        ctx.save_for_backward(recurrent, hidden, cells, gates, parents, symbol_rows)
        ctx.mark_non_differentiable(arcs)
        return hidden, arcs

    @staticmethod
    def backward(ctx: Any, grad_hidden: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        recurrent, hidden, cells, gates, parents, symbol_rows = ctx.saved_tensors
        offsets = ctx.layout.offsets
        batch_size = offsets.shape[1] - 1
        node_count, size = hidden.shape
        grad_gates = torch.empty_like(gates)
        with torch.cuda.device(hidden.get_device()):
            _run_backward[(batch_size,)](
                offsets,
                recurrent,
                cells,
                gates,
                parents,
                symbol_rows,
                grad_hidden.float().contiguous(),
                hidden.new_zeros(node_count, 2, size),
                hidden.new_zeros(node_count, 2, size),
                grad_gates,
                len(offsets),
                batch_size,
                size,
                **LAUNCH_OPTIONS,
            )
        grad_frames, grad_histories = (gates.new_zeros(shape) for shape in ctx.gate_shapes)
        grad_frames.index_add_(0, ctx.layout.step_rows, grad_gates)
        grad_histories.index_add_(0, symbol_rows, grad_gates)
        parent_hidden = hidden[parents.clamp(min=0)] * (parents >= 0)[:, None]
        return None, grad_frames, grad_histories, grad_gates.T @ parent_hidden, None, None
