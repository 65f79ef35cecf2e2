"""The hypotheses of a batch of streams: extension, merging and pruning."""

from typing import Literal, NamedTuple

import numba
import numpy as np

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.tokens import BLANK_ID
from harness.search.prefixes import HASH, LABEL, LENGTH, PARENT, STEP, PrefixTree

# Of hypotheses with equal labels and position, `sum` adds the probabilities and `best` keeps the
# highest. `viterbi` keeps the best of those with equal position and length, whatever their labels,
# or if there is a `context_size`, of those with equal position and that many equal last labels.
Merging = Literal["sum", "best", "viterbi"]
NOT_EXTENDED = -1  # the label reported for a row that took no arc
_BY_ALL_LABELS = -1  # these two stand in for a context size
_BY_LENGTH = -2
HASH_MULTIPLIER = 6364136223846793005


class Arcs(NamedTuple):
    """The A ways to extend each of R hypotheses. Every array is [R, A].

    Attributes:
        scores: The score that the arc adds, or -inf for an unused arc.
        labels: The label that the arc appends, or `BLANK_ID` for none.
        positions: The state of the topology after the arc, such as CTC's last symbol.
        is_open: Whether the hypothesis is extended again within this step.
        label_log_probs: The model's log-probability of the label, without other scorers.
    """

    scores: FloatArray
    labels: IntArray
    positions: IntArray
    is_open: BoolArray
    label_log_probs: FloatArray


class _Rows(NamedTuple):
    scores: DoubleArray
    nodes: IntArray
    positions: IntArray
    is_open: BoolArray


class _Candidates(NamedTuple):
    """Scratch arrays for one stream. An arc row of -1 keeps the parent row as it is."""

    scores: DoubleArray
    keys: IntArray
    parents: IntArray
    arc_rows: IntArray
    arc_indices: IntArray


class Beam:
    """Stream s owns the `width` rows from s * width, best first. An empty row scores -inf.

    Attributes:
        streams: The stream index of each row.
        scores: The log-score of each row.
        nodes: The node of each row's labels in `prefixes`.
        positions: The topology state of each row, as in `Arcs`.
        is_open: Whether each row is still to be extended in the current step.
    """

    def __init__(
        self,
        stream_count: int,
        width: int,
        margin: float,
        merging: Merging,
        context_size: int | None = None,
    ) -> None:
        self.width = width
        self.margin = margin
        self.merging = merging
        self._context_size = _BY_ALL_LABELS
        if merging == "viterbi":
            self._context_size = _BY_LENGTH if context_size is None else context_size
        row_count = stream_count * width
        self.streams = np.repeat(np.arange(stream_count), width)
        self.scores = np.where(np.arange(row_count) % width == 0, 0.0, -np.inf)
        self.nodes = np.zeros(row_count, np.int64)
        self.positions = np.zeros(row_count, np.int64)
        self.is_open = np.zeros(row_count, np.bool_)
        self.prefixes = PrefixTree()

    def get_lengths(self, rows: IntArray) -> IntArray:
        """Return the label count of each of `rows`."""
        return self.prefixes.table[self.nodes[rows], LENGTH]

    def extend_rows(
        self, rows: IntArray, arcs: Arcs, step: IntArray | int
    ) -> tuple[IntArray, IntArray]:
        """Replace `rows` by their best `arcs`. The other rows of their streams also compete.

        Args:
            rows: [R] row indices in ascending order.
            arcs: The arcs of those rows.
            step: The step recorded for new labels: one value, or one for each row of the beam.

        Returns:
            For each row of the beam, its parent row and its label, which may be `BLANK_ID` or
            `NOT_EXTENDED`.
        """
        prefixes = self.prefixes
        prefixes.reserve_nodes(len(self.scores))
        # Plain tuples, because numba dispatches on named tuples through a slow path.
        parents, labels, prefixes.count = _extend_streams(
            (self.scores, self.nodes, self.positions, self.is_open),
            (prefixes.table, prefixes.label_log_probs, prefixes.count),
            (self.width, self.margin, self.merging == "sum", self._context_size),
            rows,
            tuple(arcs),
            np.full(len(self.scores), step),
        )
        return parents, labels

    def merge_equal_sequences(self, nodes: IntArray, scores: DoubleArray) -> DoubleArray:
        """Merge the [S, K] candidates of a stream that have equal labels, and return the scores.

        The best of each group gets the group's score, and the others get -inf.
        """
        return _merge_streams(self.prefixes.table[nodes, HASH], scores, self.merging == "sum")


