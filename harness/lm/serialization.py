"""Build a language model as plain data (JSON and tensors), so that a model file can contain it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.data.text import Normalizer, split_units
from harness.data.tokens import Tokenizer
from harness.errors import InputError
from harness.lm.arpa import read_arpa
from harness.lm.files import read_text_lines
from harness.lm.kneser_ney import train_word_ngrams
from harness.lm.lookahead_word_lm import LookaheadWordLM
from harness.lm.neural import BATCH_SIZE, NeuralLM
from harness.lm.ngram import END_WORD, START_WORD, NgramColumns, NgramModel, NgramTrie
from harness.lm.spelling import (
    SPELLING_ORDER,
    create_v1_spelling_model,
    encode_words,
    get_spelling_vocabulary,
    train_spelling_model,
)
from harness.nets.predictor import Predictor
from harness.search.scorer import Scorer

LM_REVISION = 2  # for cache keys: increase it when the same inputs give a different model
NEURAL_HIDDEN_SIZE = 128
NEURAL_MAX_STEPS = 4000


@dataclass(frozen=True)
class SerializedLM:
    """`description` is JSON, and its `kind` is `ngram` or `neural`."""

    description: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def from_arpa(cls, path: Path, tokens: Tokenizer, normalizer: Normalizer) -> "SerializedLM":
        """Read an ARPA file, whose words `normalizer` maps to those of the transcripts."""
        return cls._from_ngrams(read_arpa(path), tokens, normalizer, str(path))

    @classmethod
    def from_text_file(
        cls, kind: str, path: Path, tokens: Tokenizer, order: int, normalizer: Normalizer
    ) -> "SerializedLM":
        """Train on a plain or compressed file with one raw sentence on each line."""
        texts = filter(None, map(normalizer, read_text_lines(path)))
        if (first_text := next(texts, None)) is None:
            raise InputError(f"{path} has no words. Give decode.lm_text a sentence on each line.")
        return cls.train(kind, chain([first_text], texts), tokens, order)

    @classmethod
    def train(
        cls, kind: str, texts: Iterable[str], tokens: Tokenizer, order: int
    ) -> "SerializedLM":
        """Train an `ngram` of this `order`, or a `neural` model, on normalized `texts`."""
        if kind == "ngram":
            sentences = (_split_scored_words(text, tokens) for text in texts)
            ngrams = train_word_ngrams(filter(None, sentences), order)
            return cls._from_ngrams(ngrams, tokens, None, "the language model's text")
        encoded_sentences = list(_encode_neural_sentences(list(texts), tokens))
        if not encoded_sentences:
            raise _create_unencodable_error(tokens, "the language model's text")
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            model = _create_neural_lm(tokens).fit(encoded_sentences, NEURAL_MAX_STEPS)
        return cls({"kind": "neural"}, dict(model.state_dict()))

    @classmethod
    def _from_ngrams(
        cls, ngrams: NgramModel, tokens: Tokenizer, normalizer: Normalizer | None, source: str
    ) -> "SerializedLM":
        spellings = encode_words(ngrams.words, tokens, normalizer)
        if not any(spellings):
            raise _create_unencodable_error(tokens, source)
        tries = {"words": ngrams.trie, "spelling": train_spelling_model(spellings, tokens).trie}
        tensors = {
            f"{name}.{field}": torch.from_numpy(array)
            for name, trie in tries.items()
            for field, array in trie._asdict().items()
        }
        description = {
            "kind": "ngram",
            "words": ngrams.words,
            "order": ngrams.order,
            "spelling_order": SPELLING_ORDER,
            "normalizer": normalizer and normalizer.model_dump(),
        }
        return cls(description, tensors)

    def create_scorer(self, tokens: Tokenizer, device: torch.device) -> Scorer:
        """Return the model as a scorer of `tokens`. An n-gram runs on the CPU on any `device`."""
        if self.description["kind"] == "neural":
            model = _create_neural_lm(tokens)
            model.load_state_dict(self.tensors)
            return model.to(device).eval()
        if "rules" in self.description:
            return self._create_v1_word_lm(tokens)
        description = self.description
        ngrams = self._load_ngrams("words", description["words"], description["order"])
        spelling_model = self._load_ngrams(
            "spelling", get_spelling_vocabulary(tokens), description["spelling_order"]
        )
        normalizer = description["normalizer"] and Normalizer(**description["normalizer"])
        spellings = encode_words(ngrams.words, tokens, normalizer)
        return LookaheadWordLM(ngrams, spellings, spelling_model, tokens)

    def _load_ngrams(self, name: str, words: list[str], order: int) -> NgramModel:
        trie = NgramTrie(*(self.tensors[f"{name}.{field}"].numpy() for field in NgramTrie._fields))
        if not trie.is_valid(len(words), order):
            raise ValueError(f"the language model's table '{name}' is inconsistent")
        return NgramModel(words, order, trie)

    def _create_v1_word_lm(self, tokens: Tokenizer) -> LookaheadWordLM:
        columns = [
            NgramColumns(*(self.tensors[f"{name}.{index}"].numpy() for name in ("grams", "values")))
            for index in range(len(self.tensors) // 2)
        ]
        ngrams = NgramModel.from_columns(self.description["words"], columns)
        rules = self.description["rules"]
        normalizer = None if rules is None else Normalizer(name="v1", **rules)
        spellings = encode_words(ngrams.words, tokens, normalizer)
        spelling_model = create_v1_spelling_model(tokens)
        return LookaheadWordLM(ngrams, spellings, spelling_model, tokens, is_version_1=True)


def _split_scored_words(text: str, tokens: Tokenizer) -> list[str]:
    """Return the words, or phones, of `text` without any sentence markers that it contains."""
    words = split_units(tokens.get_scored_text(text))
    return [word for word in words if word not in (START_WORD, END_WORD)]


def _encode_neural_sentences(texts: list[str], tokens: Tokenizer) -> Iterator[list[int]]:
    """Encode as many of `texts` as training can draw, without words that cannot be encoded."""
    max_count = NEURAL_MAX_STEPS * BATCH_SIZE
    for index in np.sort(np.random.default_rng(0).permutation(len(texts))[:max_count]):
        if words := [unit for unit in split_units(texts[index]) if tokens.encode_unit(unit)]:
            yield tokens.encode(tokens.get_scored_text(" ".join(words)))


def _create_neural_lm(tokens: Tokenizer) -> NeuralLM:
    return NeuralLM(Predictor("lstm", len(tokens), NEURAL_HIDDEN_SIZE))


def _create_unencodable_error(tokens: Tokenizer, source: str) -> InputError:
    return InputError(f"The {tokens.kind} tokens can encode none of the words in {source}.")
