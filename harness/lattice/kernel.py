"""The forward-backward recursion on a CPU.

A lattice has a node (n, s) for each step count n ≤ N and state s < S, and starts at (0, 0). Each
of its D arc types advances by a fixed number of steps, at least one, and a fixed number of states.
`arcs[b, n, s, d]` is the log-score of the arc of type d that enters node (n + 1, s). A path of
lattice b ends after `step_counts[b]` steps, in a state where `is_final[b]` is true.
"""

import math

import numba
import numpy as np

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray

LOG_ZERO = -1e30  # replaces -inf, which gives NaN gradients
MIN_REACHABLE_SCORE = -1e29
MIN_LOG_WEIGHT = -30.0  # a term this far below the largest is dropped from a sum

ArcTypes = tuple[tuple[int, int], ...]  # (steps advanced, states advanced) of each arc type


def create_chain_arc_types(count: int) -> ArcTypes:
    """Return `count` arc types that each take one step, and advance 0, 1, ... states."""
    return tuple((1, state_offset) for state_offset in range(count))


def compute_arc_posteriors(
    arcs: FloatArray, step_counts: IntArray, is_final: BoolArray, arc_types: ArcTypes | None = None
) -> tuple[FloatArray, FloatArray]:
    """Sum over the paths of B lattices.

    Args:
        arcs: [B, N, S, D] log-scores.
        step_counts: [B] path lengths.
        is_final: [B, S] mask of the final states.
        arc_types: The D arc types. The default is `create_chain_arc_types(D)`.

    Returns:
        The [B] log-sums, and the [B, N, S, D] arc posteriors, which are their gradient.
    """
    arc_types = arc_types or create_chain_arc_types(arcs.shape[3])
    totals = np.empty(len(arcs), np.float32)
    posteriors = np.zeros(arcs.shape, np.float32)
    _sum_lattices(arcs, step_counts, is_final, arc_types, totals, posteriors)
    return totals, posteriors


@numba.njit(cache=True, inline="always")
def _compute_weight(term: float, peak: float) -> float:
    gap = term - peak
    return 1.0 if gap == 0 else 0.0 if gap <= MIN_LOG_WEIGHT else math.exp(gap)


@numba.njit(cache=True, error_model="numpy")
def _sum_lattices(
    arcs: FloatArray,
    step_counts: IntArray,
    is_final: BoolArray,
    arc_types: ArcTypes,
    totals: FloatArray,
    posteriors: FloatArray,
) -> None:
    nodes = np.empty((arcs.shape[1] + 1, arcs.shape[2]))
    for item, step_count in enumerate(step_counts):
        final_states = np.flatnonzero(is_final[item])
        item_posteriors = posteriors[item, :step_count]
        has_nan = _run_forward(arcs[item], arc_types, final_states, nodes, item_posteriors)
        final_scores = nodes[step_count][final_states]
        peak = final_scores.max() if len(final_scores) else LOG_ZERO
        if has_nan or peak <= MIN_REACHABLE_SCORE:
            totals[item] = np.nan if has_nan else LOG_ZERO
            item_posteriors[:] = np.nan if has_nan else 0.0
            continue
        weights = np.array([_compute_weight(score, peak) for score in final_scores])
        totals[item] = peak + math.log(weights.sum())
        nodes[:] = 0.0
        nodes[step_count][final_states] = weights / weights.sum()
        _run_backward(arc_types, nodes, item_posteriors)


@numba.njit(cache=True, error_model="numpy")
def _run_forward(
    arcs: FloatArray,
    arc_types: ArcTypes,
    final_states: IntArray,
    forward: DoubleArray,
    fractions: FloatArray,
) -> bool:
    """Fill `forward` with node scores, and `fractions` with each arc's part of the node it enters.

    Returns whether any score was NaN.
    """
    step_count = len(fractions)
    forward[:] = LOG_ZERO
    forward[0, 0] = 0.0
    if not len(final_states):
        return False
    max_jump = max([state_offset for _, state_offset in arc_types])
    terms = np.empty(len(arc_types))
    has_nan = False
    for step in range(step_count):
        # Outside this range a state is unreachable, or cannot reach a final state in time.
        lowest = max(0, final_states[0] - (step_count - step) * max_jump)
        for state in range(lowest, min(final_states[-1], (step + 1) * max_jump) + 1):
            peak = LOG_ZERO
            for arc in range(len(arc_types)):
                source_step = step + 1 - arc_types[arc][0]
                source_state = state - arc_types[arc][1]
                term = LOG_ZERO
                if source_step >= 0 and source_state >= 0:
                    # Unsigned indices spare numba's check for negative ones.
                    source_score = forward[np.uint64(source_step), np.uint64(source_state)]
                    term = source_score + arcs[step, np.uint64(state), arc]
                terms[arc] = term
                peak = term if term > peak else peak
                has_nan |= term != term
            if peak <= MIN_REACHABLE_SCORE:
                continue
            total = 0.0
            for arc in range(len(arc_types)):
                terms[arc] = _compute_weight(terms[arc], peak)
                total += terms[arc]
            forward[step + 1, state] = peak + math.log(total)
            for arc in range(len(arc_types)):
                fractions[step, state, arc] = terms[arc] / total
    return has_nan


@numba.njit(cache=True)
def _run_backward(arc_types: ArcTypes, node_posteriors: DoubleArray, fractions: FloatArray) -> None:
    """Turn `fractions` into arc posteriors in place, from the last step's `node_posteriors`."""
    for step in range(len(fractions) - 1, -1, -1):
        for state in range(fractions.shape[1]):
            node_posterior = node_posteriors[step + 1, state]
            for arc in range(len(arc_types)):
                if fractions[step, state, arc]:
                    posterior = node_posterior * fractions[step, state, arc]
                    fractions[step, state, arc] = posterior
                    step_offset, state_offset = arc_types[arc]
                    node_posteriors[step + 1 - step_offset, state - state_offset] += posterior
