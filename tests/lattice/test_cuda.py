"""The GPU path against the CPU path."""

import copy

import pytest
import torch

from harness.conformance.synthetic import (
    SENTENCES,
    create_tiny_model,
    create_training_batch,
    overfit_model,
    synthesize_utterances,
)
from harness.family_catalog import DEFAULT_FAMILIES
from harness.lattice.forward_backward import compute_arc_posteriors
from harness.lattice.kernel import LOG_ZERO
from harness.recognizer.streaming import collect_partials
from harness.training.optimizer import ScheduledOptimizer
from harness.training.options import TrainingOptions
from harness.training.step import accumulate_gradients

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
FAMILIES = [*DEFAULT_FAMILIES, "hmm", "tdt"]


@pytest.mark.parametrize(
    ("steps", "states", "arc_count"), [(1, 1, 2), (40, 17, 2), (90, 70, 3), (900, 1001, 3)]
)
def test_lattice_kernel_equals_cpu(steps, states, arc_count):
    torch.manual_seed(0)
    arcs = torch.randn(6, steps, states, arc_count) - 3
    arcs[..., 2:][torch.rand(6, steps, states, arc_count - 2) < 0.3] = LOG_ZERO
    counts = torch.tensor([steps, steps, steps // 2 + 1, 1, steps, steps])
    is_final = (
        torch.arange(states)
        == torch.tensor([states - 1, 0, states // 3, states - 1, states // 2, 1])[:, None]
    )
    on_gpu = compute_arc_posteriors(arcs.cuda(), counts.cuda(), is_final.cuda())
    torch.testing.assert_close(
        [tensor.cpu() for tensor in on_gpu],
        list(compute_arc_posteriors(arcs, counts, is_final)),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in FAMILIES),
        ("rnnt", {"band": 3}),
        ("rna", {"restriction_ms": None, "size": 100}),
    ],
)
def test_gradients_match_and_a_step_never_synchronizes(family, options, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    on_cpu = create_tiny_model(family, {"noise": 0} if family == "mocha" else options, {})
    batch = create_training_batch(on_cpu, synthesize_utterances())
    on_gpu = copy.deepcopy(on_cpu).cuda()
    for model in (on_cpu, on_gpu):
        accumulate_gradients(model, batch, 0.1, torch.float32)
    for cpu_parameter, gpu_parameter in zip(on_cpu.parameters(), on_gpu.parameters(), strict=True):
        torch.testing.assert_close(
            gpu_parameter.grad.cpu(), cpu_parameter.grad, atol=1e-3, rtol=1e-2
        )
    optimizer = ScheduledOptimizer(on_gpu, TrainingOptions(), torch.bfloat16)
    optimizer.step(0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        accumulate_gradients(on_gpu, batch, 0.1, torch.bfloat16)
        norm = optimizer.step(0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert norm.isfinite()


@pytest.mark.parametrize("family", FAMILIES)
def test_streaming_matches(family):
    model = overfit_model(create_tiny_model(family, {}, {}), 120)
    waveforms = [utterance.waveform for utterance in synthesize_utterances()]
    on_cpu = collect_partials(model.session(len(waveforms)), waveforms, 40)
    on_gpu = collect_partials(model.cuda().session(len(waveforms)), waveforms, 40)
    assert on_gpu == on_cpu and [log[-1][1] for log in on_gpu] == list(SENTENCES)
