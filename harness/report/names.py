"""Display names and formats for families, factors and numbers."""

import re
from collections.abc import Iterable
from typing import Any

from harness.family_catalog import BASELINES, FAMILIES

CATALOG = FAMILIES | BASELINES
NULL_LEVEL = "null"  # the level of a factor that was explicitly set to null

_UNIT_SUFFIXES = {"ms": "ms", "hz": "Hz", "db": "dB", "seconds": "s", "hours": "h"}
_FACTOR_NAMES = {
    "aids": "training aids",
    "augment.splice": "word splicing probability",
    "augment.tempo": "tempo perturbation",
    "augment.warp": "vocal tract length perturbation",
    "budget.audio_hours": "training budget",
    "budget.epochs": "training epochs",
    "budget.parameters": "parameter budget",
    "budget.seconds": "training time",
    "budget.steps": "training steps",
    "data.train_hours": "training speech",
    "decode.beam": "beam size",
    "decode.chunk_ms": "audio chunk",
    "decode.lm": "language model",
    "decode.lm_order": "n-gram order",
    "decode.lm_weight": "language model weight",
    "encoder.chunk_ms": "attention chunk",
    "encoder.downsampling": "downsampling factor",
    "encoder.kind": "encoder",
    "encoder.pretrained": "pretrained encoder",
    "features.high_hz": "highest frequency",
    "features.mels": "mel bands",
    "hybrid.ctc_weight": "CTC weight in training",
    "hybrid.decode_ctc_weight": "CTC weight in decoding",
    "imported.hypotheses": "hypothesis file",
    "pretrained.model": "pretrained model",
    "tokens.kind": "token type",
    "tokens.size": "vocabulary size",
    "training.init_from": "initial model",
}
_FACTOR_UNITS = {"mocha.chunk": "frames"}
_FIELD_TERMS = {
    "look ahead": "look-ahead",
    "look back": "look-back",
    "ctc": "CTC",
    "lm ": "LM ",
    "fast emit": "FastEmit weight",
    "stable emit": "StableEmit discount",
}
_NULL_LEVEL_NAMES = {
    "data.train_hours": "all",
    "encoder.chunk_ms": "full context",
    "encoder.pretrained": "none",
    "training.init_from": "none",
    "budget.parameters": "not matched",
}


def get_family_name(family: str) -> str:
    """Return the display name of a built-in family, or the class name of a `module:Class`."""
    return CATALOG[family].display_name if family in CATALOG else family.rpartition(":")[2]


def get_family_order(family: str) -> int:
    """Return the sort key of `family`: its catalog index, with user-defined families last."""
    return list(CATALOG).index(family) if family in CATALOG else len(CATALOG)


def format_number(value: float | None, digits: int = 0) -> str:
    """Format `value` with thousands separators and no negative zero. None gives ""."""
    return "" if value is None else f"{round(value, digits) + 0:,.{digits}f}"


def format_interval(low: float, high: float) -> str:
    return f"{format_number(low, 1)} to {format_number(high, 1)}"


def format_count(count: float, noun: str) -> str:
    """Return, for example, "1 seed" or "3 seeds"."""
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_level(factor: str, level: Any) -> str:
    """Format one level of `factor`. None, for a factor that does not apply, gives ""."""
    if level is None:
        return ""
    return _NULL_LEVEL_NAMES.get(factor, "unset") if level == NULL_LEVEL else format_value(level)


def get_factor_unit(factor: str) -> str:
    """Return the unit that the field name `factor` ends in, or ""."""
    suffix = factor.replace(".", "_").rpartition("_")[2]
    return _FACTOR_UNITS.get(factor) or _UNIT_SUFFIXES.get(suffix, "")


def get_factor_name(factor: str) -> str:
    """Return a plain name for the dotted field name `factor`, without its unit."""
    if factor in _FACTOR_NAMES:
        return _FACTOR_NAMES[factor]
    section, _, field = factor.rpartition(".")
    stem, _, suffix = field.rpartition("_")
    name = (stem if stem and suffix in _UNIT_SUFFIXES else field).replace("_", " ")
    for words, term in _FIELD_TERMS.items():
        name = name.replace(words, term)
    return f"{get_family_name(section)} {name}".strip()


def format_factor_label(factor: str) -> str:
    """Return the axis label and column header of `factor`, such as "Beam size"."""
    unit = get_factor_unit(factor)
    return capitalize_first(get_factor_name(factor)) + (f" ({unit})" if unit else "")


def format_settings(factors: dict[str, Any], family: str) -> str:
    """Return, for example, "language model: ngram, window: 640 ms" for a system of `family`."""
    texts = []
    for factor, level in factors.items():
        name = get_factor_name(factor)
        if factor.startswith(f"{family}."):
            name = name.removeprefix(f"{get_family_name(family)} ")
        unit = get_factor_unit(factor) if is_number(level) else ""
        if level is not None:
            texts.append(f"{name}: {format_level(factor, level)} {unit}".rstrip())
    return ", ".join(texts)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def join_with_and(items: Iterable[str]) -> str:
    """Return "a, b and c"."""
    texts = list(items)
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_slug(text: str) -> str:
    """Return `text` as part of a file name: lowercase ASCII letters, digits and hyphens."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60] or "study"