@numba.njit(cache=True)
def _hash_child(parent_hash: int, label: int) -> int:
    mixed = (parent_hash + label + 1) * HASH_MULTIPLIER
    return mixed ^ (mixed >> 29)


@numba.njit(cache=True, inline="always")
def _hash_history(table: IntArray, node: int, label: int, context_size: int) -> int:
    """Hash what decides merging about the labels of `node` followed by `label`."""
    is_label = label != BLANK_ID
    if context_size == _BY_ALL_LABELS:
        return _hash_child(table[node, HASH], label) if is_label else table[node, HASH]
    if context_size == _BY_LENGTH:
        return (table[node, LENGTH] + is_label) << 32
    key = _hash_child(0, label) if is_label and context_size else 0
    for _ in range(context_size - is_label):
        key = _hash_child(key, table[node, LABEL])
        node = table[node, PARENT]
    return key


@numba.njit(cache=True)
def _merge_equal_keys(keys: IntArray, scores: DoubleArray, by_sum: bool, slots: IntArray) -> None:
    """Give the best entry of each key the merged score, and the others -inf, in place.

    `slots` is scratch space for an open-addressing hash table, of at least 4 × len(keys) entries.
    """
    slot_count = 2
    while slot_count < 2 * len(keys):
        slot_count *= 2
    slots[:slot_count] = -1
    unmerged = scores.copy()
    for index in range(len(keys)):
        if scores[index] == -np.inf:
            continue
        slot = ((keys[index] * HASH_MULTIPLIER) >> 40) & (slot_count - 1)
        while slots[slot] >= 0 and keys[slots[slot]] != keys[index]:
            slot = (slot + 1) & (slot_count - 1)
        best = slots[slot]
        if best < 0:
            slots[slot] = index
            continue
        pair = scores[best], scores[index]
        scores[best] = scores[index] = -np.inf
        if unmerged[index] > unmerged[best]:
            slots[slot] = index
        scores[slots[slot]] = np.logaddexp(pair[0], pair[1]) if by_sum else max(pair)


@numba.njit(cache=True)
def _merge_streams(hashes: IntArray, scores: DoubleArray, by_sum: bool) -> DoubleArray:
    merged = scores.copy()
    slots = np.empty(4 * scores.shape[1], np.int64)
    for stream in range(len(scores)):
        _merge_equal_keys(hashes[stream], merged[stream], by_sum, slots)
    return merged


@numba.njit(cache=True)
def _select_top_indices(scores: DoubleArray, selected: IntArray) -> int:
    """Fill `selected` with the indices of the best finite scores, best first; return the count."""
    count = 0
    for index, score in enumerate(scores):
        if score > (scores[selected[-1]] if count == len(selected) else -np.inf):
            count = min(count + 1, len(selected))
            rank = count - 1
            while rank > 0 and score > scores[selected[rank - 1]]:
                selected[rank] = selected[rank - 1]
                rank -= 1
            selected[rank] = index
    return count


