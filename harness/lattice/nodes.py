"""Subsets of a transducer lattice's nodes, and their arcs without a [B, T, U + 1, V] tensor.

Joiner logits are computed in chunks of `CHUNK_ELEMENTS` and recomputed in the backward pass. On a
CPU the backward pass skips the nodes with a negligible posterior, which soon are most of them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import IntArray
from harness.data.tokens import BLANK_ID, PAD_ID
from harness.lattice.kernel import LOG_ZERO

CHUNK_ELEMENTS = {"cpu": 2**17, "cuda": 2**26}
CHUNK_MULTIPLE = 256  # chunks are padded to this many nodes, because each shape builds new kernels
MIN_GRADIENT_FRACTION = 1e-6  # of the largest node gradient; float32 sums lose about as much


class NodeRanges(NamedTuple):
    """The nodes (t, u) of a lattice with `starts[b, t]` ≤ u < `stops[b, t]`. Both are [B, T]."""

    starts: IntArray
    stops: IntArray

    @classmethod
    def from_lengths(cls, step_counts: IntArray, label_counts: IntArray, max_steps: int) -> Self:
        """Return all nodes except padding, given each item's true T and U."""
        stops = (np.arange(max_steps) < step_counts[:, None]) * (label_counts[:, None] + 1)
        return cls(np.zeros_like(stops), stops)

    def restrict_label_steps(self, earliest: IntArray, latest: IntArray) -> "NodeRanges":
        """Keep the nodes of the paths that pass each label within its [B, U] step bounds.

        Position u + 1 is not reached before step `earliest[b, u]`, and position u is not held
        after step `latest[b, u]`. Both must be nondecreasing in u.
        """
        step = np.arange(self.starts.shape[1])
        starts = np.stack([np.searchsorted(bounds, step, "left") for bounds in latest])
        stops = np.stack([np.searchsorted(bounds, step, "right") for bounds in earliest]) + 1
        return NodeRanges(np.maximum(self.starts, starts), np.minimum(self.stops, stops))


def expand_ranges(starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray]:
    """Concatenate the ranges from `starts` to `stops`; return each entry's flat range and value."""
    sizes = np.maximum(stops - starts, 0).ravel()
    range_indices = np.repeat(np.arange(len(sizes)), sizes)
    shifts = starts.ravel() - (np.cumsum(sizes) - sizes)
    return range_indices, np.arange(len(range_indices)) + shifts[range_indices]


@dataclass(frozen=True)
class LatticeNodes:
    """N nodes of a lattice.

    Attributes:
        shape: (B, T, U + 1).
        step_rows: [N] index of each node among the B × T steps.
        history_rows: [N] index of each node among the B × (U + 1) label histories.
    """

    shape: tuple[int, int, int]
    step_rows: Tensor
    history_rows: Tensor

    @classmethod
    def from_ranges(cls, ranges: NodeRanges, labels: Tensor) -> Self:
        """List the nodes in `ranges` of the lattice of [B, U] `labels`, on their device."""
        batch_size, max_steps = ranges.starts.shape
        position_count = labels.shape[1] + 1
        step_rows, positions = expand_ranges(*ranges)
        history_rows = step_rows // max_steps * position_count + positions
        rows = torch.from_numpy(np.stack([step_rows, history_rows]))
        shape = batch_size, max_steps, position_count
        return cls(shape, *rows.to(labels.device, non_blocking=True))

    def gather_next_labels(self, labels: Tensor) -> Tensor:
        """Return the [N] label that each node may emit, from [B, U] `labels`."""
        return pad(labels, (0, 1), value=PAD_ID).flatten()[self.history_rows]

    def scatter_arcs(self, arcs: Tensor) -> tuple[Tensor, ...]:
        """Expand [N, K] `arcs` to K tensors [B, T, U + 1], with `LOG_ZERO` at the other nodes."""
        batch_size, max_steps, position_count = self.shape
        dense = arcs.new_full((batch_size * max_steps * position_count, arcs.shape[1]), LOG_ZERO)
        index = self.step_rows * position_count + self.history_rows % position_count
        return dense.index_copy_(0, index, arcs).view(*self.shape, -1).unbind(3)


def gather_arc_log_probs(logits: Tensor, next_labels: Tensor) -> Tensor:
    """Return the [..., 2] log-probabilities of the blank and `next_labels`, from [..., V]."""
    symbols = torch.stack([torch.full_like(next_labels, BLANK_ID), next_labels], -1)
    return logits.log_softmax(-1, torch.float32).gather(-1, symbols)


