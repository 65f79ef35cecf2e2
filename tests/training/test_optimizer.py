import copy

import pytest
import torch

from harness.conformance.synthetic import (
    create_tiny_model,
    create_training_batch,
    synthesize_utterances,
)
from harness.training import step
from harness.training.optimizer import MOMENTUM, Muon


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_muon_equals_torch(shape):
    torch.manual_seed(0)
    initial = torch.randn(2, *shape)
    matrices = [matrix.clone().requires_grad_() for matrix in initial]
    references = copy.deepcopy(matrices)
    optimizer = Muon(matrices, 0.05, torch.float32)
    optimizer.param_groups[0]["lr"] = 0.01
    oracle = torch.optim.Muon(references, 0.01, 0.05, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for matrix, reference in zip(matrices, references, strict=True):
            matrix.grad = torch.randn(shape)
            reference.grad = matrix.grad.clone()
        optimizer.step()
        oracle.step()
    update = torch.stack(matrices) - initial
    expected = torch.stack(references) - initial
    assert (update - expected).norm() < 0.03 * expected.norm()  # torch iterates in bfloat16


def test_micro_batches_give_the_gradient_and_terms_of_the_whole_batch(monkeypatch):
    results = []
    for max_cells in (400_000, 500):
        monkeypatch.setitem(step.MAX_LATTICE_CELLS, "cpu", max_cells)
        model = create_tiny_model("rnnt", {}, {}).eval()
        batch = create_training_batch(model, synthesize_utterances())
        terms = step.accumulate_gradients(model, batch, 0.5, torch.float32)
        results.append((terms, [parameter.grad for parameter in model.parameters()]))
    assert len(results[0][0]) == 2
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)
