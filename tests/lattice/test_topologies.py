"""Each topology against enumeration of its paths, and against torch and torchaudio."""

import itertools
import math

import numpy as np
import pytest
import torch
import torchaudio.functional

from harness.lattice import kernel, topologies
from harness.lattice.viterbi import find_best_path
from harness.nets.joiner import pick_arcs


def sample_log_probs(*shape):
    return (2 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))).log_softmax(-1)


@pytest.mark.parametrize("labels", [[], [1], [1, 2], [1, 1], [2, 1, 2], [1, 1, 2]])
def test_ctc_equals_enumeration(labels):
    log_probs = sample_log_probs(5, 3)
    paths = [
        sum(log_probs[t, symbol] for t, symbol in enumerate(path))
        for path in itertools.product(range(3), repeat=5)
        if [symbol for symbol, _ in itertools.groupby(path) if symbol] == labels
    ]
    total = topologies.ctc(
        log_probs[None],
        torch.tensor([labels], dtype=torch.long),
        torch.tensor([5]),
        torch.tensor([len(labels)]),
    )
    assert total.item() == pytest.approx(torch.stack(paths).logsumexp(0).item(), abs=1e-4)


def test_ctc_and_its_gradient_equal_torch():
    logits = sample_log_probs(3, 30, 6).requires_grad_()
    labels = torch.tensor([[1, 1, 2, 5], [3, 2, 0, 0], [4, 0, 0, 0]])
    frames = torch.tensor([30, 9, 1])
    counts = torch.tensor([4, 2, 1])
    actual = -topologies.ctc(logits.log_softmax(2), labels, frames, counts)
    expected = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), labels, frames, counts, reduction="none"
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), logits)[0] for loss in (actual, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_too_few_frames_give_log_zero_and_no_gradient():
    log_probs = sample_log_probs(2, 4, 3).requires_grad_()
    total = topologies.ctc(
        log_probs, torch.tensor([[1, 1, 2]] * 2), torch.tensor([3, 4]), torch.tensor([3, 3])
    )
    total.sum().backward()
    assert total[0] < kernel.MIN_REACHABLE_SCORE < total[1]
    assert not log_probs.grad[0].any() and log_probs.grad[1].sum() == pytest.approx(4)


def test_nan_propagates_to_the_loss():
    log_probs = torch.full((1, 4, 3), torch.nan)
    assert (
        topologies.ctc(log_probs, torch.tensor([[1]]), torch.tensor([4]), torch.tensor([1]))
        .isnan()
        .all()
    )


def enumerate_transducer(blank, label, label_uses_frame):
    frames, position_count = blank.shape

    def list_path_scores(t, u):
        if t == frames:
            return [0.0] if u == position_count - 1 else []
        after_label = (
            list_path_scores(t + label_uses_frame, u + 1) if u < position_count - 1 else []
        )
        return [blank[t, u] + rest for rest in list_path_scores(t + 1, u)] + [
            label[t, u] + rest for rest in after_label
        ]

    return torch.stack(list_path_scores(0, 0)).logsumexp(0).item()


@pytest.mark.parametrize(("frames", "count"), [(1, 0), (1, 1), (4, 2), (3, 3), (5, 3), (2, 4)])
def test_transducers_equal_enumeration(frames, count):
    blank, label = sample_log_probs(frames, count + 1, 3)[..., :2].unbind(2)
    arguments = blank[None], label[None], torch.tensor([frames]), torch.tensor([count])
    assert topologies.transducer(*arguments).item() == pytest.approx(
        enumerate_transducer(blank, label, False), abs=1e-4
    )
    expected = enumerate_transducer(blank, label, True) if frames >= count else kernel.LOG_ZERO
    assert topologies.one_symbol_a_frame(*arguments).item() == pytest.approx(expected, rel=1e-5)


def test_rnnt_and_its_gradient_equal_torchaudio():
    logits = sample_log_probs(3, 20, 6, 7).requires_grad_()
    labels = torch.tensor([[1, 1, 2, 5, 6], [3, 2, 0, 0, 0], [0, 0, 0, 0, 0]])
    frames = torch.tensor([20, 1, 7])
    counts = torch.tensor([5, 2, 0])
    actual = -topologies.transducer(*pick_arcs(logits, labels).unbind(3), frames, counts)
    expected = torchaudio.functional.rnnt_loss(
        logits, labels.int(), frames.int(), counts.int(), blank=0, reduction="none"
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), logits)[0] for loss in (actual, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


def test_rnnt_of_uniform_scores_has_a_closed_form_despite_extra_padding():
    arcs = torch.full((1, 9, 6), -math.log(4))
    total = topologies.transducer(arcs, arcs, torch.tensor([5]), torch.tensor([3]))
    assert -total.item() == pytest.approx(8 * math.log(4) - math.log(math.comb(7, 3)))


@pytest.mark.parametrize("frames", [2, 3, 5, 8])
def test_viterbi_path_equals_enumeration(frames):
    scores = sample_log_probs(frames, 6).numpy()
    optional = np.array([1, 0, 0, 1, 0, 1], bool)
    path_scores = {(): -np.inf}
    for jumps in itertools.product(range(3), repeat=frames):
        states = np.cumsum(jumps)
        if states[-1] in (4, 5) and optional[states[np.equal(jumps, 2)] - 1].all():
            path_scores[tuple(states)] = scores[range(frames), states].sum()
    assert tuple(find_best_path(scores, optional)) == max(path_scores, key=path_scores.get)
