"""Read a back-off n-gram model in the ARPA format."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from harness.errors import InputError
from harness.lm.files import read_byte_lines
from harness.lm.ngram import END_WORD, START_WORD, UNKNOWN_WORD, NgramColumns, NgramModel

# KenLM gives <unk> the probability of one unseen word, and other toolkits omit it. Here it stands
# for all unseen words together.
MIN_UNKNOWN_PROBABILITY = 1e-3
MAX_LOG10_VALUE = 30.0  # keeps back-off weights finite in float32

_SECTION_HEADING = re.compile(rb"\\(\d+)-grams:")


def read_arpa(path: Path) -> NgramModel:
    """Read a plain or compressed ARPA file. Fields are split at ASCII white space, as in KenLM."""
    lines = enumerate(read_byte_lines(path), start=1)
    heading = next((line.strip() for _, line in lines if _SECTION_HEADING.match(line.strip())), b"")
    word_ids: dict[bytes, int] = defaultdict(count().__next__)
    columns: list[NgramColumns] = []
    while heading == b"\\%d-grams:" % (len(columns) + 1):
        section, heading = _read_section(lines, len(columns) + 1, word_ids, path)
        columns.append(section)
        del section
    if not columns or heading != b"\\end\\":
        raise InputError(
            f"{path} is not a complete ARPA file: expected \\1-grams:, any higher orders in "
            "sequence, and then \\end\\."
        )
    try:
        words = [word.decode() for word in word_ids]
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: the word {error.object!r} is not UTF-8 text.") from None
    if END_WORD not in words:
        raise InputError(f"{path} has no {END_WORD}, so no sentence could end.")
    words += [] if START_WORD in words else [START_WORD]
    columns[0] = _ensure_unknown_word(words, columns[0])
    try:
        return NgramModel.from_columns(words, columns)
    except InputError as error:
        raise InputError(f"{path}: {error}.") from None


def _read_section(
    lines: Iterator[tuple[int, bytes]], order: int, word_ids: dict[bytes, int], path: Path
) -> tuple[NgramColumns, bytes]:
    """Return the n-grams up to the next heading, and that heading (empty at the end of file)."""
    ids = array("i")
    log_values = array("f")
    get_word_id = word_ids.__getitem__
    heading = b""
    for line_number, line in lines:
        if not (fields := line.split()):
            continue
        try:
            log_probability = float(fields[0])
            log_backoff = float(fields[-1]) if len(fields) == order + 2 else 0.0
            is_valid = log_probability < MAX_LOG10_VALUE and log_backoff < MAX_LOG10_VALUE
        except ValueError:
            if fields[0].startswith(b"\\"):
                heading = line.strip()
                break
            is_valid = False
        if not is_valid or not order < len(fields) <= order + 2:
            raise InputError(f"{path}, line {line_number}: not an ARPA {order}-gram.")
        ids.extend(map(get_word_id, fields[1 : order + 1]))
        log_values.append(log_probability)
        log_values.append(log_backoff)
    values = np.frombuffer(log_values, np.float32).reshape(-1, 2).T
    np.power(10, values, out=values)
    return NgramColumns(np.frombuffer(ids, np.int32).reshape(-1, order).T, values), heading


def _ensure_unknown_word(words: list[str], unigrams: NgramColumns) -> NgramColumns:
    """Add `<unk>` to `words`, and return `unigrams` with a floor on its probability."""
    if UNKNOWN_WORD not in words and UNKNOWN_WORD.upper() in words:
        words[words.index(UNKNOWN_WORD.upper())] = UNKNOWN_WORD
    words += [] if UNKNOWN_WORD in words else [UNKNOWN_WORD]
    values = np.tile(np.array([[0.0], [1.0]], np.float32), len(words))
    values[:, unigrams.word_ids[0]] = unigrams.values
    unknown_id = words.index(UNKNOWN_WORD)
    values[0, unknown_id] = max(values[0, unknown_id], MIN_UNKNOWN_PROBABILITY)
    return NgramColumns(np.arange(len(words), dtype=np.int32)[None], values)
