# mypy: ignore-errors
"""The recursion of `kernel.py` in Triton: one program for each lattice, all states in parallel."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.lattice import kernel

LOG_ZERO = tl.constexpr(kernel.LOG_ZERO)
MIN_REACHABLE_SCORE = tl.constexpr(kernel.MIN_REACHABLE_SCORE)


@triton.jit(do_not_specialize=["max_steps", "state_count"])
def _sum_lattice(
    arcs: tl.tensor,
    step_counts: tl.tensor,
    is_final: tl.tensor,
    arc_types: tl.tensor,
    totals: tl.tensor,
    posteriors: tl.tensor,
    forward: tl.tensor,
    max_steps: tl.tensor,
    state_count: tl.tensor,
    arc_count: tl.constexpr,
    state_block: tl.constexpr,
    arc_block: tl.constexpr,
) -> None:
    item = tl.program_id(0).to(tl.int64)
    step_count = tl.load(step_counts + item)
    state = tl.arange(0, state_block)
    arc = tl.arange(0, arc_block)[None, :]
    step_offset = tl.load(arc_types + 2 * arc, arc < arc_count, 1)
    state_offset = tl.load(arc_types + 2 * arc + 1, arc < arc_count, 0)
    is_state = state < state_count
    is_entering = is_state[:, None] & (arc < arc_count) & (state_offset <= state[:, None])
    is_leaving = (arc < arc_count) & (state[:, None] + state_offset < state_count)
    step_stride = state_count * arc_count
    cell = item * max_steps * step_stride + state[:, None] * arc_count + arc
    # Threads exchange node scores through `forward`, with a barrier between store and load.
    node = forward + item * (max_steps + 1) * state_count + state
    scores = tl.where(state == 0, 0.0, LOG_ZERO).to(tl.float64)
    for step in range(step_count):
        tl.store(node + step * state_count, scores, is_state)
        tl.debug_barrier()
        source = node[:, None] + (step + 1 - step_offset) * state_count - state_offset
        has_source = is_entering & (step_offset <= step + 1)
        terms = tl.load(source, has_source, LOG_ZERO)
        terms += tl.load(arcs + cell + step * step_stride, has_source, 0.0)
        peaks = tl.max(terms, 1)
        weights = tl.exp((terms - peaks[:, None]).to(tl.float32))
        sums = tl.sum(weights, 1)
        scores = tl.where(peaks < MIN_REACHABLE_SCORE, LOG_ZERO, peaks + tl.log(sums))
        tl.store(posteriors + cell + step * step_stride, weights / sums[:, None], has_source)
    is_final_state = tl.load(is_final + item * state_count + state, is_state, 0) != 0
    scores = tl.where(is_final_state, scores, LOG_ZERO)
    peak = tl.max(scores, 0)
    node_posteriors = tl.exp((scores - peak).to(tl.float32))
    total = tl.sum(node_posteriors, 0)
    tl.store(totals + item, (peak + tl.log(total)).to(tl.float32))
    node_posteriors = tl.where(peak < MIN_REACHABLE_SCORE, 0.0, node_posteriors / total)
    for steps_back in range(step_count):
        entering = posteriors + cell + (step_count - 1 - steps_back) * step_stride
        tl.debug_barrier()
        arc_posteriors = tl.load(entering, is_entering, 0.0) * node_posteriors[:, None]
        tl.debug_barrier()
        tl.store(entering, arc_posteriors, is_entering)
        tl.debug_barrier()
        leaving = entering + (step_offset - 1) * step_stride + state_offset * arc_count
        has_target = is_leaving & (step_offset <= steps_back + 1)
        node_posteriors = tl.sum(tl.load(leaving, has_target, 0.0), 1)


@cache
def _copy_arc_types(arc_types: kernel.ArcTypes, device: torch.device) -> Tensor:
    return torch.tensor(arc_types, dtype=torch.int32).to(device, non_blocking=True)


def compute_arc_posteriors(
    arcs: Tensor, step_counts: Tensor, is_final: Tensor, arc_types: kernel.ArcTypes | None = None
) -> tuple[Tensor, Tensor]:
    """Compute `kernel.compute_arc_posteriors` for contiguous tensors on a GPU."""
    batch_size, max_steps, state_count, arc_count = arcs.shape
    totals = arcs.new_empty(batch_size)
    posteriors = torch.zeros_like(arcs)
    state_block = max(32, triton.next_power_of_2(state_count))
    with torch.cuda.device(arcs.get_device()):
        _sum_lattice[(batch_size,)](
            arcs,
            step_counts,
            is_final.contiguous(),
            _copy_arc_types(arc_types or kernel.create_chain_arc_types(arc_count), arcs.device),
            totals,
            posteriors,
            arcs.new_empty(batch_size, max_steps + 1, state_count, dtype=torch.float64),
            max_steps,
            state_count,
            arc_count,
            state_block,
            triton.next_power_of_2(arc_count),
            num_warps=min(8, state_block // 32 * (4 if arc_count > 4 else 1)),
        )
    return totals, posteriors
