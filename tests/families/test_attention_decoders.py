"""The length cap, the Transformer decoder, long audio under `hybrid`, and `two_pass`."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import ctc_loss

from harness.arrays import UNKNOWN_LENGTH
from harness.data.tokens import BLANK_ID, END_ID
from harness.families import Encoded, Targets, two_pass
from harness.nets.transformer_decoder import find_median_frames, prepend_start
from harness.search import segmented
from harness.search.base import SearchOptions
from harness.search.scorer import ForcedDecodingScorer
from tests.search.support import (
    CPU,
    compute_log_likelihood,
    create_family,
    create_finished_search,
    enumerate_transcripts,
    run_search,
)

NO_AIDS = {"label_smoothing": 0, "guide_weight": 0}


def test_the_length_cap_follows_the_highest_label_rate_of_training():
    family = create_family("las", 0).train()
    family.speller.output.bias.data[END_ID] = -100  # a decoder that loops
    for labels in ([[1, 2, 1, 2], [1, 0, 0, 0]], [[1, 2], [2, 0]]):
        times = np.zeros_like(labels)
        encoded = Encoded(torch.randn(2, 16, 8), np.array([16, 10]))
        family.loss(encoded, Targets(np.array(labels), times, times, CPU))
    restored = create_family("las", 1)
    restored.load_state_dict(family.state_dict())
    labels, _ = run_search(restored, torch.randn(1, 32, 8), beam=1)
    assert len(labels) == 1.5 * 32 * 4 / 16 + 2


@pytest.mark.parametrize(("end_margin", "expected_length"), [(None, 0), (3.0, 42)])
def test_an_unlikely_end_does_not_truncate_a_long_transcript(end_margin, expected_length):
    family = create_family("las", 0, end_margin=end_margin, max_labels_per_second=25)
    family.speller.output.weight.data.zero_()
    family.speller.output.bias.data = torch.tensor([-7.0, 0, 0])
    labels, _ = run_search(family, torch.randn(1, 40, 8), beam=4, margin=20)
    assert len(labels) == expected_length


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("las", {"attention": "dot"}),
        ("las", {"decoder": "transformer", "size": 8}),
        ("hybrid", {"decoder": "transformer", "size": 8}),
    ],
)
def test_the_n_best_list_equals_enumeration_under_the_loss(name, options):
    family = create_family(name, 0, max_labels_per_second=8, **NO_AIDS, **options)
    output = family.decoder.output[1] if "decoder" in options else family.speller.output
    output.bias.data[END_ID] -= 4  # or the empty hypothesis wins, and all others are pruned
    frames = torch.randn(1, 3, 8)  # at most 3 labels
    expected = sorted(
        (-compute_log_likelihood(family, frames, labels), labels)
        for labels in enumerate_transcripts(3)
        if family.can_align(3, labels)
    )
    results = create_finished_search(family, frames).get_nbest(100)[0]
    scores = {tuple(result.labels): result.score for result in results}
    assert results[0].labels == expected[0][1] and len(results) > 1
    for loss, labels in expected:
        assert scores.get(tuple(labels), -loss) == pytest.approx(-loss, abs=1e-3)


@torch.no_grad()
def test_cached_anchored_steps_equal_one_parallel_pass():
    family = create_family("las", 0, decoder="transformer", size=8)
    decoder = family.decoder
    frames = torch.randn(1, 30, 8)
    present = torch.ones(1, 30, dtype=torch.bool)
    labels = torch.tensor([[2, 1, 1, 2]])
    alignment = decoder.compute_alignment(frames, present, labels)
    anchors = torch.nn.functional.pad(find_median_frames(alignment[:, :-1]), (1, 0))
    output = decoder(prepend_start(labels), decoder.create_memory(frames, present), anchors)
    torch.testing.assert_close(output.alignment, alignment)
    _, score = run_search(family, frames, scorers=[(1.0, ForcedDecodingScorer(labels.tolist(), 3))])
    expected = output.log_probs[0, range(5), [2, 1, 1, 2, END_ID]].sum()
    assert anchors.unique().numel() > 1 and score == pytest.approx(expected.item(), abs=1e-3)


def plant_ctc_path(family, symbols):
    """Make the CTC head read its logits from the frames, and return frames that give `symbols`."""
    family.ctc.output.weight.data = torch.eye(3, 8)
    family.ctc.output.bias.data.zero_()
    return 30 * torch.eye(8)[symbols][None]


@torch.no_grad()
@pytest.mark.parametrize("decoder", ["lstm", "transformer"])
def test_hybrid_decodes_long_audio_in_bounded_segments(decoder, monkeypatch):
    family = create_family("hybrid", 0, decoder=decoder, size=8, decode_ctc_weight=0.9)
    rng = np.random.default_rng(0)
    symbols = np.full(1500, BLANK_ID)
    symbols[20::40] = rng.integers(1, 3, 37)
    lengths = np.array([1500, 100, 1100])
    expected = [[int(label) for label in symbols[:length] if label] for length in lengths]
    widths = []
    take_step = segmented.SegmentedSearch._take_step

    def record_width(search, rows, view, *arguments):
        widths.append(view.width)
        return take_step(search, rows, view, *arguments)

    monkeypatch.setattr(segmented.SegmentedSearch, "_take_step", record_width)
    frames = plant_ctc_path(family, symbols).expand(3, -1, -1)
    scores = []
    for scorers in ([], [(1.0, ForcedDecodingScorer(expected, 3))]):
        search = family.search(SearchOptions(3, beam=2, scorers=scorers))
        search.push(frames, lengths, final=True)
        results = [stream_results[0] for stream_results in search.get_nbest(1)]
        assert [result.labels for result in results] == expected
        scores.append([result.score for result in results])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    assert max(widths) * 40 <= segmented.SEGMENT_MS[1]


@pytest.mark.parametrize("seed", range(3))
def test_two_pass_ranks_by_the_weighted_sum_of_both_passes(seed):
    options = {"anchored": False, "label_smoothing": 0, "size": 8, "hypotheses_per_beam": 1}
    family = create_family("two_pass", seed, ctc_weight=0.25, rescoring_weight=3, **options)
    frames = torch.randn(1, 4, 8)
    candidates = [labels for labels in enumerate_transcripts(4) if family.can_align(4, labels)]
    expected = {
        tuple(labels): 4 * compute_log_likelihood(family, frames, labels) for labels in candidates
    }
    search = create_finished_search(family, frames, beam=64)
    actual = {tuple(result.labels): result.score for result in search.get_nbest(64)[0]}
    assert actual == pytest.approx(expected, abs=1e-3)

    log_probs = family.ctc.compute_log_probs(frames)[0]
    first_pass_best = min(
        candidates,
        key=lambda labels: ctc_loss(
            log_probs, torch.tensor(labels).long(), (4,), (len(labels),), reduction="sum"
        ),
    )
    (node,), _ = search.get_first_pass_best()
    assert search.beam.prefixes.read_sequence(node) == first_pass_best
    family.options = family.options.model_copy(update={"rescoring_weight": 0})
    assert run_search(family, frames, beam=64)[0] == first_pass_best


def test_two_pass_rescores_with_the_anchors_of_training():
    family = create_family(
        "two_pass", 0, ctc_weight=0.5, label_smoothing=0, size=8, hypotheses_per_beam=1
    )
    frames = plant_ctc_path(family, [0, 0, 2, 2, 0, 0, 0, 1, 0, 1, 0, 0])
    expected = 2 * compute_log_likelihood(family, frames, [2, 1, 1])
    assert run_search(family, frames, beam=1) == ([2, 1, 1], pytest.approx(expected, abs=1e-3))


@torch.no_grad()
def test_two_pass_keeps_few_frames_of_a_long_stream_whatever_the_chunk_size(monkeypatch):
    monkeypatch.setattr(two_pass, "MAX_RESCORED_MS", 400)
    family = create_family("two_pass", 0, size=8)
    frames = torch.randn(2, 100, 8)
    lengths = np.array([100, 47])
    results = []
    for chunk_frames in (1, 13, 100):
        search = family.search(SearchOptions(2, margin=math.inf))
        for chunk in frames.split(chunk_frames, 1):
            has_ended = lengths < search.memory.size + chunk.shape[1]
            search.push(chunk, np.where(has_ended, lengths, UNKNOWN_LENGTH), final=False)
        assert search._encoded.size - search._encoded._evicted_count <= 20
        search.push(None, lengths, final=True)
        results.append(search.get_best()[1])
    np.testing.assert_allclose(results, [results[0]] * 3, atol=1e-3)
    assert (results[0] < search.get_first_pass_best()[1]).all()
