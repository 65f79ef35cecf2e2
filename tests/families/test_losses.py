"""The transducers' losses against enumeration and the recursions in their papers."""

import itertools

import numpy as np
import pytest
import torch

from harness.conformance.synthetic import (
    create_tiny_model,
    create_training_batch,
    synthesize_utterances,
)
from harness.data.tokens import BLANK_ID
from harness.families import Encoded, Targets
from harness.families.base import sum_loss_terms
from harness.lattice import nodes
from harness.lattice.kernel import MIN_REACHABLE_SCORE
from harness.nets import rna_decoder
from harness.nets.joiner import pick_arcs
from harness.search.memory import EncoderFrameBuffer, View
from harness.search.scorer import ForcedDecodingScorer
from harness.training import step
from tests.search.support import CPU, compute_log_likelihood, create_family, run_search


def score_path(scorer, prepared, symbols, window, label_uses_frame):
    """Return one alignment's log-probability, a symbol at a time, as a search computes it."""
    memory = EncoderFrameBuffer(1)
    memory.append(prepared, np.array([0]), final=True)
    memory.lengths[0] = memory.size
    streams = np.array([0])
    state = scorer.start(View(memory, streams, 0, window))
    total = 0.0
    start = 0
    for symbol in symbols:
        log_probs, state = scorer.score(state, View(memory, streams, start, window))
        total += log_probs[0, symbol].item()
        state = scorer.feed(state, torch.tensor([symbol]))
        start += window * (label_uses_frame or symbol == BLANK_ID)
    return total


def enumerate_rna_paths(family, frames, labels):
    prepared = family.decoder.prepare_frames(frames)
    scores = [
        score_path(family.decoder, prepared, path, 1, label_uses_frame=True)
        for path in itertools.product(range(3), repeat=frames.shape[1])
        if [symbol for symbol in path if symbol != BLANK_ID] == labels
    ]
    return pytest.approx(np.logaddexp.reduce(scores), abs=1e-3)


def test_rna_is_exact_with_one_path_or_no_memory_and_approximate_otherwise():
    family = create_family("rna", 0)
    frames = torch.randn(1, 4, 8)

    def is_exact(labels):
        expected = enumerate_rna_paths(family, frames, labels)
        return compute_log_likelihood(family, frames, labels) == expected

    assert is_exact([1, 2, 2, 1])
    assert not is_exact([1, 2])
    decoder = family.decoder
    decoder.hidden_gates.weight.data.zero_()
    decoder.symbol_gates.weight.data.zero_()
    decoder.frame_gates.bias.data[decoder.size : 2 * decoder.size] = -100  # the forget gate
    assert is_exact([1, 2])


@pytest.mark.parametrize("attention", ["none", "dot", "mlp", "lstm"])
def test_neural_transducer_trains_along_the_forced_alignment(attention):
    family = create_family("neural_transducer", 0, attention=attention, window_ms=80)
    frames = torch.randn(1, 5, 8)
    ends = np.array([[0, 1, 4]])
    targets = Targets(np.array([[2, 1, 1]]), ends, ends, CPU)
    loss = sum_loss_terms(family.loss(Encoded(frames, np.array([5])), targets))
    prepared = family.decoder.attention.prepare_frames(frames)
    expected = score_path(family.decoder, prepared, [2, 1, 0, 0, 1, 0], 2, label_uses_frame=False)
    assert -loss.item() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_neural_transducer_alignment_search_finds_the_best_path(seed):
    family = create_family("neural_transducer", seed, alignments="search", window_ms=80)
    frames = torch.randn(1, 4, 8)
    labels = [2, 1, 1]
    prepared = family.decoder.attention.prepare_frames(frames)
    paths = [[*labels[:cut], BLANK_ID, *labels[cut:], BLANK_ID] for cut in range(4)]
    best = max(score_path(family.decoder, prepared, path, 2, False) for path in paths)
    assert compute_log_likelihood(family, frames, labels) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "options"), [("rnnt", {"separate_repeats": False}), ("rna", {"history": "labels"})]
)
def test_restricted_loss_sums_the_paths_near_the_reference(name, options):
    family = create_family(name, 0, restriction_ms=40, size=8, **options)
    frames = torch.randn(1, 8, 8)
    ends = np.array([[1, 2, 6]])
    targets = Targets(np.array([[2, 1, 2]]), ends, ends, CPU)
    joiner = family.joiner
    histories = joiner.histories(family.predictor(targets.labels))
    arcs = pick_arcs(joiner(joiner.frames(frames)[:, :, None], histories[:, None]), targets.labels)
    blank, label = arcs[0].detach().unbind(2)
    scores = []
    for label_frames in itertools.product(*(range(end - 1, end + 2) for end in ends[0])):
        if np.diff(label_frames).min() >= (name == "rna"):
            blank_frames = [t for t in range(8) if name == "rnnt" or t not in label_frames]
            positions = np.searchsorted(label_frames, blank_frames, "right")
            scores.append(
                label[label_frames, range(3)].sum() + blank[blank_frames, positions].sum()
            )
    loss = family.loss(Encoded(frames, np.array([8])), targets)["transducer"]
    assert -loss.item() == pytest.approx(np.logaddexp.reduce(scores), abs=1e-4)