@numba.njit(cache=True)
def _extend_streams(
    beam_arrays: tuple,
    prefixes: tuple,
    settings: tuple,
    rows: IntArray,
    arc_arrays: tuple,
    steps: IntArray,
) -> tuple[IntArray, IntArray, int]:
    beam = _Rows(*beam_arrays)
    arcs = Arcs(*arc_arrays)
    table, label_log_probs, node_count = prefixes
    width, margin, by_sum, context_size = settings
    old = _Rows(beam.scores.copy(), beam.nodes.copy(), beam.positions.copy(), beam.is_open.copy())
    parents = np.arange(len(beam.scores))
    labels = np.full(len(beam.scores), NOT_EXTENDED)
    arc_rows = np.full(len(beam.scores), -1)
    arc_rows[rows] = np.arange(len(rows))
    capacity = width * arcs.scores.shape[1]
    scratch = np.empty((4, capacity), np.int64)
    candidates = _Candidates(np.empty(capacity), scratch[0], scratch[1], scratch[2], scratch[3])
    slots = np.empty(4 * capacity, np.int64)
    selected = np.empty(width, np.int64)
    for first in range(0, len(beam.scores), width):
        if arc_rows[first : first + width].max() < 0:
            continue
        count = _collect_candidates(
            old, table, arcs, arc_rows, (first, width, margin, context_size), candidates
        )
        _merge_equal_keys(candidates.keys[:count], candidates.scores[:count], by_sum, slots)
        beam.scores[first : first + width] = -np.inf
        beam.is_open[first : first + width] = False
        for rank in range(_select_top_indices(candidates.scores[:count], selected)):
            row = first + rank
            chosen = selected[rank]
            parent = parents[row] = candidates.parents[chosen]
            beam.scores[row] = candidates.scores[chosen]
            beam.nodes[row] = old.nodes[parent]
            arc = candidates.arc_rows[chosen], candidates.arc_indices[chosen]
            if arc[0] < 0:
                beam.positions[row] = old.positions[parent]
                beam.is_open[row] = old.is_open[parent]
                continue
            labels[row] = arcs.labels[arc]
            beam.positions[row] = arcs.positions[arc]
            beam.is_open[row] = arcs.is_open[arc]
            if labels[row] != BLANK_ID:
                _write_node(table, node_count, old.nodes[parent], labels[row], steps[parent])
                label_log_probs[node_count] = arcs.label_log_probs[arc]
                beam.nodes[row] = node_count
                node_count += 1
    return parents, labels, node_count


@numba.njit(cache=True)
def _write_node(table: IntArray, node: int, parent: int, label: int, step: int) -> None:
    table[node, PARENT] = parent
    table[node, LABEL] = label
    table[node, STEP] = step
    table[node, LENGTH] = table[parent, LENGTH] + 1
    table[node, HASH] = _hash_child(table[parent, HASH], label)


@numba.njit(cache=True)
def _collect_candidates(
    beam: _Rows, table: IntArray, arcs: Arcs, arc_rows: IntArray, stream: tuple, output: _Candidates
) -> int:
    """Write one stream's candidates within the margin to `output`, and return their count."""
    first, width, margin, context_size = stream
    best_score = -np.inf
    for row in range(first, first + width):
        for index in range(arcs.scores.shape[1] if arc_rows[row] >= 0 else 1):
            added = arcs.scores[arc_rows[row], index] if arc_rows[row] >= 0 else 0.0
            if beam.scores[row] + added > best_score:
                best_score = beam.scores[row] + added
    count = 0
    for row in range(first, first + width):
        arc_row = arc_rows[row]
        for index in range(arcs.scores.shape[1] if arc_row >= 0 else 1):
            score = beam.scores[row] + (arcs.scores[arc_row, index] if arc_row >= 0 else 0.0)
            if not (score > -np.inf and score >= best_score - margin):
                continue
            label = arcs.labels[arc_row, index] if arc_row >= 0 else BLANK_ID
            position = arcs.positions[arc_row, index] if arc_row >= 0 else beam.positions[row]
            is_open = arcs.is_open[arc_row, index] if arc_row >= 0 else beam.is_open[row]
            key = _hash_history(table, beam.nodes[row], label, context_size)
            output.scores[count] = score
            output.keys[count] = key + 2 * position + is_open
            output.parents[count] = row
            output.arc_rows[count] = arc_row
            output.arc_indices[count] = index
            count += 1
    return count
