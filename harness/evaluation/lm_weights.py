"""Choose the shallow-fusion weight and insertion bonus on dev, by a coarse-to-fine grid search."""

import logging
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import pandas as pd

from harness.data.corpus import Corpus
from harness.evaluation.batching import iterate_batches, select_first_seconds
from harness.evaluation.conditions import ConditionedAudio
from harness.evaluation.encoded_batch import encode_batch
from harness.evaluation.recognizer_transcriber import (
    RecognizerTranscriber,
    compute_max_batch_seconds,
)
from harness.metrics.edits import count_edits, get_errors_and_lengths
from harness.recognizer.model import Recognizer
from harness.recognizer.options import DecodeOptions

logger = logging.getLogger(__name__)

LM_WEIGHTS = (0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.1, 1.6)
BONUS_RATIOS = (0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.5, 8.0)  # lm_bonus / lm_weight
COARSE_INDICES = (1, 4, 6)  # on both axes
COARSE_SECONDS = 150.0
FINE_SECONDS = 1200.0


class FusionWeights(NamedTuple):
    """The fields of `DecodeOptions` that are chosen."""

    lm_weight: float
    lm_bonus: float


ErrorCounter = Callable[[FusionWeights], int]


def choose_lm_weights(model: Recognizer, corpus: Corpus, utterances: pd.DataFrame) -> DecodeOptions:
    """Return `model.decode` with its unset weights chosen to minimize the corpus's lead metric.

    Args:
        model: With its language model set.
        corpus: The source of the audio.
        utterances: Rows of the dev split, of which the first `FINE_SECONDS` are used.
    """
    decode = model.decode
    if decode.lm_weight is not None and decode.lm_bonus is not None:
        return decode
    rows = select_first_seconds(utterances, FINE_SECONDS).sort_values("samples", kind="stable")
    # The shortest utterances, since a search has a fixed cost per frame of a batch's longest.
    coarse_rows = select_first_seconds(rows, COARSE_SECONDS)
    coarse = DevErrorCounter(model, corpus, coarse_rows)
    rest = DevErrorCounter(model, corpus, rows.iloc[len(coarse_rows) :])
    best = search_weight_grid(
        decode,
        coarse.count_errors,
        lambda weights: coarse.count_errors(weights) + rest.count_errors(weights),
    )
    logger.info("Chose lm_weight=%g and lm_bonus=%g on dev", *best)
    return decode.model_copy(update=best._asdict())


def search_weight_grid(
    decode: DecodeOptions, count_coarse_errors: ErrorCounter, count_errors: ErrorCounter
) -> FusionWeights:
    """Descend from the best point of a coarse grid to a local minimum of the full grid.

    That minimum must also beat a weight of 0. Ties go to smaller weights.

    Args:
        decode: A weight that it sets is held fixed.
        count_coarse_errors: A cheap estimate, for the coarse grid.
        count_errors: The objective. It should cache its results.
    """

    def create_weights(lm_weight: float, bonus_ratio: float) -> FusionWeights:
        lm_weight = lm_weight if decode.lm_weight is None else decode.lm_weight
        lm_bonus = round(lm_weight * bonus_ratio, 6) if decode.lm_bonus is None else decode.lm_bonus
        return FusionWeights(lm_weight, lm_bonus)

    grid = {
        (row, column): create_weights(lm_weight, bonus_ratio)
        for row, lm_weight in enumerate(LM_WEIGHTS)
        for column, bonus_ratio in enumerate(BONUS_RATIOS)
    }
    best = min(
        product(COARSE_INDICES, COARSE_INDICES), key=lambda cell: count_coarse_errors(grid[cell])
    )
    previous = None
    while best != previous:
        previous = best
        for row_step, column_step in ((-1, 0), (0, -1), (1, 0), (0, 1)):
            while (cell := (best[0] + row_step, best[1] + column_step)) in grid:
                if count_errors(grid[cell]) >= count_errors(grid[best]):
                    break
                best = cell
    return min(create_weights(0.0, 0.0), grid[best], key=count_errors)


class DevErrorCounter:
    """Encodes `utterances` once, and counts the errors of a search over them for any weights."""

    def __init__(self, model: Recognizer, corpus: Corpus, utterances: pd.DataFrame) -> None:
        self._model = model
        self._metric = corpus.info["lead_metric"]
        self._error_counts: dict[FusionWeights, int] = {}
        max_seconds = compute_max_batch_seconds(model, model.decode.beam)
        self._batches = [
            (
                list(map(model.family.get_scored_text, rows["text"])),
                batch,
                encode_batch(model, batch),
            )
            for rows, batch in iterate_batches(ConditionedAudio(corpus), utterances, max_seconds)
        ]

    def count_errors(self, weights: FusionWeights) -> int:
        """Return the errors in the units of the corpus's lead metric. Results are cached."""
        if weights not in self._error_counts:
            decode = self._model.decode.model_copy(update=weights._asdict())
            transcriber = RecognizerTranscriber(self._model, decode)
            error_count = 0
            for references, batch, encoded in self._batches:
                texts = [each.text for each in transcriber.transcribe_encoded(batch, encoded)]
                errors, _ = get_errors_and_lengths(count_edits(references, texts), self._metric)
                error_count += int(errors.sum())
            self._error_counts[weights] = error_count
        return self._error_counts[weights]
