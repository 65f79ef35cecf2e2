"""Label sequences as nodes of a prefix tree, so that extending one takes constant time."""

import numpy as np

PARENT, LABEL, LENGTH, STEP, HASH = range(5)  # the columns of `PrefixTree.table`
ROOT = 0  # the node of the empty sequence
INITIAL_CAPACITY = 256


class PrefixTree:
    """Equal sequences may have different nodes, but always have the same hash.

    Attributes:
        table: [capacity, 5] integer columns of each node.
        label_log_probs: [capacity] model log-probability of each node's last label.
        count: The number of nodes in use.
    """

    def __init__(self) -> None:
        self.table = np.zeros((INITIAL_CAPACITY, 5), np.int64)
        self.label_log_probs = np.zeros(INITIAL_CAPACITY, np.float32)
        self.count = 1

    def reserve_nodes(self, extra_count: int) -> None:
        """Grow the arrays, if needed, to hold `extra_count` more nodes."""
        required = self.count + extra_count
        if required > len(self.table):
            self.table = np.pad(self.table, ((0, required), (0, 0)))
            self.label_log_probs = np.pad(self.label_log_probs, (0, required))

    def compute_difference(self, old: int, new: int) -> tuple[list[int], list[int]]:
        """Return the nodes to drop from the end of `old`, and those to append to reach `new`."""
        dropped = []
        added = []
        table = self.table
        while table[old, HASH] != table[new, HASH]:
            if table[old, LENGTH] > table[new, LENGTH]:
                dropped.append(old)
                old = table[old, PARENT]
            else:
                added.append(new)
                new = table[new, PARENT]
        return dropped, added[::-1]

    def find_path(self, node: int) -> list[int]:
        """Return the node of each label in the sequence that ends at `node`."""
        return self.compute_difference(ROOT, node)[1]

    def read_sequence(self, node: int, column: int = LABEL) -> list[int]:
        """Return the labels of `node`, or with `column=STEP` the step that emitted each."""
        return [int(value) for value in self.table[self.find_path(node), column]]