@pytest.mark.parametrize("labels", [[1, 2, 1], [1, 1, 2], [2, 2, 2]])
def test_separate_repeats_equals_enumeration_with_the_last_label_masked(labels):
    family = create_family("rnnt", 0, separate_repeats=True, size=8)
    frames = torch.randn(1, 4, 8)
    joiner = family.joiner
    histories = joiner.histories(family.predictor(torch.tensor([labels])))[0]
    logits = joiner(joiner.frames(frames)[0, :, None], histories).detach()
    scores = []
    for label_frames in itertools.combinations_with_replacement(range(4), len(labels)):
        scores.append(0.0)
        position = 0
        for frame in range(4):
            mask = torch.zeros(3)
            for _ in range(label_frames.count(frame)):
                scores[-1] += (logits[frame, position] + mask).log_softmax(0)[labels[position]]
                mask = torch.where(torch.arange(3) == labels[position], -torch.inf, 0.0)
                position += 1
            scores[-1] += (logits[frame, position] + mask).log_softmax(0)[BLANK_ID]
    expected = pytest.approx(np.logaddexp.reduce(scores), abs=1e-4)
    assert compute_log_likelihood(family, frames, labels) == expected
    forced = ForcedDecodingScorer([labels], 3)
    assert run_search(family, frames, scorers=[(1.0, forced)]) == (labels, expected)


@pytest.mark.parametrize("name", ["rna", "rnnt", "tdt"])
def test_restriction_keeps_a_path_whatever_the_reference_times(name):
    rng = np.random.default_rng(0)
    family = create_family(name, 0, restriction_ms=10, size=4)
    frame_counts = rng.integers(1, 13, 200)
    labels = rng.integers(1, 3, (200, 9)) * (np.arange(9) < rng.integers(0, 10, (200, 1)))
    ends = rng.integers(0, 15, labels.shape)  # unordered, and some beyond the last frame
    encoded = Encoded(torch.randn(200, 12, 8), frame_counts)
    losses = family.loss(encoded, Targets(labels, ends, ends, CPU))["transducer"]
    expected = [
        family.can_align(count, row[row > 0].tolist())
        for count, row in zip(frame_counts, labels, strict=True)
    ]
    assert (losses < -MIN_REACHABLE_SCORE).tolist() == expected


def test_labels_that_overflow_a_step_move_to_adjacent_steps():
    steps = np.array([[0, 0, 0, 3, 3, 3], [1, 1, 0, 0, 0, 0]])
    targets = Targets(np.array([[1] * 6, [1, 1, 0, 0, 0, 0]]), steps, steps, CPU)
    assert targets.constrain_steps(steps, np.array([4, 2]), 2)[0].tolist() == [0, 0, 1, 2, 3, 3]
    assert targets.constrain_steps(steps, np.array([6, 2]), 1)[1, :2].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("family", "frames", "labels", "expected"),
    [
        ("ctc", 3, [1, 1, 2], False),
        ("ctc", 4, [1, 1, 2], True),
        ("hybrid", 3, [1, 1, 2], False),
        ("rna", 3, [1, 1, 2], True),
        ("rna", 2, [1, 1, 2], False),
        ("mocha", 2, [1, 1, 2], False),
        ("rnnt", 1, [1] * 9, True),
        ("tdt", 1, [1] * 9, True),
        ("neural_transducer", 5, [1] * 16, True),
        ("neural_transducer", 4, [1] * 9, False),
    ],
)
def test_can_align(family, frames, labels, expected):
    assert create_family(family, 0).can_align(frames, labels) == expected


def compute_gradients(family, options):
    model = create_tiny_model(family, options, {}).eval()
    batch = create_training_batch(model, synthesize_utterances())
    terms = step.accumulate_gradients(model, batch, 1.0, torch.float32)
    return terms, torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("rnnt", {"restriction_ms": None}),
        ("rna", {"restriction_ms": None}),
        ("rna", {"restriction_ms": 80}),
        ("tdt", {"restriction_ms": None}),
        ("las", {}),
        ("neural_transducer", {"history": "labels"}),
    ],
)
def test_chunked_batch_and_lattice_give_the_same_gradient(family, options, monkeypatch):
    expected = compute_gradients(family, options)
    monkeypatch.setitem(step.MAX_LATTICE_CELLS, "cpu", 500)
    monkeypatch.setitem(nodes.CHUNK_ELEMENTS, "cpu", 10_000)
    monkeypatch.setattr(nodes, "CHUNK_MULTIPLE", 7)
    monkeypatch.setattr(rna_decoder, "MAX_CPU_KERNEL_ELEMENTS", 0)
    monkeypatch.setattr(rna_decoder, "MAX_CHUNK_ELEMENTS", 10_000)
    torch.testing.assert_close(compute_gradients(family, options), expected, atol=1e-4, rtol=1e-3)
