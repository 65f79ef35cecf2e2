"""Tables that give the n-gram probability of all words with a given token prefix.

Words are ranked by their token sequences, so the words with one prefix have consecutive ranks. With
back-off, the probability of a set of words is a weighted sum over the history's contexts:

    P(set | h) = sum over w in set with (h, w) listed of [P(w | h) - backoff(h) P(w | h')]
                 + backoff(h) P(set | h'),

where h' is h without its oldest word. Cumulative sums of the bracketed term, in rank order, give
each context's part with two binary searches, whatever the size of the vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from harness.arrays import DoubleArray, IntArray
from harness.lm.ngram import (
    NO_ROW,
    ROOT_ROW,
    Int32Array,
    NgramModel,
    NgramTrie,
    advance_contexts,
    compute_probability,
    find_lower_bound,
)

WORD_PROBABILITY_FLOOR = 1e-12  # added to every listed word


class TokenTree(NamedTuple):
    """The prefix tree of the words' token sequences, laid out like `NgramTrie`."""

    token_ids: Int32Array  # [nodes] the last token of the node's prefix
    child_offsets: Int32Array  # [nodes + 1]
    start_ranks: Int32Array  # [nodes] the words with this prefix have ranks start to stop,
    complete_stop_ranks: Int32Array  # [nodes] and those that equal it come first
    stop_ranks: Int32Array  # [nodes]
    word_ids: Int32Array  # [ranks]


class LookaheadIndex(NamedTuple):
    """`ranks` and `cumulative_masses` have `trie`'s rows, with each context's sorted by rank."""

    trie: NgramTrie
    ranks: Int32Array
    cumulative_masses: DoubleArray


def build_token_tree(spellings: Sequence[Sequence[int] | None], token_count: int) -> TokenTree:
    """Build the tree of each word's tokens. A word whose spelling is None is left out."""
    ranked = sorted((spelling, word_id) for word_id, spelling in enumerate(spellings) if spelling)
    lengths = np.array([len(spelling) for spelling, _ in ranked], np.int64)
    flat_tokens = np.fromiter((token for spelling, _ in ranked for token in spelling), np.int64)
    token_offsets = lengths.cumsum() - lengths
    ranks = np.arange(len(ranked))  # of the words that reach the current depth
    nodes = np.zeros_like(ranks)
    levels = [np.array([[NO_ROW], [0], [0], [0], [len(ranked)]])]
    node_count = 1
    for depth in range(lengths.max(initial=0)):
        is_longer = lengths[ranks] > depth
        ranks = ranks[is_longer]
        keys = nodes[is_longer] * token_count + flat_tokens[token_offsets[ranks] + depth]
        keys, first_indices, indices = np.unique(keys, return_index=True, return_inverse=True)
        starts = ranks[first_indices]
        complete_stops = starts + np.bincount(indices, lengths[ranks] == depth + 1).astype(int)
        stops = starts + np.bincount(indices)
        levels.append(np.stack([*np.divmod(keys, token_count), starts, complete_stops, stops]))
        nodes = node_count + indices
        node_count += len(keys)
    parents, token_ids, starts, complete_stops, stops = np.hstack(levels)
    child_offsets = parents.searchsorted(np.arange(node_count + 1))
    word_ids = [word_id for _, word_id in ranked]
    columns = (token_ids, child_offsets, starts, complete_stops, stops, word_ids)
    return TokenTree(*(np.array(column, np.int32) for column in columns))


def build_lookahead_index(ngrams: NgramModel, tree: TokenTree) -> LookaheadIndex:
    """Index `ngrams` by the ranks of `tree`. Words outside the tree are ranked last."""
    word_ranks = np.full(len(ngrams.words), len(tree.word_ids), np.int32)
    word_ranks[tree.word_ids] = np.arange(len(tree.word_ids))
    row_count = len(ngrams.trie.word_ids)
    index = LookaheadIndex(ngrams.trie, np.zeros(row_count, np.int32), np.zeros(row_count))
    _fill_index(index, word_ranks, ngrams.order)
    return index


@numba.njit(cache=True)
def _fill_index(index: LookaheadIndex, word_ranks: Int32Array, order: int) -> None:
    """Visit the contexts depth first. `contexts[k]` describes the path's first k words."""
    trie = index.trie
    contexts = np.full((order, order), NO_ROW)
    contexts[:, 0] = ROOT_ROW
    next_rows = np.zeros(order, np.int64)
    _fill_context(index, word_ranks, contexts[0, :1])
    next_rows[0] = trie.child_offsets[ROOT_ROW]
    depth = 0
    while depth >= 0:
        row = next_rows[depth]
        if depth == order - 1 or row == trie.child_offsets[contexts[depth, depth] + 1]:
            depth -= 1
            continue
        next_rows[depth] += 1
        if trie.child_offsets[row] < trie.child_offsets[row + 1]:
            depth += 1
            for length in range(depth):
                contexts[depth, length] = contexts[depth - 1, length]
            advance_contexts(trie, contexts[depth, : depth + 1], numba.int64(trie.word_ids[row]))
            _fill_context(index, word_ranks, contexts[depth, : depth + 1])
            next_rows[depth] = trie.child_offsets[row]


@numba.njit(cache=True)
def _fill_context(index: LookaheadIndex, word_ranks: Int32Array, contexts: IntArray) -> None:
    trie = index.trie
    context = contexts[-1]
    start = trie.child_offsets[context]
    stop = trie.child_offsets[context + 1]
    for row in range(start, stop):
        index.ranks[row] = word_ranks[trie.word_ids[row]]
    total = 0.0
    for offset, source_offset in enumerate(np.argsort(index.ranks[start:stop])):
        word_id = numba.int64(trie.word_ids[start + source_offset])
        probability = trie.probabilities[start + source_offset]
        if not np.isnan(probability):
            lower_probability = compute_probability(trie, contexts[:-1], word_id)
            total += probability - trie.backoffs[context] * lower_probability
        index.ranks[start + offset] = word_ranks[word_id]
        index.cumulative_masses[start + offset] = total


@numba.njit(cache=True)
def add_child_masses(
    index: LookaheadIndex, tree: TokenTree, contexts: IntArray, node: int, masses: DoubleArray
) -> None:
    """Add to `masses[token]` the probability of the words that extend `node` by that token."""
    ranks = index.ranks
    cumulative_masses = index.cumulative_masses
    children = range(tree.child_offsets[node], tree.child_offsets[node + 1])
    for child in children:
        word_count = tree.stop_ranks[child] - tree.start_ranks[child]
        masses[tree.token_ids[child]] += WORD_PROBABILITY_FLOOR * word_count
    backoff = 1.0
    for context in contexts[::-1]:
        if context == NO_ROW:
            continue
        start = numba.int64(index.trie.child_offsets[context])
        stop = numba.int64(index.trie.child_offsets[context + 1])
        row = find_lower_bound(ranks, start, stop, tree.complete_stop_ranks[node])
        previous_total = cumulative_masses[row - 1] if row > start else 0.0
        for child in children:
            stop_rank = tree.stop_ranks[child]
            if row < stop and ranks[row] < stop_rank:
                # Ranks are distinct, which bounds the search. For unigrams the bound is exact.
                bound = min(stop, row + stop_rank - ranks[row])
                is_exact = ranks[bound - 1] < stop_rank
                row = bound if is_exact else find_lower_bound(ranks, row, bound, stop_rank)
                total = cumulative_masses[row - 1]
                masses[tree.token_ids[child]] += backoff * (total - previous_total)
                previous_total = total
        backoff *= index.trie.backoffs[context]