class _Chunk(NamedTuple):
    """Some nodes. Every field but `nodes` is padded to a multiple of `CHUNK_MULTIPLE`."""

    nodes: Tensor
    left_rows: Tensor
    right_rows: Tensor
    left: Tensor
    right: Tensor
    labels: Tensor


@dataclass(frozen=True)
class NodeScorer:
    """Computes the arcs of N nodes in chunks, from one row of each of two tensors.

    Attributes:
        score_nodes: Maps M rows of the left tensor, of the right one and of `labels` to [M, K].
        parameters: The parameters that `score_nodes` uses.
        node_size: About how many intermediate values `score_nodes` needs for each node.
        left_rows: [N] row of each node in the left tensor.
        right_rows: [N] row of each node in the right tensor.
        labels: [N, ...] token ids that each node needs.
    """

    score_nodes: Callable[[Tensor, Tensor, Tensor], Tensor]
    parameters: Iterable[Tensor]
    node_size: int
    left_rows: Tensor
    right_rows: Tensor
    labels: Tensor

    def compute_arcs(self, left: Tensor, right: Tensor, known: Tensor | None = None) -> Tensor:
        """Return the [N, K] arcs. If their values are `known`, only the gradient is computed."""
        arcs: Tensor = _RecomputedArcsFunction.apply(self, known, left, right, *self.parameters)
        return arcs

    def iterate_chunks(self, nodes: Tensor, left: Tensor, right: Tensor) -> Iterator[_Chunk]:
        """Split the node indices `nodes` into chunks, with their rows of `left` and `right`."""
        max_nodes = CHUNK_ELEMENTS[nodes.device.type] // self.node_size
        size = max(1, max_nodes // CHUNK_MULTIPLE) * CHUNK_MULTIPLE
        padded = pad(nodes, (0, -len(nodes) % CHUNK_MULTIPLE))
        columns = nodes, self.left_rows[padded], self.right_rows[padded], self.labels[padded]
        for indices, left_rows, right_rows, labels in zip(
            *(column.split(size) for column in columns), strict=True
        ):
            inputs = left.index_select(0, left_rows), right.index_select(0, right_rows)
            yield _Chunk(indices, left_rows, right_rows, *inputs, labels)

    def score_chunk(self, chunk: _Chunk, use_autocast: bool) -> Tensor:
        # Autocast's cache would hand weights that were cast without a gradient to later callers.
        device_type = chunk.nodes.device.type
        with torch.autocast(device_type, torch.bfloat16, use_autocast, cache_enabled=False):
            return self.score_nodes(chunk.left, chunk.right, chunk.labels)[: len(chunk.nodes)]


class _RecomputedArcsFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scorer: NodeScorer, known: Tensor | None, *inputs: Tensor) -> Tensor:
        left, right, *_ = inputs
        ctx.scorer = scorer
        ctx.use_autocast = torch.is_autocast_enabled(left.device.type)
        ctx.save_for_backward(*inputs)
        if known is not None:
            return known.clone()
        nodes = torch.arange(len(scorer.labels), device=left.device)
        chunks = scorer.iterate_chunks(nodes, left, right)
        return torch.cat([scorer.score_chunk(chunk, ctx.use_autocast) for chunk in chunks])

    @staticmethod
    def backward(ctx: Any, grad_arcs: Tensor) -> tuple[Tensor | None, ...]:
        left, right, *parameters = ctx.saved_tensors
        grad_left, grad_right, *grad_parameters = (
            torch.zeros_like(tensor, dtype=torch.float32) for tensor in ctx.saved_tensors
        )
        for chunk in ctx.scorer.iterate_chunks(_select_visited_nodes(grad_arcs), left, right):
            inputs = [chunk.left.requires_grad_(), chunk.right.requires_grad_(), *parameters]
            with torch.enable_grad():
                arcs = ctx.scorer.score_chunk(chunk, ctx.use_autocast)
            chunk_left, chunk_right, *chunk_parameters = torch.autograd.grad(
                arcs, inputs, grad_arcs[chunk.nodes], materialize_grads=True
            )
            grad_left.index_add_(0, chunk.left_rows, chunk_left.float())
            grad_right.index_add_(0, chunk.right_rows, chunk_right.float())
            torch._foreach_add_(grad_parameters, chunk_parameters)
        return None, None, grad_left, grad_right, *grad_parameters


def _select_visited_nodes(grad_arcs: Tensor) -> Tensor:
    if not grad_arcs.is_cpu:  # selecting would make the host wait for the device
        return torch.arange(len(grad_arcs), device=grad_arcs.device)
    weights = grad_arcs.abs().sum(1)
    is_negligible = weights < MIN_GRADIENT_FRACTION * weights.max()  # false for NaN
    return (~is_negligible).nonzero()[:, 0]
