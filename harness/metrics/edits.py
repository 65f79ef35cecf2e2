"""Alignments and edit counts. A rate divides sums over utterances, and is never a mean of rates."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jiwer
import pandas as pd
from rapidfuzz.distance import Levenshtein

from harness.data.text import get_cer_characters, split_units
from harness.errors import InputError

WORD_EDITS = ["substitutions", "deletions", "insertions"]
EDIT_COUNT_COLUMNS = [*WORD_EDITS, "reference_words", "character_errors", "reference_characters"]

EditOperation = tuple[str, int, int]  # replace, delete or insert; reference and hypothesis indices


class AlignedPair(NamedTuple):
    """A column of an alignment: a word index on each side, or None where that side has no word."""

    kind: str  # equal, substitute, delete or insert
    reference: int | None
    hypothesis: int | None


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[AlignedPair]:
    """Return an alignment with the fewest edits, in order."""
    return [
        AlignedPair(
            "substitute" if span.tag == "replace" else span.tag,
            None if span.tag == "insert" else span.src_start + offset,
            None if span.tag == "delete" else span.dest_start + offset,
        )
        for span in Levenshtein.opcodes(reference, hypothesis)
        for offset in range(max(span.src_end - span.src_start, span.dest_end - span.dest_start))
    ]


def find_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> list[EditOperation]:
    """Return only the edits of `align_words`' alignment, for lists of words or for strings."""
    return cast(list[EditOperation], Levenshtein.editops(reference, hypothesis).as_list())


def count_edits(references: Sequence[str], hypotheses: Sequence[str]) -> pd.DataFrame:
    """Return a row of `EDIT_COUNT_COLUMNS` for each pair of normalized texts."""
    transform: Any = _split_words  # jiwer annotates it as its own class, but takes any function
    rows = []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        words = jiwer.process_words([reference], [hypothesis], transform, transform)
        word_count = words.hits + words.substitutions + words.deletions
        word_edit_counts = (words.substitutions, words.deletions, words.insertions)
        characters = get_cer_characters(reference)
        distance = Levenshtein.distance(characters, get_cer_characters(hypothesis), score_hint=32)
        rows.append((*word_edit_counts, word_count, distance, len(characters)))
    return pd.DataFrame(rows, columns=EDIT_COUNT_COLUMNS)


def _split_words(texts: Any) -> Any:
    """A jiwer transform for texts that are already normalized."""
    return [text.split() for text in texts]


def get_errors_and_lengths(counts: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.Series]:
    """Return each utterance's numerator and denominator of `metric`, which is `wer` or `cer`."""
    if metric == "cer":
        return counts["character_errors"], counts["reference_characters"]
    return counts[WORD_EDITS].sum(axis=1), counts["reference_words"]


def compute_error_rates(counts: pd.DataFrame) -> dict[str, Any]:
    """Return `wer` and `cer` in percent, and the word totals, from the rows of `count_edits`."""
    if not counts["reference_words"].sum():
        raise InputError("The references have no words, so there is no error rate.")
    rates = {}
    for metric in ("wer", "cer"):
        errors, lengths = get_errors_and_lengths(counts, metric)
        rates[metric] = 100 * float(errors.sum()) / float(lengths.sum())
    return rates | {name: int(counts[name].sum()) for name in [*WORD_EDITS, "reference_words"]}


def compute_bleu(references: Sequence[str], hypotheses: Sequence[str]) -> float:
    """Return corpus BLEU of normalized texts. A character of an unspaced script is a word."""
    import sacrebleu  # slow to import, and rarely needed

    split_references = [" ".join(split_units(text)) for text in references]
    split_hypotheses = [" ".join(split_units(text)) for text in hypotheses]
    bleu = sacrebleu.corpus_bleu(split_hypotheses, [split_references], tokenize="none", force=True)
    return float(bleu.score)
