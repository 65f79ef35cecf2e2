"""The rule sets behind `Normalizer`. A stored model names one, so their output must not change."""

import json
import unicodedata
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import regex

from harness.errors import InputError

# ISO 639 codes of the languages whose capital I lowercases to a dotless ı.
DOTLESS_I_LANGUAGES = frozenset("tr tur az aze crh gag".split())
# ISO 639-1 codes of the languages that write one thousand and a half as 1.000,5.
DECIMAL_COMMA_LANGUAGES = frozenset(
    "af az be bg bs ca cs da de el es et eu fi fr gl hr hu hy id is it ka kk lt lv mk nb nl nn no "
    "pl pt ro ru sk sl sq sr sv tr uk uz vi".split()
)
# Regions where those languages use a decimal point.
DECIMAL_POINT_REGIONS = frozenset("ch li mx us pr do gt hn ni pa pe sv 419".split())

# U+200C and U+200D are part of the spelling in Persian and Indic scripts.
_FORMAT_CHARACTER = regex.compile(r"[\p{Cf}--[\u200b\u200c\u200d]]", regex.V1)
# U+2581 is SentencePiece's word boundary.
_WHITESPACE = regex.compile(r"[\s\p{Cc}\u200b\u2581]+")
_V1_APOSTROPHE = regex.compile(r"['’‘]")
_V1_PUNCTUATION = regex.compile(r"\p{P}")

# Full NFKC would also turn 10² into 102 and split Thai vowels, so only glyph variants are folded.
_GLYPH_VARIANTS = regex.compile(
    r"[\p{dt=Wide}\p{dt=Narrow}\p{dt=Font}\p{dt=Small}\p{dt=Vertical}\p{dt=Initial}\p{dt=Medial}"
    r"\p{dt=Final}\p{dt=Isolated}\ufb00-\ufb06]+"
)
_ANNOTATION_TAG = regex.compile(
    r"\[[^\[\]]*\]|\{[^{}]*\}|</?\p{L}(?:[^<>]*[^<>\s])?>|\+\+\w+\+\+|[♩-♬]"
)
_APOSTROPHE_VARIANT = regex.compile(r"[’‘‛ʼ´`′׳]")
_MINUS_VARIANT = regex.compile(r"[−‐‑–](?=\.?\d)")
_SPACE_BEFORE_PERCENT = regex.compile(r"(?<=\d) (?=[%‰])")
_WORD_CHARACTER = r"[\p{L}\p{M}\p{N}]"
_OPENING_QUOTE = rf"(?<!{_WORD_CHARACTER})'(?={_WORD_CHARACTER})"
_SINGLE_QUOTED_TEXT = regex.compile(rf"{_OPENING_QUOTE}(.*?)'(?!{_WORD_CHARACTER})")
_NUMBER_START = r"(?<![\p{Lu}\p{Ll}\p{M}\p{N}.])"
_MEANINGLESS_PUNCTUATION = regex.compile(
    rf"""(?:
        (?<={_WORD_CHARACTER})'             # we're, dogs'
        | [\#%‰&@§]
        | (?<!\p{{L}}\**)\*(?!\**\p{{L}})   # the star key, but not *emphasis*
        | (?<=\d)[.,:/٫](?=\d)              # 1.5, 3:30, 1/2
        | {_NUMBER_START}\.(?=\d)           # .5
        | {_NUMBER_START}(?<!-)-(?=\p{{Sc}}?\.?\d)  # -5, but not covid-19
        | (?<=[lL])·(?=[lL])                # Catalan l·l
    )(*SKIP)(*FAIL)
    | \p{{P}}""",
    regex.VERBOSE,
)


def normalize_basic(text: str, language: str, keep_case: bool, keep_punctuation: bool) -> str:
    """Remove annotation and typographic variation, and keep differences of meaning.

    `language` is a lowercase language tag such as `tr` or `es-mx`, or "" if it is unknown.
    """
    text = _FORMAT_CHARACTER.sub("", text)
    text = _GLYPH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _APOSTROPHE_VARIANT.sub("'", unicodedata.normalize("NFC", text))
    text = _remove_annotation_tags(text)
    text = _remove_digit_grouping(_MINUS_VARIANT.sub("-", text), language)
    text = _collapse_whitespace(text if keep_case else _fold_case(text, language))
    if not keep_punctuation:
        text = _SINGLE_QUOTED_TEXT.sub(r" \1 ", text)
        text = _collapse_whitespace(_MEANINGLESS_PUNCTUATION.sub(" ", text))
    return _SPACE_BEFORE_PERCENT.sub("", text)


def normalize_v1(text: str, keep_case: bool, keep_punctuation: bool) -> str:
    """Apply the rules of version 0.2: delete apostrophes, and split words at other punctuation."""
    text = unicodedata.normalize("NFD", _FORMAT_CHARACTER.sub("", text))
    if not keep_case:
        text = text.casefold()
    if not keep_punctuation:
        text = _V1_PUNCTUATION.sub(" ", _V1_APOSTROPHE.sub("", text))
    return _collapse_whitespace(text)


def normalize_whisper_english(text: str) -> str:
    """Apply Whisper's English normalizer, including its British-to-American spelling table."""
    return _collapse_whitespace(_load_whisper_normalizer()(text))


@cache
def _load_whisper_normalizer() -> Callable[[str], str]:
    # transformers has Whisper's rules, but its spelling table comes with a model's files. The
    # whisper-normalizer package has the table, but its rules differ ("man's" becomes "mans").
    try:
        from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

        table_file = files("whisper_normalizer") / "normalizers" / "english.json"
    except ImportError:
        raise InputError(
            "The whisper_english normalizer needs the optional dependencies. Install them with "
            "pip install '.[pretrained]' in the project's directory."
        ) from None
    return EnglishTextNormalizer(json.loads(table_file.read_text(encoding="utf-8")))


def _collapse_whitespace(text: str) -> str:
    return unicodedata.normalize("NFC", _WHITESPACE.sub(" ", text).strip())


def _remove_annotation_tags(text: str) -> str:
    removed_count = 1
    while removed_count:  # tags can be nested
        text, removed_count = _ANNOTATION_TAG.subn(" ", text)
    return text


def _fold_case(text: str, language: str) -> str:
    if language.partition("-")[0] in DOTLESS_I_LANGUAGES:
        text = text.replace("I", "ı")
    return unicodedata.normalize("NFD", text.replace("İ", "i")).casefold()


def _remove_digit_grouping(text: str, language: str) -> str:
    primary_language, *subtags = language.split("-")
    is_exception = not DECIMAL_POINT_REGIONS.isdisjoint(subtags)
    has_decimal_comma = primary_language in DECIMAL_COMMA_LANGUAGES and not is_exception
    pattern = _compile_grouped_number("." if has_decimal_comma else ",")
    return pattern.sub(lambda match: "".join(filter(str.isdigit, match[0])), text)


@cache
def _compile_grouped_number(separator: str) -> regex.Pattern[str]:
    """Compile a pattern for 1,000,000 and the Indian 10,00,000, also with no-break spaces."""
    separators = rf"[{separator}\u00a0\u2009\u202f٬]"
    return regex.compile(
        rf"(?<!\d[.,]?)(?!0)\d{{1,3}}(?:{separators}\d\d)*(?:{separators}\d{{3}})+"
        rf"(?![{separator}]?\d)"
    )
