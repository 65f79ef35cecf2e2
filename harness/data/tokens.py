"""Tokenization of text into characters, subwords, words or phonemes."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import sentencepiece
from pydantic import Field

from harness.data.text import is_unspaced, split_units
from harness.errors import InputError
from harness.settings import Settings

# Id 0 is reserved. It has one of these roles, depending on the family.
BLANK_ID = 0  # the blank of a frame-synchronous family
START_ID = 0  # the first input of a decoder or language model
END_ID = 0  # the last output of a label-synchronous decoder or language model
PAD_ID = 0  # fills a batch of label sequences to a common length

_KINDS_WITHOUT_CHARACTER_FALLBACK = ("word", "phoneme")


class TokenOptions(Settings):
    kind: Literal["char", "subword", "word", "phoneme"] = "subword"
    """The output unit. `subword` is byte-pair encoding. `word` cannot output a word that the
    training text lacks. `phoneme` is scored by phone error rate."""
    size: int = Field(300, ge=2, le=100_000)
    """The maximum number of subwords. It grows to cover every character, and a small text
    needs fewer."""
    lexicon: str | None = None
    """For `phoneme`: a file with a word and its phones on each line. `an4` includes one."""


@dataclass(frozen=True)
class Tokenizer:
    """Maps normalized text to token ids and back. The field names are keys in saved models.

    Attributes:
        kind: As in `TokenOptions`.
        pieces: Each token's text. One that starts a word begins with a space, so decoding is
            concatenation. The reserved id 0 has the empty piece.
        words: The training vocabulary; for `phoneme`, the phones.
        subword_model: A SentencePiece model, in base64.
        pronunciations: For `phoneme`, each word's phones.
    """

    kind: str
    pieces: Sequence[str]
    words: Sequence[str]
    subword_model: str = ""
    pronunciations: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.pieces)

    @classmethod
    def train(cls, options: TokenOptions, texts: Iterable[str]) -> "Tokenizer":
        """Train a character, subword or word tokenizer on normalized `texts`."""
        word_counts = Counter(unit for text in texts for unit in split_units(text))
        words = sorted(word_counts)
        characters = {character for word in words for character in _add_word_boundary(word)}
        if options.kind != "subword":
            pieces = map(_add_word_boundary, words) if options.kind == "word" else characters
            return cls(options.kind, ["", *sorted(pieces)], words)
        model = _train_subword_model(word_counts, max(options.size, len(characters) + 2))
        tokenizer = cls(options.kind, [], words, base64.b64encode(model).decode())
        # A merge that only leads to longer pieces would be an output that is never trained.
        used_pieces = {piece for word in words for piece in tokenizer._split_pieces(word)}
        return replace(tokenizer, pieces=["", *sorted(characters | used_pieces)])

    @classmethod
    def from_lexicon(cls, lexicon: dict[str, list[str]], texts: Iterable[str]) -> "Tokenizer":
        """Create a phoneme tokenizer. `lexicon` must have the phones of every word of `texts`.

        A phone is written between slashes, and is scored as a word.
        """
        words = sorted({unit for text in texts for unit in split_units(text)})
        if missing_words := [word for word in words if word not in lexicon]:
            raise InputError(
                f"The lexicon lacks {len(missing_words)} of the corpus's words, such as "
                f"{', '.join(missing_words[:5])}. Add them to tokens.lexicon."
            )
        pronunciations = {
            word: [f"/{phone}/" for phone in phones] for word, phones in lexicon.items()
        }
        all_phones = sorted({phone for phones in pronunciations.values() for phone in phones})
        pieces = ["", *map(_add_word_boundary, all_phones)]
        return cls("phoneme", pieces, all_phones, pronunciations=pronunciations)

    @property
    def space(self) -> int | None:
        """The id of the token that is a single space, if there is one."""
        return self._piece_ids.get(" ")

    def get_scored_text(self, text: str) -> str:
        """Return the output expected for `text`: its phones for `phoneme`, or else `text`."""
        if not self.pronunciations:
            return text
        units = split_units(text)
        return " ".join(phone for unit in units for phone in self.pronunciations.get(unit, [unit]))

    def is_word_start(self, token_id: int) -> bool:
        """Return whether the token starts a word, or is a character of an unspaced script."""
        return self.pieces[token_id].startswith(" ") or is_unspaced(self.pieces[token_id])

    def can_encode(self, text: str) -> bool:
        """Return whether every word of `text` has tokens."""
        return all(map(self.encode_unit, split_units(text)))

    def encode_unit(self, unit: str) -> list[int] | None:
        """Return the token ids of one word, or None if it cannot be encoded."""
        if unit not in self._encoded_units:
            token_ids = []
            for piece in self._split_pieces(unit):
                is_one_token = (
                    piece in self._piece_ids or self.kind in _KINDS_WITHOUT_CHARACTER_FALLBACK
                )
                parts = [piece] if is_one_token else list(piece)
                token_ids += [self._piece_ids.get(part, BLANK_ID) for part in parts]
            self._encoded_units[unit] = None if BLANK_ID in token_ids else token_ids
        return self._encoded_units[unit]

    def encode_units(self, units: Sequence[str]) -> list[list[int]]:
        """Return each word's token ids, without a space token before the first word."""
        encoded_units = []
        for unit in units:
            if (token_ids := self.encode_unit(unit)) is None:
                raise InputError(f"The {self.kind} tokens cannot encode '{unit}'.")
            encoded_units.append(token_ids)
        if encoded_units and encoded_units[0][0] == self.space:
            encoded_units[0] = encoded_units[0][1:]
        return encoded_units

    def encode(self, text: str) -> list[int]:
        """Return the token ids of normalized `text`."""
        encoded_units = self.encode_units(split_units(text))
        return [token_id for token_ids in encoded_units for token_id in token_ids]

    def decode(self, token_ids: Iterable[int]) -> str:
        """Return the text of `token_ids`, with single spaces."""
        return " ".join("".join([self.pieces[token_id] for token_id in token_ids]).split())

    def compute_unencodable_rate(self, texts: Iterable[str]) -> float:
        """Return the percentage of the running words of `texts` that cannot be encoded."""
        encoded_units = [self.encode_unit(unit) for text in texts for unit in split_units(text)]
        return 100 * encoded_units.count(None) / max(len(encoded_units), 1)

    def _split_pieces(self, unit: str) -> list[str]:
        if self.kind != "subword":
            return [_add_word_boundary(part) for part in self.pronunciations.get(unit, [unit])]
        pieces = self._subword_processor.encode(_add_word_boundary(unit), out_type=str)
        return [piece.replace("▁", " ") for piece in pieces]

    @cached_property
    def _piece_ids(self) -> dict[str, int]:
        return {piece: token_id for token_id, piece in enumerate(self.pieces)}

    @cached_property
    def _encoded_units(self) -> dict[str, list[int] | None]:
        return {}

    @cached_property
    def _subword_processor(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(
            model_proto=base64.b64decode(self.subword_model)
        )


def _add_word_boundary(unit: str) -> str:
    return unit if is_unspaced(unit) else " " + unit


def _train_subword_model(word_counts: Counter[str], size: int) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        # Each distinct word is given once, with its count, so the cost follows the vocabulary.
        sentence_iterator=(
            f"{_add_word_boundary(word)}\t{count}" for word, count in word_counts.items()
        ),
        input_format="tsv",
        model_type="bpe",
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        unk_piece="<un known>",  # contains a space, so it equals no word of a corpus
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()
