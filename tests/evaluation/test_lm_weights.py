from functools import cache
from itertools import product

import numpy as np
import pytest

from harness.conformance.synthetic import SENTENCES, create_tiny_model
from harness.evaluation.error_rates import count_utterance_errors
from harness.evaluation.lm_weights import (
    BONUS_RATIOS,
    LM_WEIGHTS,
    DevErrorCounter,
    FusionWeights,
    search_weight_grid,
)
from harness.evaluation.recognizer_transcriber import RecognizerTranscriber
from harness.lm.serialization import SerializedLM
from harness.metrics.edits import get_errors_and_lengths
from harness.recognizer.options import DecodeOptions


def create_error_surface(best_weight, best_ratio):
    @cache
    def count_errors(weights):
        if not weights.lm_weight:
            return 10**6
        ratio = weights.lm_bonus / weights.lm_weight
        return 100 * np.log(weights.lm_weight / best_weight) ** 2 + (ratio - best_ratio) ** 2

    return count_errors


def test_descent_finds_the_minimum_of_the_full_grid_with_few_decodings():
    for weight, ratio in product(LM_WEIGHTS, BONUS_RATIOS):
        count_errors = create_error_surface(weight, ratio)
        best = search_weight_grid(
            DecodeOptions(), create_error_surface(weight, ratio), count_errors
        )
        assert best == pytest.approx((weight, weight * ratio))
        assert count_errors.cache_info().currsize <= 12


def test_descent_recovers_from_a_wrong_coarse_estimate():
    coarse = create_error_surface(0.1, 0)
    assert search_weight_grid(DecodeOptions(), coarse, create_error_surface(1.6, 8)) == (1.6, 12.8)


def test_a_weight_that_is_set_stays():
    surface = create_error_surface(0.6, 2)
    assert search_weight_grid(DecodeOptions(lm_weight=0.5), surface, surface) == (0.5, 1.0)
    assert search_weight_grid(DecodeOptions(lm_bonus=1.2), surface, surface) == (0.6, 1.2)


def test_a_language_model_that_does_not_help_gets_weight_zero():
    assert search_weight_grid(DecodeOptions(), lambda _: 3, lambda _: 3) == (0, 0)


def test_reused_encoder_frames_give_the_errors_of_a_full_decoding(corpus):
    model = create_tiny_model("ctc", {}, {}).eval()
    model.set_lm(SerializedLM.train("ngram", list(SENTENCES), model.tokens, 2))
    model.decode = DecodeOptions(lm="ngram")
    rows = corpus.get_split("dev")
    counter = DevErrorCounter(model, corpus, rows)
    totals = set()
    for weights in (FusionWeights(0.3, 0.0), FusionWeights(0.6, 4.0)):
        transcriber = RecognizerTranscriber(
            model, model.decode.model_copy(update=weights._asdict())
        )
        errors, _ = get_errors_and_lengths(count_utterance_errors(transcriber, corpus, rows), "wer")
        assert counter.count_errors(weights) == errors.sum()
        totals.add(errors.sum())
    assert len(totals) == 2
