"""A back-off n-gram model, stored as a trie in flat arrays at 16 bytes an n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.errors import InputError

START_WORD = "<s>"
END_WORD = "</s>"
UNKNOWN_WORD = "<unk>"
ROOT_ROW = 0
NO_ROW = -1

Int32Array = NDArray[np.int32]


class NgramTrie(NamedTuple):
    """One row for each n-gram, sorted by order and then by word ids. Row 0 is the empty n-gram.

    A history is represented by its `contexts`, an [order] array in which entry k is the row of the
    last k words, or `NO_ROW` if the model does not have that k-gram.
    """

    word_ids: Int32Array  # [N] the n-gram's last word
    probabilities: FloatArray  # [N] NaN for a row that exists only as a context
    backoffs: FloatArray  # [N]
    child_offsets: Int32Array  # [N + 1] row r is extended by rows [r] to [r + 1], exclusive

    def is_valid(self, vocabulary_size: int, order: int) -> bool:
        """Return whether every index is in range, which the compiled lookups do not check."""
        row_count = len(self.word_ids)
        offsets = self.child_offsets
        return bool(
            order > 0
            and len(self.probabilities) == len(self.backoffs) == len(offsets) - 1 == row_count
            and 0 <= self.word_ids.min() <= self.word_ids.max() < vocabulary_size
            and 0 < offsets[0] <= offsets[-1] <= row_count
            and (offsets[:-1] <= offsets[1:]).all()
        )


class NgramLevel(NamedTuple):
    """The n-grams of one order, sorted by key."""

    keys: IntArray  # the context's index in the level below * vocabulary size + the last word's id
    probabilities: FloatArray
    backoffs: FloatArray


class NgramColumns(NamedTuple):
    """The n-grams of order n, unsorted."""

    word_ids: Int32Array  # [n, count]
    values: FloatArray  # [2, count] probabilities and back-off weights


@dataclass(frozen=True)
class NgramModel:
    """A vocabulary, and the n-grams over its indices up to length `order`."""

    words: list[str]
    order: int
    trie: NgramTrie

    @classmethod
    def from_levels(cls, words: list[str], levels: list[NgramLevel]) -> "NgramModel":
        """Build a model from the levels of order 1, 2 and so on.

        The list `levels` is emptied, so that each level's memory is freed once it is copied.
        """
        order = len(levels)
        row_count = 1 + sum(len(level.keys) for level in levels)
        trie = NgramTrie(
            np.zeros(row_count, np.int32),
            np.zeros(row_count, np.float32),
            np.zeros(row_count, np.float32),
            np.zeros(row_count + 1, np.int32),
        )
        trie.backoffs[ROOT_ROW] = 1
        context_start = ROOT_ROW
        start = ROOT_ROW + 1
        while levels:
            level = levels.pop(0)
            rows = slice(start, start + len(level.keys))
            np.remainder(level.keys, len(words), out=trie.word_ids[rows], casting="unsafe")
            trie.probabilities[rows] = level.probabilities
            trie.backoffs[rows] = level.backoffs
            first_keys = np.arange(0, (start - context_start) * len(words), len(words))
            trie.child_offsets[context_start:start] = level.keys.searchsorted(first_keys)
            trie.child_offsets[context_start:start] += start
            context_start = start
            start = rows.stop
        trie.child_offsets[context_start:] = row_count
        return cls(words, order, trie)

    @classmethod
    def from_columns(cls, words: list[str], columns: list[NgramColumns]) -> "NgramModel":
        """Build a model from the n-grams of order 1, 2 and so on, and empty the list `columns`."""
        levels: list[NgramLevel] = []
        while len(levels) < len(columns):
            word_ids, values = columns[len(levels)]
            context_indices, is_found = _find_ngrams(levels, word_ids[:-1], len(words))
            if not is_found.all():
                # Pruning can remove the context of an n-gram. Add it, and index its order again.
                levels.pop()
                missing_contexts = np.unique(word_ids[:-1, ~is_found], axis=1)
                columns[len(levels)] = _add_contexts(columns[len(levels)], missing_contexts)
                continue
            keys = context_indices
            keys *= len(words)
            keys += word_ids[-1]
            row_order = keys.argsort()
            keys.sort()
            if len(duplicates := np.flatnonzero(keys[1:] == keys[:-1])):
                ngram = " ".join(words[index] for index in word_ids[:, row_order[duplicates[0]]])
                raise InputError(f"the n-gram '{ngram}' is listed twice")
            levels.append(NgramLevel(keys, values[0][row_order], values[1][row_order]))
        del word_ids, values, row_order
        columns.clear()
        return cls.from_levels(words, levels)

    def get_contexts(self, history: Sequence[int]) -> IntArray:
        """Return the `contexts` of `history`, a sequence of word ids with the latest last."""
        contexts = np.full(self.order, NO_ROW)
        contexts[0] = ROOT_ROW
        for word_id in history:
            advance_contexts(self.trie, contexts, word_id)
        return contexts

    def compute_distribution(self, history: Sequence[int]) -> DoubleArray:
        """Return the probability of every word after `history`."""
        probabilities = np.zeros(len(self.words))
        fill_distribution(self.trie, self.get_contexts(history), 1.0, probabilities)
        return probabilities


def _find_ngrams(
    levels: list[NgramLevel], word_ids: Int32Array, vocabulary_size: int
) -> tuple[IntArray, NDArray[np.bool_]]:
    """Return the index in its level of each of the [n, count] n-grams, and whether it is there."""
    indices = np.zeros(word_ids.shape[1], np.int64)
    is_found = np.ones(word_ids.shape[1], np.bool_)
    for level, column in zip(levels, word_ids, strict=True):
        if not len(level.keys):
            return indices, np.zeros_like(is_found)
        keys = indices
        keys *= vocabulary_size
        keys += column
        indices = level.keys.searchsorted(keys)
        is_found &= level.keys.take(indices, mode="clip") == keys
    return indices, is_found


def _add_contexts(columns: NgramColumns, word_ids: Int32Array) -> NgramColumns:
    values = np.tile(np.array([[np.nan], [1.0]], np.float32), word_ids.shape[1])
    return NgramColumns(
        np.hstack([columns.word_ids, word_ids]), np.hstack([columns.values, values])
    )


@numba.njit(cache=True, inline="always")
def find_lower_bound(values: Int32Array, start: int, stop: int, value: int) -> int:
    """Return the first index in the sorted `values[start:stop]` with at least `value`."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@numba.njit(cache=True, inline="always")
