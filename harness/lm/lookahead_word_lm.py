"""A word n-gram as a scorer of tokens, by look-ahead over a prefix tree (Hori et al. 2018).

A token's probability is the fraction of the probability of the words with the current prefix that
remains after it. The vocabulary is open: an out-of-vocabulary (OOV) word has the probability of
`<unk>` times that of its tokens under a spelling model, an n-gram over the tokens of a word.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.tokens import END_ID, Tokenizer
from harness.lm.lookahead_index import (
    WORD_PROBABILITY_FLOOR,
    LookaheadIndex,
    TokenTree,
    add_child_masses,
    build_lookahead_index,
    build_token_tree,
)
from harness.lm.ngram import (
    END_WORD,
    NO_ROW,
    ROOT_ROW,
    START_WORD,
    UNKNOWN_WORD,
    NgramModel,
    NgramTrie,
    advance_contexts,
    compute_probability,
    fill_distribution,
    find_child,
)
from harness.search.memory import View

TOKEN_SMOOTHING = 1e-6  # the weight of a uniform distribution, so that no token is impossible
V1_TOKEN_SMOOTHING = 1e-3
UTTERANCE_START = -2  # the value of `nodes` before the first token
NO_WORD = -1


class WordLMState(NamedTuple):
    """The state of R hypotheses. Nothing else is kept, so memory is constant in a long stream."""

    log_probs: Tensor  # [R, V] of the next token
    nodes: Tensor  # [R] of the current word's prefix in the token tree; `NO_ROW` in an OOV word
    word_contexts: Tensor  # [R, order] of the completed words
    spelling_contexts: Tensor  # [R, spelling order] of the current word's tokens
    oov_masses: Tensor  # [R] the probability of the OOV words with the current prefix


class _Tables(NamedTuple):
    lookahead: LookaheadIndex
    tree: TokenTree
    root_node: int  # a field, since numba would compile its callees again for a literal
    spelling: NgramTrie
    spelling_start_contexts: IntArray
    oov_start_probabilities: DoubleArray  # [V] of an OOV word's first token
    can_continue_oov_word: BoolArray  # [V]
    is_word_start: BoolArray  # [V]
    space_id: int
    end_word_id: int
    unknown_word_id: int
    token_smoothing: float
    is_version_1: bool


class LookaheadWordLM:
    """A `Scorer` for shallow fusion. Symbol 0 is the end of the utterance.

    Args:
        ngrams: The word model.
        spellings: The tokens of each word of `ngrams`, or None for one that cannot be decoded.
        spelling_model: A model of OOV words. Its ids are token ids, 0 for the word's end and
            `len(tokens)` for its start.
        tokens: The recognizer's tokenizer.
        is_version_1: Score as models of format version 1 do: a word is OOV only once it has left
            the tree, and of words with equal tokens the first enters the history.
    """

    def __init__(
        self,
        ngrams: NgramModel,
        spellings: Sequence[Sequence[int] | None],
        spelling_model: NgramModel,
        tokens: Tokenizer,
        is_version_1: bool = False,
    ) -> None:
        tree = build_token_tree(spellings, len(tokens))
        is_word_start = np.array([tokens.is_word_start(token) for token in range(len(tokens))])
        start_probabilities = spelling_model.compute_distribution([len(tokens)])[: len(tokens)]
        self._tables = _Tables(
            lookahead=build_lookahead_index(ngrams, tree),
            tree=tree,
            root_node=ROOT_ROW,
            spelling=spelling_model.trie,
            spelling_start_contexts=spelling_model.get_contexts([len(tokens)]),
            oov_start_probabilities=start_probabilities * is_word_start,
            can_continue_oov_word=~is_word_start | is_version_1,
            is_word_start=is_word_start,
            space_id=NO_WORD if tokens.space is None else tokens.space,
            end_word_id=ngrams.words.index(END_WORD),
            unknown_word_id=NO_WORD if is_version_1 else ngrams.words.index(UNKNOWN_WORD),
            token_smoothing=V1_TOKEN_SMOOTHING if is_version_1 else TOKEN_SMOOTHING,
            is_version_1=is_version_1,
        )
        self._start_contexts = ngrams.get_contexts([ngrams.words.index(START_WORD)])

    def start(self, view: View) -> WordLMState:
        tables = self._tables
        log_probs = np.empty(len(tables.is_word_start), np.float32)
        _score_first_token(tables, self._start_contexts, log_probs)
        parts = (
            log_probs,
            UTTERANCE_START,
            self._start_contexts,
            tables.spelling_start_contexts,
            0.0,
        )
        return WordLMState(
            *(torch.from_numpy(np.array([part]).repeat(len(view.streams), 0)) for part in parts)
        )

    def score(self, state: WordLMState, view: View) -> tuple[Tensor, WordLMState]:
        return state.log_probs, state

    def feed(self, state: WordLMState, symbols: Tensor) -> WordLMState:
        arrays = [part.numpy().copy() for part in state]
        _feed_tokens(self._tables, symbols.numpy(), *arrays)
        return WordLMState(*map(torch.from_numpy, arrays))


@numba.njit(cache=True)
def _feed_tokens(
    tables: _Tables,
    token_ids: IntArray,
    log_probs: FloatArray,
    nodes: IntArray,
    word_contexts: IntArray,
    spelling_contexts: IntArray,
    oov_masses: DoubleArray,
) -> None:
    """Advance the arrays of a `WordLMState` in place by one token each."""
    masses = np.empty(log_probs.shape[1])
    buffer = np.empty(log_probs.shape[1])
    for row, token_id in enumerate(token_ids):
        node = nodes[row]
        oov_mass = oov_masses[row]
        contexts = word_contexts[row]
        spelling = spelling_contexts[row]
        if node == UTTERANCE_START:
            # A transcript does not start with the space token, so it is implied.
            node, oov_mass = _start_word(tables, contexts, spelling, tables.space_id)
            if token_id == tables.space_id:
                _end_word(tables, contexts, node)
        elif tables.is_word_start[token_id]:
            _end_word(tables, contexts, node)
        if tables.is_word_start[token_id]:
            node, oov_mass = _start_word(tables, contexts, spelling, token_id)
        else:
            node, oov_mass = _extend_word(tables, spelling, node, oov_mass, token_id)
        nodes[row] = node
        oov_masses[row] = oov_mass if node != NO_ROW else 1.0  # the scale cancels outside the tree
        masses[:] = 0.0
        end_mass = _add_continuations(
            tables, contexts, spelling, node, oov_masses[row], masses, buffer
        )
        if end_mass > 0:
            next_contexts = contexts.copy()
            _end_word(tables, next_contexts, node)
            _fill_word_starts(tables, next_contexts, buffer)
            scale = end_mass / buffer.sum()
            for next_token_id in range(len(masses)):
                masses[next_token_id] += scale * buffer[next_token_id]
        _fill_log_probs(masses, tables.token_smoothing, log_probs[row])


@numba.njit(cache=True)
def _score_first_token(tables: _Tables, contexts: IntArray, log_probs: FloatArray) -> None:
    masses = np.empty(len(log_probs))
    _fill_word_starts(tables, contexts, masses)
    if tables.space_id != NO_WORD:
        masses[tables.space_id] = 0.0
        spelling = tables.spelling_start_contexts.copy()
        node, oov_mass = _start_word(tables, contexts, spelling, tables.space_id)
        _add_continuations(tables, contexts, spelling, node, oov_mass, masses, masses.copy())
    _fill_log_probs(masses, tables.token_smoothing, log_probs)


@numba.njit(cache=True)
def _start_word(
    tables: _Tables, contexts: IntArray, spelling: IntArray, token_id: int
) -> tuple[int, float]:
    """Reset `spelling` for a word that starts with `token_id`. Return its node and OOV mass."""
    for length, context in enumerate(tables.spelling_start_contexts):
        spelling[length] = context
    oov_mass = compute_probability(tables.lookahead.trie, contexts, tables.unknown_word_id)
    return _extend_word(tables, spelling, tables.root_node, oov_mass, token_id)


@numba.njit(cache=True)
def _extend_word(
    tables: _Tables, spelling: IntArray, node: int, oov_mass: float, token_id: int
) -> tuple[int, float]:
    """Append `token_id` to `spelling`. Return the longer prefix's node and OOV mass."""
    oov_mass *= compute_probability(tables.spelling, spelling, token_id)
    advance_contexts(tables.spelling, spelling, token_id)
    return find_child(tables.tree.token_ids, tables.tree.child_offsets, node, token_id), oov_mass


