"""The GPU's code path on the meta device, where reading any tensor value fails."""

import contextlib

import pytest
import torch

from harness.conformance.synthetic import (
    create_tiny_model,
    create_training_batch,
    synthesize_utterances,
)
from harness.family_catalog import DEFAULT_FAMILIES
from harness.lattice import forward_backward, nodes
from harness.training import step


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in [*DEFAULT_FAMILIES, "hmm", "tdt"]),
        ("rnnt", {"band": 3}),
        ("neural_transducer", {"history": "labels"}),
    ],
)
def test_gradient_reads_no_value_from_the_device(family, options, monkeypatch):
    for sizes in (nodes.CHUNK_ELEMENTS, step.MAX_LATTICE_CELLS):
        monkeypatch.setitem(sizes, "meta", sizes["cuda"])
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setattr(
        forward_backward, "compute_arc_posteriors", lambda arcs, *_: (arcs[:, 0, 0, 0], arcs)
    )
    model = create_tiny_model(family, options, {})
    batch = create_training_batch(model, synthesize_utterances()[2:3] * 2)
    step.accumulate_gradients(model.to("meta"), batch, 0.1, torch.float32)
    assert all(parameter.grad.is_meta for parameter in model.parameters())
