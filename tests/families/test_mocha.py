"""MoChA's expected attention against its definition, and its search against its training."""

import itertools
import math

import numpy as np
import pytest
import torch

from harness.data.tokens import END_ID
from harness.families import Encoded, Targets
from harness.families.mocha_training import TeacherForcing
from harness.nets.attention import MASKED_LOGIT
from harness.nets.monotonic import compute_chunk_attention, compute_monotonic_attention
from harness.search.base import SearchOptions
from harness.search.memory import EncoderFrameBuffer, View
from harness.search.scorer import ForcedDecodingScorer
from tests.search.support import CPU, compute_log_likelihood, create_family, run_search


def compute_stops_from(energies, first_frame):
    log_starts = torch.full_like(energies, MASKED_LOGIT)
    log_starts[:, first_frame] = 0
    present = torch.ones_like(energies, dtype=torch.bool)
    return compute_monotonic_attention(energies, log_starts, present, 0.0).exp()


def test_expected_stops_use_the_exclusive_product_and_keep_their_mass():
    expected = torch.tensor([[0.5, 0.25, 0.125]])
    torch.testing.assert_close(compute_stops_from(torch.zeros(1, 3), 0), expected)
    energies = torch.zeros(1, 200, requires_grad=True)
    mass = compute_stops_from(energies, 50).sum()
    assert mass.item() == pytest.approx(1, abs=1e-4)
    assert torch.autograd.grad(mass, energies)[0].isfinite().all()


@pytest.mark.parametrize("discount", [0.0, 0.2])
def test_expected_stops_equal_the_serial_recursion(discount):
    torch.manual_seed(0)
    energies = 3 * torch.randn(1, 30)
    starts = torch.randn(1, 30).softmax(1)
    scanning = 0.0
    expected = []
    for start, stop in zip(starts[0], (1 - discount) * energies[0].sigmoid(), strict=True):
        scanning = scanning + start
        expected.append(scanning * stop)
        scanning = scanning * (1 - stop)
    actual = compute_monotonic_attention(energies, starts.log(), starts > -1, discount).exp()
    torch.testing.assert_close(actual[0], torch.stack(expected), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("width", [1, 2, 3, 6])
def test_chunk_weights_normalize_each_chunk_by_itself(width):
    stops = torch.tensor([[0.1, 0.2, 0.3, 0.2]])
    energies = torch.tensor([[0.0, 1, 0, 200]])
    expected = torch.zeros(4)
    for stop in range(4):
        chunk = slice(max(0, stop - width + 1), stop + 1)
        expected[chunk] += stops[0, stop] * energies[0, chunk].softmax(0)
    torch.testing.assert_close(compute_chunk_attention(stops, energies, width)[0], expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"resume_after": False}, {"chunk": 1, "stable_emit": 0.2}, {"chunk": 9}],
    ids=str,
)
def test_parallel_training_gives_the_sequential_losses_and_gradients(options):
    family = create_family("mocha", 0, context="current", size=8, **options)
    frames = torch.randn(4, 40, 8, requires_grad=True)
    encoded = Encoded(frames, np.array([40, 23, 5, 12]))
    labels = np.array([[1, 2, 2, 1, 1], [2, 1, 2, 0, 0], [1, 1, 2, 1, 2], [0, 0, 0, 0, 0]])
    ends = np.array([[0, 1, 1, 22, 30], [6, 9, 22, 0, 0], [0, 2, 2, 4, 4], [0, 0, 0, 0, 0]])
    targets = Targets(labels, ends, ends, CPU)
    teacher_forcing = TeacherForcing(
        family.decoder,
        encoded,
        targets,
        0.0,
        family.options.resume_after,
        family.options.stable_emit,
    )
    results = []
    for run_pass in (teacher_forcing.run_in_parallel, teacher_forcing.run_in_sequence):
        log_probs, boundary_loss, _ = run_pass(family.find_spans(encoded, targets))
        total = log_probs[..., 1].sum() + boundary_loss.sum()
        gradients = torch.autograd.grad(total, [frames, *family.parameters()])
        results.append((log_probs, boundary_loss, gradients))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stop_rule", ["threshold", "cumulative"])
@pytest.mark.parametrize("resume_after", [False, True])
def test_binary_stops_give_the_search_the_training_score(resume_after, stop_rule):
    family = create_family(
        "mocha",
        3,
        boundary_weight=0,
        label_smoothing=0,
        resume_after=resume_after,
        stop_rule=stop_rule,
    )
    frames = torch.randn(1, 8, 8)
    family.stop_energy.log_gain.data.fill_(4.5)
    _, score = run_search(family, frames, scorers=[(1.0, ForcedDecodingScorer([[2, 1, 2]], 3))])
    assert score == pytest.approx(compute_log_likelihood(family, frames, [2, 1, 2]), abs=0.02)


@torch.no_grad()
@pytest.mark.parametrize("chunk_frames", [1, 5, 14])
@pytest.mark.parametrize(
    ("stop_rule", "expected_frames"), [("cumulative", [3, 7, 11]), ("threshold", [13, 13, 13])]
)
def test_only_the_cumulative_rule_stops_at_low_probabilities(
    stop_rule, expected_frames, chunk_frames
):
    family = create_family("mocha", 0, stop_rule=stop_rule)
    family.stop_energy.log_gain.fill_(-30)
    family.stop_energy.offset.fill_(math.log(0.2 / 0.8))  # 0.8 ** 4 < 0.5 < 0.8 ** 3
    scorers = [(1.0, ForcedDecodingScorer([[2, 1, 2]], 3))]
    search = family.search(SearchOptions(1, scorers=scorers))
    for chunk in torch.randn(1, 14, 8).split(chunk_frames, 1):
        search.push(chunk, np.array([14]), final=False)
    search.push(None, np.array([14]), final=True)
    assert search.get_nbest(1)[0][0].frames == expected_frames


@torch.no_grad()
def test_the_marginal_search_sums_over_all_stop_frames():
    family = create_family("mocha", 0, context="current", size=8)
    decoder = family.decoder
    frames = torch.randn(1, 5, 8)
    memory = EncoderFrameBuffer(1)
    memory.append(decoder.prepare_frames(frames), np.array([5]), final=True)
    expected = 0.0
    for stops in itertools.combinations(range(5), 2):
        labels = dict(zip(stops, [2, 1], strict=True))
        probability = 1.0
        state = decoder.start(View(memory, np.array([0]), 0, 4))
        for frame in range(5):
            view = View(memory, np.array([0]), frame - 3, 4)
            stop = decoder.compute_stop_logits(state, view)[0, -1].sigmoid()
            probs = stop * decoder.score(state, view)[0][0].exp()
            probability *= probs[labels[frame]] if frame in labels else 1 - stop + probs[END_ID]
            if frame in labels:
                state = decoder.feed(state, torch.tensor([labels[frame]]))
        expected += probability
    _, score = run_search(family, frames, scorers=[(1.0, ForcedDecodingScorer([[2, 1]], 3))])
    assert score == pytest.approx(math.log(expected), abs=1e-3)
