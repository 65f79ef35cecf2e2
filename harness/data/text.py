"""Text normalization, and the units (words or characters) that text is scored and timed in."""

from collections.abc import Iterable
from typing import Literal, Self

import regex
from pydantic import field_validator, model_validator

from harness.data.normalization import normalize_basic, normalize_v1, normalize_whisper_english
from harness.settings import Settings

NormalizerName = Literal["basic", "whisper_english", "v1"]

_LANGUAGE_TAG = regex.compile(r"[a-z]{2,3}(-[a-z0-9]{1,8})*")
_UNSPACED_SCRIPTS = "".join(
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
# Script extensions also list marks and signs shared with Latin, which must not count.
_UNSPACED_LETTER = rf"[[{_UNSPACED_SCRIPTS}]&&[\p{{L}}\p{{N}}]--\p{{scx=Latin}}]"
_UNSPACED_UNIT = regex.compile(_UNSPACED_LETTER, regex.V1)
_UNIT = regex.compile(rf"{_UNSPACED_LETTER}\p{{M}}*|[^\s{_UNSPACED_LETTER}]+", regex.V1)


class Normalizer(Settings):
    """A named text normalization. Call it on a raw transcript to get the text that is scored."""

    name: NormalizerName = "basic"
    """`basic` removes annotation tags and typographic variation, and keeps differences of meaning.
    `whisper_english` is Whisper's English normalizer. `v1` gives the scores of version 0.2."""
    language: str | None = None
    """A language code such as `en`, `tr` or `pt-BR`. It selects the case and number rules."""
    keep_case: bool = False
    """Do not fold case."""
    keep_punctuation: bool = False
    """Do not remove punctuation."""

    @field_validator("language")
    @classmethod
    def _validate_language(cls, language: str | None) -> str | None:
        if language is None:
            return None
        language_tag = language.strip().lower().replace("_", "-")
        if not _LANGUAGE_TAG.fullmatch(language_tag):
            raise ValueError(f"language is '{language}'; expected a code such as en, tr or pt-BR")
        return language_tag

    @model_validator(mode="after")
    def _validate_whisper_options(self) -> Self:
        if self.name != "whisper_english":
            return self
        if self.keep_case or self.keep_punctuation:
            raise ValueError(
                "keep_case and keep_punctuation do not apply to the whisper_english normalizer, "
                "which always removes both; use basic"
            )
        if self.primary_language not in ("", "en", "eng"):
            raise ValueError(
                f"the whisper_english normalizer is for English, but language is "
                f"'{self.language}'; use basic"
            )
        return self

    @property
    def primary_language(self) -> str:
        """`language` without its region or script, or "" if it is not set."""
        return (self.language or "").partition("-")[0]

    def __call__(self, text: str) -> str:
        """Return `text` normalized, in NFC and with single spaces. Combining marks are kept."""
        if self.name == "whisper_english":
            return normalize_whisper_english(text)
        if self.name == "v1":
            return normalize_v1(text, self.keep_case, self.keep_punctuation)
        return normalize_basic(text, self.language or "", self.keep_case, self.keep_punctuation)

    def format_label(self) -> str:
        """Return the name and the options that are set, as in `basic (language tr, keep_case)`."""
        options = [f"language {self.language}"] if self.language else []
        options += [flag for flag in ("keep_case", "keep_punctuation") if getattr(self, flag)]
        return f"{self.name} ({', '.join(options)})" if options else self.name


def is_unspaced(unit: str) -> bool:
    """Return whether `unit` is a character of a script that is written without spaces."""
    return _UNSPACED_UNIT.match(unit) is not None


def split_units(text: str) -> list[str]:
    """Split `text` into words, or into characters with their marks in an unspaced script."""
    return text.split() if text.isascii() else _UNIT.findall(text)


def get_cer_characters(text: str) -> str:
    """Return the characters of `text` that CER counts: a space only between two spaced words."""
    if text.isascii():
        return text
    pieces = []
    previous_is_spaced = False
    for unit in split_units(text):
        is_spaced = not is_unspaced(unit)
        pieces.append(" " + unit if is_spaced and previous_is_spaced else unit)
        previous_is_spaced = is_spaced
    return "".join(pieces)


def is_mostly_unspaced(texts: Iterable[str]) -> bool:
    """Return whether most units of `texts` belong to scripts that are written without spaces."""
    return sum(1 if is_unspaced(unit) else -1 for text in texts for unit in split_units(text)) > 0
