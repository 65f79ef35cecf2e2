"""An unpruned beam must find what enumerating all transcripts finds, with the training score."""

import numpy as np
import pytest
import torch

from harness.data.tokens import BLANK_ID
from harness.search.scorer import ForcedDecodingScorer
from tests.search.support import (
    TOKENS,
    compute_log_likelihood,
    create_family,
    create_finished_search,
    enumerate_transcripts,
    run_search,
)

FAMILIES_WITH_EXACT_SCORES = [
    ("ctc", {}),
    ("rna", {"history": "labels"}),
    ("rnnt", {"predictor": "lstm", "separate_repeats": False}),
    ("rnnt", {"predictor": "stateless", "separate_repeats": True}),
    ("neural_transducer", {"history": "labels", "window_ms": 80, "max_labels_per_second": 100}),
    ("las", {"label_smoothing": 0, "guide_weight": 0}),
    ("hybrid", {"label_smoothing": 0, "guide_weight": 0, "ctc_weight": 0.4}),
]


def run_forced_search(family, frames, labels):
    return run_search(family, frames, scorers=[(1.0, ForcedDecodingScorer([labels], len(TOKENS)))])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "options"), FAMILIES_WITH_EXACT_SCORES)
def test_unpruned_beam_equals_exhaustive_search(name, options, seed):
    family = create_family(name, seed, **options)
    frames = torch.randn(1, 3, 8)
    if name == "rnnt":  # or the best transcript may be longer than those that are enumerated
        family.joiner.output.weight.data *= 0.1
        family.joiner.output.bias.data[BLANK_ID] += 1.5
    expected_scores = {
        tuple(labels): compute_log_likelihood(family, frames, labels)
        for labels in enumerate_transcripts(5)
        if family.can_align(3, labels)
    }
    best = max(expected_scores, key=expected_scores.get)
    labels, score = run_search(family, frames)
    assert len(labels) <= 5
    assert (tuple(labels), score) == (best, pytest.approx(expected_scores[best], abs=1e-3))
    forced = run_forced_search(family, frames, [2, 1])
    assert forced == ([2, 1], pytest.approx(expected_scores[2, 1], abs=1e-3))


@pytest.mark.parametrize(("name", "options"), FAMILIES_WITH_EXACT_SCORES[:2])
def test_nbest_list_ranks_every_transcript_once(name, options):
    family = create_family(name, 0, **options)
    frames = torch.randn(1, 3, 8)
    expected = sorted(
        (-compute_log_likelihood(family, frames, labels), labels)
        for labels in enumerate_transcripts(3)
        if family.can_align(3, labels)
    )
    search = create_finished_search(family, frames)
    (results,) = search.get_nbest(100)
    assert [result.labels for result in results] == [labels for _, labels in expected]
    np.testing.assert_allclose(
        [-result.score for result in results], [loss for loss, _ in expected], atol=1e-3
    )
    assert search.get_nbest(2) == [results[:2]]


@pytest.mark.parametrize("seed", range(3))
def test_rna_forced_search_equals_its_loss(seed):
    family = create_family("rna", seed)
    frames = torch.randn(1, 5, 8)
    _, score = run_forced_search(family, frames, [2, 1])
    assert score == pytest.approx(compute_log_likelihood(family, frames, [2, 1]), abs=1e-3)


@pytest.mark.parametrize("exponent", [0.5, 1.0])
def test_length_normalization_ranks_by_score_over_length_power(exponent):
    options = {"label_smoothing": 0, "guide_weight": 0, "max_labels_per_second": 20}
    family = create_family("las", 1, **options)
    frames = torch.randn(1, 2, 8)  # allows at most 4 labels
    expected_scores = {
        tuple(labels): compute_log_likelihood(family, frames, labels)
        / (len(labels) + 1) ** exponent
        for labels in enumerate_transcripts(4)
    }
    labels, score = run_search(family, frames, length_exponent=exponent)
    assert tuple(labels) == max(expected_scores, key=expected_scores.get)
    assert score == pytest.approx(max(expected_scores.values()), abs=1e-3)
