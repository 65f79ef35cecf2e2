"""The HMM's topology: each word's chain of states, with optional silence between words."""

from typing import NamedTuple

import numba
import numpy as np

from harness.arrays import BoolArray, DoubleArray, FloatArray, IntArray
from harness.data.lexicon import WordTree
from harness.data.tokens import BLANK_ID
from harness.search.beam import Arcs
from harness.search.moves import Moves

INITIAL_SILENCE = 0  # the position before the first word
PAUSE = 1  # the position of silence after any word
SILENCE_COLUMN = 0  # the column of both in the model's scores
UNFINISHED_WORD_SCORE = -100.0  # finite, because every hypothesis may end inside a word


class DecodingGraph(NamedTuple):
    """A lexicon tree expanded to P positions, each one HMM state of one tree node.

    Attributes:
        columns: [P] column of each position in the model's scores.
        entry_labels: [P] token appended on entering each position, or `BLANK_ID`.
        successor_offsets: [P + 1] range of each position's entries in `successors`.
        successors: The positions that follow each position, except those that start a new word.
        ends_word: [P] whether a new word may start after each position.
        word_entries: The first position of each child of the tree's root.
    """

    columns: IntArray
    entry_labels: IntArray
    successor_offsets: IntArray
    successors: IntArray
    ends_word: BoolArray
    word_entries: IntArray


def build_decoding_graph(tree: WordTree, space: int | None, offsets: IntArray) -> DecodingGraph:
    """Expand `tree`. Token t has one state for each column from `offsets[t]` to `offsets[t + 1]`.

    `space` is the id of the space token, which the first word does not start with.
    """
    columns = [SILENCE_COLUMN, SILENCE_COLUMN]
    entry_labels = [BLANK_ID, BLANK_ID]
    first_positions = {}
    for node in tree.nodes:
        first_positions[node] = len(columns)
        token_columns = range(offsets[node.token], offsets[node.token + 1])
        columns += token_columns
        entry_labels += [node.token, *[BLANK_ID] * (len(token_columns) - 1)]
    successors = [[position + 1] for position in range(len(columns))]
    initial_nodes = tree.get_initial_nodes(space).values()
    successors[INITIAL_SILENCE] = [first_positions[node] for node in initial_nodes]
    successors[PAUSE] = []
    ends_word = np.arange(len(columns)) == PAUSE
    for node, first in first_positions.items():
        last = first + offsets[node.token + 1] - offsets[node.token] - 1
        ends_word[last] = node.ended > node.first
        successors[last] = [first_positions[child] for child in node.children.values()]
        successors[last] += [PAUSE] if ends_word[last] else []
    return DecodingGraph(
        np.array(columns),
        np.array(entry_labels),
        np.cumsum([0, *map(len, successors)]),
        np.array([position for positions in successors for position in positions]),
        ends_word,
        np.array([first_positions[node] for node in tree.root.children.values()]),
    )


class LexiconMoves(Moves):
    """Transitions through `graph`. Starting a word costs `word_penalty` nats."""

    def __init__(self, graph: DecodingGraph, word_penalty: float) -> None:
        self._graph = graph
        self._word_penalty = word_penalty

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        arrays = _select_best_arcs(
            tuple(self._graph),
            model_scores,
            extra_scores,
            positions,
            beam_width,
            self._word_penalty,
        )
        return Arcs(*arrays)

    def compute_final_scores(self, positions: IntArray) -> DoubleArray:
        is_complete = self._graph.ends_word[positions] | (positions == INITIAL_SILENCE)
        return np.where(is_complete, 0.0, UNFINISHED_WORD_SCORE)


@numba.njit(cache=True)
def _select_best_arcs(
    graph_arrays: tuple,
    model_scores: FloatArray,
    extra_scores: FloatArray | None,
    positions: IntArray,
    beam_width: int,
    word_penalty: float,
) -> tuple:
    """Return the fields of `Arcs`, with the best `beam_width` arcs of each row in any order."""
    graph = DecodingGraph(*graph_arrays)
    scores = np.full((len(positions), beam_width), -np.inf, np.float32)
    labels = np.zeros(scores.shape, np.int64)
    targets = np.zeros(scores.shape, np.int64)
    log_probs = np.zeros(scores.shape, np.float32)
    for row, position in enumerate(positions):
        offset = graph.successor_offsets[position]
        successor_count = graph.successor_offsets[position + 1] - offset
        slot = 0
        # Arc -1 is the self-loop. The successors follow, and then the starts of new words.
        for arc in range(-1, successor_count + len(graph.word_entries) * graph.ends_word[position]):
            target = position
            label = BLANK_ID
            score = 0.0
            if arc >= 0:
                starts_word = arc >= successor_count
                target = (
                    graph.word_entries[arc - successor_count]
                    if starts_word
                    else graph.successors[offset + arc]
                )
                label = graph.entry_labels[target]
                if extra_scores is not None and label != BLANK_ID:
                    score = extra_scores[row, label]
                score -= word_penalty * (starts_word or position == INITIAL_SILENCE)
            emission = model_scores[row, graph.columns[target]]
            score += emission
            if arc + 1 < beam_width:
                slot = arc + 1
            elif arc + 1 == beam_width:
                slot = int(np.argmin(scores[row]))
            if score > scores[row, slot]:
                scores[row, slot] = score
                labels[row, slot] = label
                targets[row, slot] = target
                log_probs[row, slot] = emission
                if arc + 1 >= beam_width:
                    slot = int(np.argmin(scores[row]))
    return scores, labels, targets, np.zeros(scores.shape, np.bool_), log_probs
