"""The tokens of a language model's words, and the model that spells out-of-vocabulary words."""

from collections.abc import Iterable, Sequence

import numpy as np

from harness.data.text import Normalizer, split_units
from harness.data.tokens import END_ID, Tokenizer
from harness.lm.kneser_ney import estimate_ngrams
from harness.lm.ngram import END_WORD, START_WORD, UNKNOWN_WORD, NgramLevel, NgramModel

SPELLING_ORDER = 4
TOKEN_PSEUDOCOUNT = 0.5
V1_WORD_END_PROBABILITY = 0.25

_SPECIAL_WORDS = (START_WORD, END_WORD, UNKNOWN_WORD, UNKNOWN_WORD.upper())


def encode_words(
    words: Iterable[str], tokens: Tokenizer, normalizer: Normalizer | None
) -> list[list[int] | None]:
    """Return each word's tokens, or None if it is not one encodable unit after `normalizer`."""
    spellings = []
    for word in words:
        units = split_units(normalizer(word) if normalizer else word)
        is_one_word = len(units) == 1 and word not in _SPECIAL_WORDS
        spellings.append(tokens.encode_unit(units[0]) if is_one_word else None)
    return spellings


def get_spelling_vocabulary(tokens: Tokenizer) -> list[str]:
    """Return a spelling model's symbols: the word's end, the other tokens, the word's start."""
    return [END_WORD, *map(str, range(1, len(tokens))), START_WORD]


def train_spelling_model(
    spellings: Iterable[Sequence[int] | None], tokens: Tokenizer
) -> NgramModel:
    """Estimate an n-gram over the tokens of a word. Each word counts once: OOV words are rare."""
    start_id = len(tokens)
    words = ((start_id, *spelling, END_ID) for spelling in spellings if spelling)
    text_ids = np.fromiter((token for word in words for token in word), np.int32)
    pseudocounts = np.append(np.full(len(tokens), TOKEN_PSEUDOCOUNT), 0.0)
    return estimate_ngrams(get_spelling_vocabulary(tokens), text_ids, SPELLING_ORDER, pseudocounts)


def create_v1_spelling_model(tokens: Tokenizer) -> NgramModel:
    """Return the uniform spelling model of format version 1."""
    probabilities = np.full(len(tokens), (1 - V1_WORD_END_PROBABILITY) / len(tokens), np.float32)
    probabilities[END_ID] = V1_WORD_END_PROBABILITY
    unigrams = NgramLevel(np.arange(len(tokens)), probabilities, np.ones_like(probabilities))
    return NgramModel.from_levels(get_spelling_vocabulary(tokens), [unigrams])