@numba.njit(cache=True)
def _end_word(tables: _Tables, contexts: IntArray, node: int) -> None:
    """Append the word at `node` to `contexts`: of several with equal tokens, the most probable."""
    tree = tables.tree
    best_word_id = tables.unknown_word_id
    best_probability = -1.0
    if node != NO_ROW:
        for word_id in tree.word_ids[tree.start_ranks[node] : tree.complete_stop_ranks[node]]:
            probability = compute_probability(tables.lookahead.trie, contexts, numba.int64(word_id))
            if probability > best_probability:
                best_word_id = numba.int64(word_id)
                best_probability = np.inf if tables.is_version_1 else probability
    advance_contexts(tables.lookahead.trie, contexts, best_word_id)


@numba.njit(cache=True)
def _add_continuations(
    tables: _Tables,
    contexts: IntArray,
    spelling: IntArray,
    node: int,
    oov_mass: float,
    masses: DoubleArray,
    buffer: DoubleArray,
) -> float:
    """Add to `masses` the probability that the word goes on with each token.

    Return the probability that it ends at `node`. `buffer` is scratch space of size V.
    """
    tree = tables.tree
    fill_distribution(tables.spelling, spelling, oov_mass, buffer)
    end_mass = buffer[END_ID]
    # Version 1 spreads an OOV word's continuation over all symbols, the end of utterance included.
    buffer[END_ID] = buffer[END_ID + 1] if tables.is_version_1 else 0.0
    for token_id, can_continue in enumerate(tables.can_continue_oov_word):
        masses[token_id] += can_continue * buffer[token_id]
    if node != NO_ROW:
        add_child_masses(tables.lookahead, tree, contexts, node, masses)
        for word_id in tree.word_ids[tree.start_ranks[node] : tree.complete_stop_ranks[node]]:
            end_mass += compute_probability(tables.lookahead.trie, contexts, numba.int64(word_id))
            end_mass += WORD_PROBABILITY_FLOOR
    return end_mass


@numba.njit(cache=True)
def _fill_word_starts(tables: _Tables, contexts: IntArray, masses: DoubleArray) -> None:
    """Set `masses` to the probability that the next word starts with each token, or is `</s>`."""
    oov_mass = compute_probability(tables.lookahead.trie, contexts, tables.unknown_word_id)
    for token_id, probability in enumerate(tables.oov_start_probabilities):
        masses[token_id] = oov_mass * probability
    masses[END_ID] = compute_probability(tables.lookahead.trie, contexts, tables.end_word_id)
    add_child_masses(tables.lookahead, tables.tree, contexts, tables.root_node, masses)


@numba.njit(cache=True)
def _fill_log_probs(masses: DoubleArray, smoothing: float, log_probs: FloatArray) -> None:
    scale = (1 - smoothing) / max(masses.sum(), 1e-300)
    floor = smoothing / len(masses)
    for token_id, mass in enumerate(masses):
        log_probs[token_id] = np.log(np.float32(max(scale * mass, 0.0) + floor))
