"""Score a file of hypotheses against a file of references."""

from pathlib import Path
from typing import Any

import pandas as pd

from harness.data.text import Normalizer, is_mostly_unspaced, split_units
from harness.errors import InputError
from harness.metrics.edits import (
    align_words,
    compute_bleu,
    compute_error_rates,
    count_edits,
    get_errors_and_lengths,
)
from harness.metrics.transcripts import Transcript, match_transcripts, read_transcripts
from harness.metrics.uncertainty import (
    ErrorCounts,
    can_resample_speakers,
    compute_confidence_interval,
)


def load_scored_utterances(
    reference_path: Path,
    hypothesis_path: Path,
    normalizer: Normalizer,
    utt2spk_path: Path | None = None,
) -> pd.DataFrame:
    """Read, match and normalize two transcript files, and count the edits.

    Speakers come from `utt2spk_path`, or else from a speaker column of either file.

    Returns:
        A row for each reference, with `id`, `speaker`, `reference`, `hypothesis`, `is_missing` and
        the columns of `count_edits`. A missing hypothesis is scored as an empty one.
    """
    references = read_transcripts(reference_path, "reference")
    if not references:
        raise InputError(f"{reference_path} has no transcripts. Expected lines of 'id words'.")
    all_hypotheses = read_transcripts(hypothesis_path, "hypothesis")
    hypotheses, unknown_ids = match_transcripts(all_hypotheses, references)
    if unknown_ids:
        raise InputError(
            f"{hypothesis_path} has {len(unknown_ids)} ids that {reference_path} lacks, such as "
            f"{unknown_ids[0]}. The reference's first id is {next(iter(references))}."
        )
    rows = []
    for utterance_id, reference in references.items():
        hypothesis = hypotheses.get(utterance_id, Transcript(""))
        rows.append(
            {
                "id": utterance_id,
                "speaker": reference.speaker or hypothesis.speaker,
                "reference": normalizer(reference.text),
                "hypothesis": normalizer(hypothesis.text),
                "is_missing": utterance_id not in hypotheses,
            }
        )
    utterances = pd.DataFrame(rows)
    if utt2spk_path is not None:
        utterances["speaker"] = _read_speakers(utt2spk_path, list(references))
    counts = count_edits(utterances["reference"].tolist(), utterances["hypothesis"].tolist())
    return utterances.join(counts)


def summarize_scores(utterances: pd.DataFrame, with_bleu: bool = False) -> dict[str, Any]:
    """Return the error rates of `load_scored_utterances`' rows, with their confidence intervals."""
    scores = compute_error_rates(utterances)
    for metric in ("wer", "cer"):
        errors = ErrorCounts.group_by_speaker([utterances], metric)
        scores[f"{metric}_low"], scores[f"{metric}_high"] = compute_confidence_interval(errors)
    references = utterances["reference"].tolist()
    scores["lead_metric"] = "cer" if is_mostly_unspaced(references) else "wer"
    scores["resampled"] = "speakers" if can_resample_speakers(utterances) else "utterances"
    scores["utterances"] = len(utterances)
    scores["missing"] = int(utterances["is_missing"].sum())
    if with_bleu:
        scores["bleu"] = compute_bleu(references, utterances["hypothesis"].tolist())
    return scores


def align_utterances(utterances: pd.DataFrame, metric: str) -> list[dict[str, Any]]:
    """Return the `id` and the aligned `pairs` of each utterance that has an error in `metric`.

    A pair has a `kind`, a `reference` and a `hypothesis`, which is "" on the side without a word.
    For `cer`, each character of an unspaced script is a word.
    """
    split_words = split_units if metric == "cer" else str.split
    has_errors = get_errors_and_lengths(utterances, metric)[0] > 0
    alignments = []
    for row in utterances[has_errors].itertuples():
        reference_words = split_words(row.reference)
        hypothesis_words = split_words(row.hypothesis)
        pairs = [
            {
                "kind": pair.kind,
                "reference": "" if pair.reference is None else reference_words[pair.reference],
                "hypothesis": "" if pair.hypothesis is None else hypothesis_words[pair.hypothesis],
            }
            for pair in align_words(reference_words, hypothesis_words)
        ]
        alignments.append({"id": row.id, "pairs": pairs})
    return alignments


def _read_speakers(utt2spk_path: Path, utterance_ids: list[str]) -> list[str]:
    entries, _ = match_transcripts(read_transcripts(utt2spk_path), utterance_ids)
    if missing_ids := [key for key in utterance_ids if key not in entries]:
        raise InputError(
            f"{utt2spk_path} has no speaker for {len(missing_ids)} utterances, such as "
            f"{missing_ids[0]}. Expected lines of 'id speaker'."
        )
    return [entry.text for entry in entries.values()]
