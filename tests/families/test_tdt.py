"""The token-and-duration transducer against enumeration of its paths."""

import numpy as np
import pytest
import torch

from harness.data.tokens import BLANK_ID
from harness.families import Encoded, Targets
from harness.search.scorer import ForcedDecodingScorer
from tests.search.support import CPU, TOKENS, create_family, run_search


def sum_paths(family, frames, labels, sigma, may_overshoot=False):
    """Return the log-sum over explicitly listed paths, from the whole joiner output."""
    joiner = family.joiner
    histories = family.predictor(torch.tensor([labels], dtype=torch.long))[0]
    hidden = joiner.compute_hidden(joiner.frames(frames)[:, None], joiner.histories(histories))
    tokens = joiner.output(hidden).log_softmax(2) - sigma
    durations = joiner.durations(hidden).log_softmax(2)

    def list_path_scores(frame, position, last_symbol):
        if frame >= len(frames):
            lands_exactly = frame == len(frames) and last_symbol == BLANK_ID
            is_complete = position == len(labels) and (lands_exactly or may_overshoot)
            return [torch.zeros(())] if is_complete else []
        return [
            tokens[frame, position, symbol] + durations[frame, position, duration] + rest
            for symbol in [BLANK_ID, *labels[position : position + 1]]
            for duration in range(symbol == BLANK_ID, durations.shape[2])
            for rest in list_path_scores(frame + duration, position + (symbol != BLANK_ID), symbol)
        ]

    return torch.stack(list_path_scores(0, 0, BLANK_ID)).logsumexp(0)


@pytest.mark.parametrize(("max_duration", "sigma"), [(1, 0.0), (2, 0.3), (4, 0.05)])
def test_loss_and_gradient_equal_enumeration(max_duration, sigma):
    family = create_family("tdt", 0, max_duration=max_duration, sigma=sigma, size=8)
    frames = torch.randn(4, 6, 8, requires_grad=True)
    frame_counts = np.array([6, 4, 1, 5])
    labels = np.array([[2, 1, 0], [1, 1, 2], [2, 1, 0], [0, 0, 0]])
    targets = Targets(labels, np.zeros_like(labels), np.zeros_like(labels), CPU)
    losses = family.loss(Encoded(frames, frame_counts), targets)["transducer"]
    expected = torch.stack(
        [
            -sum_paths(family, item[:count], row[row > 0].tolist(), sigma)
            for item, count, row in zip(frames, frame_counts, labels, strict=True)
        ]
    )
    torch.testing.assert_close(losses, expected)
    inputs = [frames, *family.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(losses.sum(), inputs),
        torch.autograd.grad(expected.sum(), inputs),
        atol=1e-4,
        rtol=1e-3,
    )


@pytest.mark.parametrize("seed", range(3))
def test_forced_search_sums_all_paths_that_pass_the_last_frame(seed):
    family = create_family("tdt", seed, duration_margin=100, max_duration=3, size=8)
    frames = torch.randn(1, 5, 8)
    forced = ForcedDecodingScorer([[2, 1]], len(TOKENS))
    expected = sum_paths(family, frames[0], [2, 1], sigma=0.0, may_overshoot=True).item()
    result = run_search(family, frames, scorers=[(1.0, forced)])
    assert result == ([2, 1], pytest.approx(expected, abs=1e-3))


@pytest.mark.parametrize("beam", [1, 4])
def test_search_never_scores_skipped_frames(beam):
    family = create_family("tdt", 0, size=8)
    family.joiner.durations.weight.data.zero_()
    family.joiner.durations.bias.data = torch.tensor([0.0, 0.0, 0.0, 0.0, 3.0])
    calls = []
    family.joiner.output.register_forward_hook(lambda *_: calls.append(1))
    run_search(family, torch.randn(1, 40, 8), beam=beam, margin=20.0)
    assert len(calls) == 10
