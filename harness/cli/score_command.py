"""The `score` command."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.cells import cell_len
from typer import Argument, Option

from harness.cli.parameters import AsJson
from harness.errors import InputError

if TYPE_CHECKING:
    from harness.data.text import Normalizer

logger = logging.getLogger(__name__)

EDIT_MARKS = {"equal": "", "substitute": "S", "delete": "D", "insert": "I"}
ALIGNMENT_LINE_WIDTH = 94


def score(
    reference: Annotated[
        Path, Argument(help="References, as Kaldi text, NIST trn, CTM, JSON lines or a table.")
    ],
    hypothesis: Annotated[Path, Argument(help="Hypotheses, in any of those formats.")],
    normalizer_name: Annotated[
        str, Option("--normalizer", metavar="NAME", help="basic, whisper_english or v1.")
    ] = "basic",
    language: Annotated[
        str | None,
        Option(metavar="CODE", help="Use this language's case and number rules, such as tr or de."),
    ] = None,
    keep_case: Annotated[bool, Option("--keep-case", help="Do not fold case.")] = False,
    keep_punctuation: Annotated[
        bool, Option("--keep-punctuation", help="Do not remove punctuation.")
    ] = False,
    utt2spk: Annotated[
        Path | None, Option(help="Lines of 'id speaker', so that intervals resample speakers.")
    ] = None,
    with_alignments: Annotated[
        bool, Option("--alignments", help="Also align each utterance that has an error.")
    ] = False,
    with_bleu: Annotated[bool, Option("--bleu", help="Also compute BLEU.")] = False,
    as_json: AsJson = False,
) -> None:
    """Score a file of hypotheses against a file of references."""
    from harness.metrics import score_files

    normalizer = _create_normalizer(normalizer_name, language, keep_case, keep_punctuation)
    utterances = score_files.load_scored_utterances(reference, hypothesis, normalizer, utt2spk)
    scores = score_files.summarize_scores(utterances, with_bleu)
    scores["normalizer"] = normalizer.model_dump()
    if with_alignments:
        scores["alignments"] = score_files.align_utterances(utterances, scores["lead_metric"])
    if scores["missing"]:
        logger.warning(
            f"{scores['missing']} of {scores['utterances']} utterances have no hypothesis, and "
            "count as deleted."
        )
    if as_json:
        print(json.dumps(scores))
        return
    for alignment in scores.get("alignments", []):
        print(format_alignment(alignment["id"], alignment["pairs"]), end="\n\n")
    print(format_scores(scores))
    print(f"Normalizer: {normalizer.format_label()}")


def format_scores(scores: dict[str, Any]) -> str:
    """Format the result of `summarize_scores`."""
    lines = [
        "WER {wer:.2f}%, CER {cer:.2f}%. Words: {reference_words}, with {substitutions} "
        "substituted, {deletions} deleted and {insertions} inserted",
        "95% confidence intervals, over {resampled}: WER {wer_low:.2f} to {wer_high:.2f}, "
        "CER {cer_low:.2f} to {cer_high:.2f}",
    ]
    if scores["lead_metric"] == "cer":
        lines.append("The script is written without spaces, so use the CER.")
    if "bleu" in scores:
        lines.append("BLEU {bleu:.1f}")
    return "\n".join(lines).format(**scores)


def format_alignment(utterance_id: str, pairs: list[dict[str, str]]) -> str:
    """Format aligned `pairs` as rows of reference words, hypothesis words and edit marks."""
    blocks = [["", "", ""]]
    for pair in pairs:
        width = max(cell_len(pair["reference"]), cell_len(pair["hypothesis"]), 1)
        if blocks[-1][0] and cell_len(blocks[-1][0]) + width > ALIGNMENT_LINE_WIDTH:
            blocks.append(["", "", ""])
        gap = "*" * width
        cells = (pair["reference"] or gap, pair["hypothesis"] or gap, EDIT_MARKS[pair["kind"]])
        for row_index, cell in enumerate(cells):
            blocks[-1][row_index] += cell + " " * (width + 1 - cell_len(cell))
    lines = [
        f"{label:5}{row}".rstrip()
        for block in blocks
        for label, row in zip(("REF:", "HYP:", ""), block, strict=True)
    ]
    return "\n".join([utterance_id, *lines])


def _create_normalizer(
    name: Any, language: str | None, keep_case: bool, keep_punctuation: bool
) -> "Normalizer":
    from pydantic import ValidationError

    from harness.data.text import Normalizer

    if name == "v1" and language is not None:
        raise InputError("--language does not apply to --normalizer v1. Use basic.")
    try:
        return Normalizer(
            name=name, language=language, keep_case=keep_case, keep_punctuation=keep_punctuation
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        reason = first_error["msg"].removeprefix("Value error, ")
        prefix = (
            f"--normalizer is '{name}'" if first_error["loc"] == ("name",) else "Invalid options"
        )
        raise InputError(f"{prefix}: {reason}.") from None
