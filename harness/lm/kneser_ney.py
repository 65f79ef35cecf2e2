"""N-gram estimation by interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998)."""

from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numba
import numpy as np

from harness.arrays import DoubleArray, FloatArray, IntArray
from harness.lm.ngram import END_WORD, START_WORD, UNKNOWN_WORD, Int32Array, NgramLevel, NgramModel

# For counts of 0, 1, 2 and more, where the text is too small to estimate them.
FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)
INVALID_INDEX = -1


class _LevelCounts(NamedTuple):
    keys: IntArray  # as in `NgramLevel`
    counts: Int32Array
    suffix_indices: Int32Array  # of the n-gram without its first word, in the level below


def train_word_ngrams(sentences: Iterable[Sequence[str]], order: int) -> NgramModel:
    """Estimate an open-vocabulary word model, reading `sentences` once.

    `<unk>` stands for all unseen words together. Its unigram probability is the Good-Turing
    estimate, from the number of words that occur once.
    """
    word_ids = {START_WORD: 0, END_WORD: 1, UNKNOWN_WORD: 2}
    text = array("i")
    for sentence in sentences:
        text.append(word_ids[START_WORD])
        text.extend([word_ids.setdefault(word, len(word_ids)) for word in sentence])
        text.append(word_ids[END_WORD])
    text_ids = np.frombuffer(text, np.int32)
    singleton_count = np.count_nonzero(np.bincount(text_ids)[word_ids[UNKNOWN_WORD] :] == 1)
    pseudocounts = np.zeros(len(word_ids))
    pseudocounts[word_ids[UNKNOWN_WORD]] = singleton_count or 0.5
    return estimate_ngrams(list(word_ids), text_ids, order, pseudocounts)


def estimate_ngrams(
    words: list[str], text_ids: Int32Array, order: int, pseudocounts: DoubleArray
) -> NgramModel:
    """Estimate a model from encoded text.

    Args:
        words: The vocabulary, which includes `<s>`.
        text_ids: Indices into `words`. Every sentence starts with that of `<s>`.
        order: The length of the longest n-grams.
        pseudocounts: [len(words)] added to the unigram counts, which are not discounted.
    """
    level_counts = _count_ngrams(text_ids, order, len(words), words.index(START_WORD))
    keys, counts, _ = level_counts.pop(0)
    probabilities = ((counts + pseudocounts) / (counts + pseudocounts).sum()).astype(np.float32)
    levels = [NgramLevel(keys, probabilities, np.ones_like(probabilities))]
    while level_counts:
        levels.append(_smooth_level(level_counts.pop(0), levels[-1], len(words)))
    return NgramModel.from_levels(words, levels)


def _count_ngrams(
    text_ids: Int32Array, order: int, vocabulary_size: int, start_id: int
) -> list[_LevelCounts]:
    """Return each order's Kneser-Ney counts.

    The highest order has occurrence counts. A lower one counts the distinct words that precede
    each n-gram, except that an n-gram that starts with `<s>` keeps its occurrence count.
    """
    counts = np.bincount(text_ids, minlength=vocabulary_size).astype(np.int32)
    counts[start_id] = 0
    levels = [_LevelCounts(np.arange(vocabulary_size), counts, np.zeros_like(counts))]
    indices = text_ids
    for _ in range(order - 1):
        level, indices = _count_next_level(text_ids, indices, vocabulary_size, start_id)
        lower_counts = levels[-1].counts
        predecessor_counts = np.bincount(level.suffix_indices, minlength=len(lower_counts))
        np.copyto(lower_counts, predecessor_counts, "unsafe", where=predecessor_counts > 0)
        levels.append(level)
    return levels


def _count_next_level(
    text_ids: Int32Array, lower_indices: Int32Array, vocabulary_size: int, start_id: int
) -> tuple[_LevelCounts, Int32Array]:
    """Count n-grams, given the index of the (n-1)-gram that ends at each position of the text.

    Also return the index of the n-gram that ends at each position, or `INVALID_INDEX` where it
    would cross the start of a sentence. Arrays are updated in place to limit peak memory.
    """
    keys = np.roll(lower_indices, 1).astype(np.int64)
    is_invalid = (keys == INVALID_INDEX) | (text_ids == start_id)
    keys *= vocabulary_size
    keys += text_ids
    keys[is_invalid] = INVALID_INDEX
    positions = keys.argsort().astype(np.int32)
    keys.sort()
    is_first = np.append(False, keys[1:] != keys[:-1])  # the invalid keys come first
    keys = keys[is_first]
    indices = np.empty_like(text_ids)
    indices[positions] = is_first.cumsum(dtype=np.int32) - 1
    first_offsets = np.flatnonzero(is_first).astype(np.int32)
    counts = np.diff(first_offsets, append=np.int32(len(text_ids)))
    return _LevelCounts(keys, counts, lower_indices[positions[first_offsets]]), indices


def _estimate_discounts(counts: Int32Array) -> FloatArray:
    """Return the discounts for counts of 0, 1, 2, and 3 or more."""
    frequencies = np.array([np.count_nonzero(counts == count) for count in (1, 2, 3, 4)])
    if frequencies.all():
        ratio = frequencies[0] / (frequencies[0] + 2 * frequencies[1])
        discounts = np.arange(1, 4) - np.arange(2, 5) * ratio * frequencies[1:] / frequencies[:-1]
        if (discounts > 0).all():
            return np.array([0, *discounts], np.float32)
    return np.array(FALLBACK_DISCOUNTS, np.float32)


def _smooth_level(level: _LevelCounts, lower: NgramLevel, vocabulary_size: int) -> NgramLevel:
    """Interpolate `level` with the level below it, and set `lower.backoffs`."""
    discounts = _estimate_discounts(level.counts)
    probabilities = _compute_probabilities(level, lower, discounts, vocabulary_size)
    return NgramLevel(level.keys, probabilities, np.ones_like(probabilities))


@numba.njit(cache=True)
def _compute_probabilities(
    level: _LevelCounts, lower: NgramLevel, discounts: FloatArray, vocabulary_size: int
) -> FloatArray:
    probabilities = np.empty(len(level.keys), np.float32)
    start = 0
    while start < len(level.keys):
        context_index = level.keys[start] // vocabulary_size
        total = 0.0
        discount_total = 0.0
        stop = start
        while stop < len(level.keys) and level.keys[stop] // vocabulary_size == context_index:
            total += level.counts[stop]
            discount_total += discounts[min(level.counts[stop], 3)]
            stop += 1
        lower.backoffs[context_index] = discount_total / total
        for index in range(start, stop):
            discounted_count = level.counts[index] - discounts[min(level.counts[index], 3)]
            lower_probability = lower.probabilities[level.suffix_indices[index]]
            probabilities[index] = (discounted_count + discount_total * lower_probability) / total
        start = stop
    return probabilities
