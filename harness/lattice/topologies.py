"""The alignment topologies as lattices. Each public function returns [B] log-likelihoods.

B is the batch size, T the frame count, U the label count and V the vocabulary size. The [B]
arguments `frames` and `counts` hold each item's true T and U, and padding may hold any value.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.data.tokens import BLANK_ID
from harness.lattice.forward_backward import compute_total_log_prob
from harness.lattice.kernel import LOG_ZERO, ArcTypes, create_chain_arc_types


def ctc(
    log_probs: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, entry: Tensor | None = None
) -> Tensor:
    """Sum over CTC alignments of [B, U] `labels`, given [B, T, V] `log_probs`.

    `entry` [B, T, U] is added to the paths on which that label starts at that frame.
    """
    symbols = _interleave_blanks(labels, BLANK_ID)
    state = torch.arange(symbols.shape[1], device=labels.device)
    may_skip = (state % 2 == 1) & (symbols != pad(symbols, (2, 0), value=BLANK_ID)[:, :-2])
    transitions = pad(torch.where(may_skip, 0.0, LOG_ZERO)[:, None, :, None], (2, 0))
    emissions = log_probs.gather(2, symbols[:, None].expand(-1, log_probs.shape[1], -1))
    arcs = emissions[..., None] + transitions
    if entry is not None:
        changes_state = torch.arange(3, device=labels.device) > 0
        arcs = arcs + _interleave_blanks(entry, 0)[..., None] * changes_state
    last_state = 2 * counts[:, None]
    return compute_total_log_prob(arcs, frames, (state == last_state) | (state == last_state - 1))


def one_symbol_a_frame(blank: Tensor, label: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """Sum over RNA's topology, in which every symbol consumes one frame.

    `blank` and `label` are [B, T, U + 1] scores of the two arcs that leave node (t, u). The last
    column of `label` is ignored.
    """
    return _sum_leaving_arcs([blank, label], ((1, 0), (1, 1)), frames, counts)


def transducer(blank: Tensor, label: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """Sum over RNN-T's topology, in which a label consumes no frame.

    The arguments are those of `one_symbol_a_frame`, which this is along the diagonals t + u.
    """
    blank, label = _skew_to_diagonals([blank, label], frames)
    return one_symbol_a_frame(blank, label, frames + counts, counts)


def transducer_by_last_arc(
    after_blank: Sequence[Tensor], after_label: Sequence[Tensor], frames: Tensor, counts: Tensor
) -> Tensor:
    """Sum over RNN-T's topology, with scores that depend on the arc that entered the node.

    `after_blank` holds the `blank` and `label` of `transducer` for the first symbol of a frame, and
    `after_label` for the later ones. Position u has a state for each: 2u and 2u - 1.
    """
    first_blank, first_label, later_blank, later_label = _skew_to_diagonals(
        [*after_blank, *after_label], frames
    )
    no_arc = torch.full_like(first_blank, LOG_ZERO)
    arcs = [
        torch.stack(pair, 3).flatten(2)[..., 1:]
        for pair in ((no_arc, first_blank), (later_blank, first_label), (later_label, no_arc))
    ]
    return _sum_leaving_arcs(arcs, create_chain_arc_types(3), frames + counts, 2 * counts)


def token_and_duration(
    blank: Tensor, label: Tensor, durations: Sequence[Tensor], frames: Tensor, counts: Tensor
) -> Tensor:
    """Sum over the token-and-duration transducer's topology.

    `blank` and `label` are as in `transducer`, and `durations[d]` [B, T, U + 1] scores the
    duration d at each node. A label of duration d leads to (t + d, u + 1), and a blank of duration
    d ≥ 1 to (t + d, u). Paths end with a blank that lands exactly on (T, U).
    """
    blank, label, *duration_scores = _skew_to_diagonals([blank, label, *durations], frames)
    frames_left = frames[:, None, None] - _compute_diagonal_frames(blank.shape[1], blank)
    arcs = []
    arc_types = []
    for duration, score in enumerate(duration_scores):
        arcs.append(torch.where(duration < frames_left, label + score, LOG_ZERO))
        arc_types.append((duration + 1, 1))
        if duration:
            arcs.append(blank + score)
            arc_types.append((duration, 0))
    return _sum_leaving_arcs(arcs, tuple(arc_types), frames + counts, counts)


def chain(emissions: Tensor, optional: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """Sum over a left-to-right HMM of `counts` states with self-loops.

    `emissions` is [B, T, S]. The states where `optional` [B, S] is true may be skipped, and the
    first and the last state must be among them.
    """
    skips = torch.where(pad(optional, (1, 0))[:, :-1], 0.0, LOG_ZERO)
    arcs = emissions[..., None] + pad(skips[:, None, :, None], (2, 0))
    states_left = counts[:, None] - torch.arange(emissions.shape[2], device=emissions.device)
    return compute_total_log_prob(arcs, frames, (states_left == 1) | (states_left == 2))


def _interleave_blanks(values: Tensor, fill: int) -> Tensor:
    """Expand [..., U] `values` to CTC's [..., 2U + 1] states, with `fill` for the blanks."""
    pairs = torch.stack([torch.full_like(values, fill), values], -1)
    return pad(pairs.flatten(-2), (0, 1), value=fill)


def _compute_diagonal_frames(diagonal_count: int, scores: Tensor) -> Tensor:
    """Return the frame t = n - u of each diagonal n and label position u of `scores`."""
    diagonal = torch.arange(diagonal_count, device=scores.device)
    return diagonal[:, None] - diagonal[: scores.shape[2]]


def _skew_to_diagonals(node_scores: list[Tensor], frames: Tensor) -> list[Tensor]:
    """Index each [B, T, U + 1] tensor by the diagonal t + u, which gives [B, T + U, U + 1]."""
    batch_size, frame_count, position_count = node_scores[0].shape
    frame = _compute_diagonal_frames(frame_count + position_count - 1, node_scores[0])
    is_node = (frame >= 0) & (frame < frames[:, None, None])
    index = frame.clamp(0, frame_count - 1).expand(batch_size, -1, -1)
    return [torch.where(is_node, scores.gather(1, index), LOG_ZERO) for scores in node_scores]


def _sum_leaving_arcs(
    arcs: list[Tensor], arc_types: ArcTypes, step_counts: Tensor, counts: Tensor
) -> Tensor:
    """Sum the paths to state `counts`, given [B, N, S] scores of arcs by the node they leave."""
    _, step_count, state_count = arcs[0].shape
    entering = [
        pad(scores, (states, 0, steps - 1, 0), value=LOG_ZERO)[:, :step_count, :state_count]
        for scores, (steps, states) in zip(arcs, arc_types, strict=True)
    ]
    is_final = torch.arange(state_count, device=counts.device) == counts[:, None]
    return compute_total_log_prob(torch.stack(entering, 3), step_counts, is_final, arc_types)
