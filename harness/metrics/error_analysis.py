"""Counts of the kinds of error in a table of utterances."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from harness.data.text import split_units
from harness.metrics.edits import EditOperation, align_words, find_edits

MIN_LOOP_REPEATS = 3
MIN_EXCESS_REPEATS = 2  # over the reference's
MAX_LOOP_PHRASE_WORDS = 4


@dataclass
class ErrorAnalysis:
    """Error counts over a set of utterances.

    Attributes:
        confusions: Counts of (reference word, hypothesis word), with "" on the side that has none.
        repeated_words: Inserted words that equal an adjacent hypothesis word.
        repeated_letters: The same for characters.
        deleted_repeats: Words lost from runs of equal reference words, at most n - 1 of a run of n.
        reference_repeats: Reference words that equal the previous one: the most `deleted_repeats`.
        deleted_last_words: Utterances whose last reference word is deleted.
        loops: Utterances in which a phrase occurs at least `MIN_LOOP_REPEATS` times in a row, and
            `MIN_EXCESS_REPEATS` times more than any phrase of the reference.
        empty: Utterances with a reference and an empty hypothesis.
    """

    confusions: Counter[tuple[str, str]] = field(default_factory=Counter)
    repeated_words: int = 0
    repeated_letters: int = 0
    deleted_repeats: int = 0
    reference_repeats: int = 0
    deleted_last_words: int = 0
    loops: int = 0
    empty: int = 0

    @classmethod
    def from_utterances(cls, utterances: pd.DataFrame) -> "ErrorAnalysis":
        """Analyze the normalized texts in the columns `reference` and `hypothesis`."""
        analysis = cls()
        columns = (utterances[name].tolist() for name in ("reference", "hypothesis"))
        for reference, hypothesis in zip(*columns, strict=True):
            analysis.add_utterance(reference, hypothesis)
        return analysis

    def add_utterance(self, reference: str, hypothesis: str) -> None:
        """Add the errors of one pair of normalized texts."""
        reference_words = split_units(reference)
        self.reference_repeats += sum(map(operator.eq, reference_words, reference_words[1:]))
        if reference == hypothesis:
            return
        hypothesis_words = split_units(hypothesis)
        if not (edits := find_edits(reference_words, hypothesis_words)):
            return  # only the spacing of an unspaced script differs
        self.confusions.update(
            [
                (
                    "" if tag == "insert" else reference_words[reference_index],
                    "" if tag == "delete" else hypothesis_words[hypothesis_index],
                )
                for tag, reference_index, hypothesis_index in edits
            ]
        )
        deleted_indices = {index for tag, index, _ in edits if tag == "delete"}
        character_edits = find_edits(reference, hypothesis)
        self.repeated_words += _count_repeated_insertions(edits, hypothesis_words)
        self.repeated_letters += _count_repeated_insertions(character_edits, hypothesis)
        self.deleted_repeats += _count_deleted_repeats(deleted_indices, reference_words)
        self.deleted_last_words += len(reference_words) - 1 in deleted_indices
        self.loops += _is_loop(reference_words, hypothesis_words)
        self.empty += not hypothesis


def pair_words(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Return the aligned (reference word, hypothesis word) pairs, with "" for a missing side."""
    reference_words = split_units(reference)
    hypothesis_words = split_units(hypothesis)
    return [
        (
            "" if pair.reference is None else reference_words[pair.reference],
            "" if pair.hypothesis is None else hypothesis_words[pair.hypothesis],
        )
        for pair in align_words(reference_words, hypothesis_words)
    ]


def count_max_repeats(words: Sequence[str]) -> int:
    """Return the most consecutive occurrences of a phrase of up to `MAX_LOOP_PHRASE_WORDS`."""
    max_repeats = 1
    for period in range(1, MAX_LOOP_PHRASE_WORDS + 1):
        matches = bytes(map(operator.eq, words, words[period:]))
        max_repeats = max(max_repeats, 1 + max(map(len, matches.split(b"\0"))) // period)
    return max_repeats


def _is_loop(reference_words: list[str], hypothesis_words: list[str]) -> bool:
    if len(hypothesis_words) - len(set(hypothesis_words)) < MIN_LOOP_REPEATS - 1:
        return False
    repeats = count_max_repeats(hypothesis_words)
    return (
        repeats >= MIN_LOOP_REPEATS
        and repeats >= count_max_repeats(reference_words) + MIN_EXCESS_REPEATS
    )


def _count_repeated_insertions(edits: list[EditOperation], hypothesis: Sequence[str]) -> int:
    return sum(
        hypothesis[max(index - 1, 0) : index + 2].count(hypothesis[index]) > 1
        for tag, _, index in edits
        if tag == "insert"
    )


def _count_deleted_repeats(deleted_indices: set[int], words: list[str]) -> int:
    count = 0
    for index in deleted_indices:
        if index and words[index - 1] == words[index]:
            count += 1
            continue
        # The first word of a run stands for a repeat only if a later word of the run remains.
        next_index = index + 1
        while next_index in deleted_indices and words[next_index] == words[index]:
            next_index += 1
        count += next_index < len(words) and words[next_index] == words[index]
    return count