def find_child(word_ids: Int32Array, child_offsets: Int32Array, row: int, word_id: int) -> int:
    """Return the row of a trie that extends `row` by `word_id`, or `NO_ROW`."""
    if row == NO_ROW:
        return NO_ROW
    stop = child_offsets[row + 1]
    child = find_lower_bound(word_ids, numba.int64(child_offsets[row]), numba.int64(stop), word_id)
    return child if child < stop and word_ids[child] == word_id else NO_ROW


@numba.njit(cache=True)
def advance_contexts(trie: NgramTrie, contexts: IntArray, word_id: int) -> None:
    """Append `word_id` to the history, in place. An id outside the vocabulary clears it."""
    for length in range(len(contexts) - 1, 0, -1):
        row = contexts[length - 1]
        contexts[length] = find_child(trie.word_ids, trie.child_offsets, row, word_id)


@numba.njit(cache=True)
def compute_probability(trie: NgramTrie, contexts: IntArray, word_id: int) -> float:
    """Return the probability of `word_id` after the history, with back-off."""
    backoff = 1.0
    for context in contexts[::-1]:
        if context != NO_ROW:
            row = find_child(trie.word_ids, trie.child_offsets, context, word_id)
            if row != NO_ROW and not np.isnan(trie.probabilities[row]):
                return backoff * trie.probabilities[row]
            backoff *= trie.backoffs[context]
    return 0.0


@numba.njit(cache=True)
def fill_distribution(
    trie: NgramTrie, contexts: IntArray, scale: float, probabilities: DoubleArray
) -> None:
    """Set `probabilities` to `scale` times each word's probability after the history.

    Words whose ids lie beyond the array are skipped.
    """
    probabilities[:] = 0.0
    for length, context in enumerate(contexts):
        if context == NO_ROW:
            continue
        weight = scale
        for longer_context in contexts[length + 1 :]:
            if longer_context != NO_ROW:
                weight *= trie.backoffs[longer_context]
        for row in range(trie.child_offsets[context], trie.child_offsets[context + 1]):
            word_id = trie.word_ids[row]
            if word_id < len(probabilities) and not np.isnan(trie.probabilities[row]):
                probabilities[word_id] = weight * trie.probabilities[row]
