"""From a batch to gradients."""

import numpy as np
import torch
from torch import Tensor

from harness.data.batches import Batch
from harness.families.base import LossTerms, sum_loss_terms
from harness.recognizer.model import Recognizer

# The maximum frames × labels in a micro-batch. Attention and lattices grow with that product.
MAX_LATTICE_CELLS = {"cpu": 400_000, "cuda": 8_000_000}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Resolve `training.precision` for `device`."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bfloat16" else torch.float32
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def filter_alignable(model: Recognizer, batch: Batch) -> Batch | None:
    """Return the examples that the model's family can align, or None if there are none."""
    frame_counts = model.count_encoder_frames(batch.lengths).tolist()
    rows = zip(frame_counts, batch.labels.tolist(), batch.label_counts, strict=True)
    indices = np.flatnonzero(
        [model.family.can_align(frames, labels[:count]) for frames, labels, count in rows]
    )
    return batch.select_rows(indices) if len(indices) else None


def accumulate_gradients(
    model: Recognizer, batch: Batch, progress: float, dtype: torch.dtype
) -> dict[str, Tensor]:
    """Add the gradient of the batch's loss per label, and return that loss's detached terms."""
    label_count = int(batch.label_counts.sum())
    totals: dict[str, Tensor] = {}
    for micro_batch in split_batch(model, batch):
        backpropagate_loss(model(micro_batch, progress, dtype), label_count, totals)
    return totals


def backpropagate_loss(terms: LossTerms, divisor: float, totals: dict[str, Tensor]) -> None:
    """Backpropagate the sum of `terms` over `divisor`, and add each scaled term to `totals`."""
    (sum_loss_terms(terms).sum() / divisor).backward()
    for name, term in terms.items():
        totals[name] = term.detach().sum() / divisor + totals.get(name, 0.0)


def split_batch(model: Recognizer, batch: Batch) -> list[Batch]:
    """Return micro-batches whose lattices fit in memory."""
    cells = batch.lengths.max() / model.encoder.stride * (batch.labels.shape[1] + 1)
    size = max(1, int(MAX_LATTICE_CELLS[model.device.type] / cells))
    rows = np.arange(len(batch.lengths))
    return [batch.select_rows(rows[start : start + size]) for start in rows[::size]]
