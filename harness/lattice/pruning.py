"""Pruned RNN-T (Kuang 2022): an additive joiner selects the band that the full joiner scores."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.data.tokens import BLANK_ID, PAD_ID
from harness.lattice.nodes import LatticeNodes

MIN_NORMALIZER = 1e-30


def compute_additive_arcs(
    frame_logits: Tensor, history_logits: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the arcs of the logits `frame_logits[b, t] + history_logits[b, u]`.

    Their softmax normalizer is one matrix product.

    Args:
        frame_logits: [B, T, V].
        history_logits: [B, U + 1, V].
        labels: [B, U] token ids.

    Returns:
        The log-probabilities of the blank and of the next label, each [B, T, U + 1].
    """
    frames, histories = (
        logits.float() - logits.detach().amax(2, keepdim=True)
        for logits in (frame_logits, history_logits)
    )
    with torch.autocast(frames.device.type, enabled=False):
        normalizers = (frames.exp() @ histories.exp().mT + MIN_NORMALIZER).log()
    next_labels = pad(labels, (0, 1), value=PAD_ID)[:, None]
    label = frames.gather(2, next_labels.expand_as(normalizers))
    label = label + histories.mT.gather(1, next_labels)
    blank = frames[..., BLANK_ID, None] + histories.mT[:, BLANK_ID, None]
    return blank - normalizers, label - normalizers


def select_pruned_nodes(
    blank_posteriors: Tensor, frame_counts: Tensor, label_counts: Tensor, width: int
) -> LatticeNodes:
    """Select `width` nodes of each frame, around the median path.

    The band contains a complete path provided that U ≤ (width - 1) × T.

    Args:
        blank_posteriors: [B, T, U + 1] posterior of each node's blank arc.
        frame_counts: [B] true T.
        label_counts: [B] true U.
        width: The number of label positions in the band.
    """
    batch_size, max_frames, position_count = blank_posteriors.shape
    device = blank_posteriors.device
    width = min(width, position_count)
    frame = torch.arange(max_frames, device=device)
    median = (blank_posteriors.cumsum(2) < 0.5).sum(2).cummax(1).values
    starts = (pad(median[:, :-1], (1, 0)) + median + 2 - width) // 2
    final_start = (label_counts[:, None] + 1 - width).clamp(min=0)
    max_start = (width - 1) * frame
    min_start = final_start + max_start - (width - 1) * (frame_counts[:, None] - 1)
    starts = starts.clamp(min=0).minimum(final_start).minimum(max_start)
    starts = (starts - max_start).cummin(1).values + max_start  # adjacent frames must overlap
    starts = starts.maximum(min_start).minimum(final_start)
    item = torch.arange(batch_size, device=device)[:, None]
    history_rows = (item * position_count + starts)[..., None] + torch.arange(width, device=device)
    step_rows = (item * max_frames + frame)[..., None].expand_as(history_rows)
    shape = batch_size, max_frames, position_count
    return LatticeNodes(shape, step_rows.flatten(), history_rows.flatten())
