"""The joiner's chunked and pruned computation against dense tensors and torchaudio."""

import pytest
import torch
from torchaudio.functional import rnnt_loss

from harness.lattice import nodes
from harness.lattice.kernel import MIN_REACHABLE_SCORE
from harness.lattice.nodes import LatticeNodes, NodeRanges
from harness.lattice.pruning import compute_additive_arcs, select_pruned_nodes
from harness.lattice.topologies import transducer
from harness.nets.joiner import Joiner, pick_arcs

FRAME_COUNTS = torch.tensor([30, 11, 1, 24])
LABEL_COUNTS = torch.tensor([9, 12, 2, 0])
LENGTHS = FRAME_COUNTS, LABEL_COUNTS


def create_inputs(weight_scale):
    torch.manual_seed(0)
    joiner = Joiner(6, 5, 16, 7)
    joiner.output.weight.data *= weight_scale
    frames = torch.randn(4, 30, 6, requires_grad=True)
    histories = torch.randn(4, 13, 5, requires_grad=True)
    labels = torch.randint(1, 7, (4, 12)) * (torch.arange(12) < LABEL_COUNTS[:, None])
    return joiner, frames, histories, labels


def list_all_nodes(labels):
    ranges = NodeRanges.from_lengths(FRAME_COUNTS.numpy(), LABEL_COUNTS.numpy(), 30)
    return LatticeNodes.from_ranges(ranges, labels)


@pytest.mark.parametrize("weight_scale", [1, 30])
@pytest.mark.parametrize("keep_logits", [False, True])
def test_chunked_loss_and_gradient_equal_torchaudio(weight_scale, keep_logits, monkeypatch):
    monkeypatch.setitem(nodes.CHUNK_ELEMENTS, "cpu", 1000)
    monkeypatch.setattr(nodes, "CHUNK_MULTIPLE", 16)
    joiner, frames, histories, labels = create_inputs(weight_scale)
    logits = joiner(joiner.frames(frames)[:, :, None], joiner.histories(histories)[:, None])
    expected = rnnt_loss(
        logits, labels.int(), FRAME_COUNTS.int(), LABEL_COUNTS.int(), blank=0, reduction="none"
    )
    arcs = joiner.compute_arcs(frames, histories, labels, list_all_nodes(labels), keep_logits)
    actual = -transducer(*arcs, *LENGTHS)
    inputs = [frames, histories, *joiner.parameters()]
    torch.testing.assert_close(
        (actual, torch.autograd.grad(actual.sum(), inputs)),
        (expected, torch.autograd.grad(expected.sum(), inputs)),
        atol=2e-4 * weight_scale,
        rtol=1e-3,
    )


def test_nan_propagates_to_the_gradient():
    joiner, frames, histories, labels = create_inputs(1)
    blank, _ = joiner.compute_arcs(frames, histories, labels, list_all_nodes(labels))
    (blank[0, 0, 0] * torch.nan).backward()
    assert joiner.output.weight.grad.isnan().any()


def test_additive_joiner_equals_its_dense_tensor():
    *_, labels = create_inputs(1)
    frames = 4 * torch.randn(4, 30, 7)
    histories = 4 * torch.randn(4, 13, 7)
    expected = pick_arcs(frames[:, :, None] + histories[:, None], labels).unbind(3)
    torch.testing.assert_close(
        compute_additive_arcs(frames, histories, labels), expected, atol=1e-4, rtol=0
    )


def compute_pruned_and_exact_totals(width, weight_scale):
    joiner, frames, histories, labels = create_inputs(weight_scale)
    blank, label = joiner.compute_arcs(frames, histories, labels, list_all_nodes(labels))
    exact = transducer(blank, label, *LENGTHS)
    band = select_pruned_nodes(torch.autograd.grad(exact.sum(), blank)[0], *LENGTHS, width)
    return transducer(*joiner.compute_arcs(frames, histories, labels, band, True), *LENGTHS), exact


def test_full_band_is_exact_and_narrow_band_keeps_a_probable_path():
    torch.testing.assert_close(*compute_pruned_and_exact_totals(13, 1))
    pruned, exact = compute_pruned_and_exact_totals(9, 30)
    assert (pruned <= exact + 1e-3).all()
    assert (pruned > exact - 1).all()


@pytest.mark.parametrize("width", [2, 3, 5])
def test_band_contains_a_path_whenever_the_labels_fit(width):
    torch.manual_seed(width)
    frames = torch.randint(1, 12, (300,))
    counts = torch.randint(0, 20, (300,))
    band = select_pruned_nodes((8 * torch.randn(300, 11, 20)).softmax(2), frames, counts, width)
    totals = transducer(*band.scatter_arcs(torch.zeros(len(band.step_rows), 2)), frames, counts)
    assert (totals > MIN_REACHABLE_SCORE).tolist() == (counts <= (width - 1) * frames).tolist()
