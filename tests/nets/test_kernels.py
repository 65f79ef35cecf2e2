"""Each CPU kernel against the torch function that it replaces."""

import numba
import numpy as np
import pytest
import torch

from harness.conformance.synthetic import (
    compute_losses,
    create_tiny_model,
    create_training_batch,
    synthesize_utterances,
)
from harness.nets import kernels
from harness.nets.kernels import elementary


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (elementary.compute_exp, np.exp),
        (elementary.compute_tanh, np.tanh),
        (elementary.compute_sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_elementary_functions_have_float32_accuracy_and_propagate_nan(function, oracle):
    values = np.append(np.linspace(-30, 30, 5001), np.nan).astype(np.float32)
    actual = numba.njit(lambda xs: [function(x) for x in xs])(values)
    np.testing.assert_allclose(actual, oracle(values.astype(float)), rtol=3e-6, atol=3e-7)


def compute_losses_and_gradients(family, options, progress):
    model = create_tiny_model(family, options, {}).eval()
    losses = compute_losses(model, create_training_batch(model, synthesize_utterances()), progress)
    return losses, torch.autograd.grad(losses.mean(), list(model.parameters()))


@pytest.mark.parametrize("progress", [0.0, 1.0])
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ctc", {}),
        ("rna", {}),
        ("rna", {"direct_path": False, "fast_emit": 0.5}),
        ("las", {}),
        ("mocha", {}),
        ("mocha", {"boundary_weight": 0, "quantity_weight": 1, "stable_emit": 0.2}),
        ("mocha", {"resume_after": False, "chunk": 1, "quantity_weight": 1}),
        ("neural_transducer", {"attention": "mlp"}),
    ],
)
def test_kernels_give_the_losses_and_gradients_of_plain_torch(
    family, options, progress, monkeypatch
):
    actual = compute_losses_and_gradients(family, options, progress)
    monkeypatch.setattr(kernels, "DEVICES", set())
    expected = compute_losses_and_gradients(family, options, progress)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3)
