"""Time and memory of the joiner and the RNN-T loss, forward and backward, against torchaudio's.

python -m benchmarks.transducer_loss [cuda]

Weights are random, which spreads the posteriors widely: the worst case for the exact loss.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile
from torchaudio.functional import rnnt_loss

from harness.data.tokens import BLANK_ID, Tokenizer
from harness.families import Encoded, Setup, Targets
from harness.families.base import sum_loss_terms
from harness.families.rnnt import RNNT, RNNTOptions


class Shape(NamedTuple):
    batch_size: int
    frame_count: int
    label_count: int
    vocabulary: int
    joiner_size: int


SHAPES = (Shape(16, 70, 18, 30, 128), Shape(8, 300, 160, 30, 256), Shape(8, 300, 50, 500, 512))
VARIANTS: dict[str, dict[str, Any]] = {"Exact": {}, "Pruned": {"band": 5}}
MIN_MEASURED_SECONDS = 1.0


def measure_seconds(run_step: Callable[[], float]) -> float:
    """Return the shortest of several calls, after one that compiles."""
    run_step()
    durations = list[float]()
    while len(durations) < 2 or sum(durations) < MIN_MEASURED_SECONDS:
        start_time = time.perf_counter()
        run_step()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def measure_megabytes(run_step: Callable[[], float], device: torch.device) -> float:
    """Return the peak tensor memory during one call."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        run_step()
        return (torch.cuda.max_memory_allocated() - initial_bytes) / 2**20
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run_step()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return float(np.cumsum([event.nbytes() for event in events]).max() / 2**20)


def create_loss_functions(shape: Shape, device: torch.device) -> dict[str, Callable[[], Tensor]]:
    """Return torchaudio's loss, with the weights of the exact variant, and each of `VARIANTS`."""
    torch.manual_seed(0)
    batch_size, frame_count, label_count, vocabulary, size = shape
    setup = Setup(size, 40, Tokenizer("word", list(map(str, range(vocabulary))), []))
    published = RNNTOptions(size=size).disable_aids()
    families = {
        name: RNNT(published.model_copy(update=changes), setup).to(device)
        for name, changes in VARIANTS.items()
    }
    frames = torch.randn(batch_size, frame_count, size, device=device, requires_grad=True)
    labels = np.random.default_rng(0).integers(1, vocabulary, (batch_size, label_count))
    encoded = Encoded(frames, np.full(batch_size, frame_count))
    targets = Targets(labels, np.zeros_like(labels), np.zeros_like(labels), device)

    def compute_torchaudio_loss() -> Tensor:
        joiner = families["Exact"].joiner
        histories = joiner.histories(families["Exact"].predictor(targets.labels))
        logits = joiner(joiner.frames(frames)[:, :, None], histories[:, None])
        integers = (tensor.int() for tensor in (targets.labels, encoded.lengths, targets.counts))
        return rnnt_loss(logits.float(), *integers, blank=BLANK_ID, reduction="none")

    def compute_family_loss(family: RNNT) -> Tensor:
        return sum_loss_terms(family.loss(encoded, targets))

    own_losses = {name: partial(compute_family_loss, family) for name, family in families.items()}
    return {"torchaudio": compute_torchaudio_loss, **own_losses}


def run_training_step(
    compute_loss: Callable[[], Tensor], device: torch.device, use_autocast: bool
) -> float:
    with torch.autocast(device.type, torch.bfloat16, enabled=use_autocast):
        total = compute_loss().sum()
    total.backward()
    return total.item()  # synchronizes with the device


def compare_losses(shape: Shape, device: torch.device, use_autocast: bool) -> dict[str, str]:
    """Return one row of the table, after checking that the exact loss equals torchaudio's."""
    row = {
        "Shape": ", ".join(map(str, shape)),
        "Products": "bfloat16" if use_autocast else "float32",
    }
    seconds = {}
    megabytes = {}
    values = {}
    for name, compute_loss in create_loss_functions(shape, device).items():
        run_step = partial(run_training_step, compute_loss, device, use_autocast)
        seconds[name] = measure_seconds(run_step)
        megabytes[name] = measure_megabytes(run_step, device)
        values[name] = run_step()
        row[name] = f"{1000 * seconds[name]:,.0f} ms, {megabytes[name]:,.0f} MB"
        if name != "torchaudio":
            speedup = seconds["torchaudio"] / seconds[name]
            row[name] += f": {speedup:.1f}× in {megabytes[name] / megabytes['torchaudio']:.0%}"
    tolerance = 1e-2 if use_autocast else 1e-4
    np.testing.assert_allclose(values["Exact"], values["torchaudio"], rtol=tolerance)
    return row


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    device = torch.device(sys.argv[1] if sys.argv[1:] else "cpu")
    rows = [
        compare_losses(shape, device, use_autocast)
        for use_autocast in (False, True)
        for shape in SHAPES
    ]
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
