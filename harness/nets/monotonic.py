"""MoChA's expected attention, in log space so that no product underflows."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from harness.nets.attention import MASKED_LOGIT, compute_masked_softmax
from harness.nets.kernels import use_cpu_kernel
from harness.nets.kernels.monotonic import CHUNK_ATTENTION, MONOTONIC_ATTENTION


@use_cpu_kernel(MONOTONIC_ATTENTION)
def compute_monotonic_attention(
    energies: Tensor, log_starts: Tensor, present: Tensor, discount: float
) -> Tensor:
    """Compute where a scan stops.

    Args:
        energies: [R, T] logits of stopping at each frame, once the scan is there.
        log_starts: [R, T] log-probabilities that the scan starts at each frame.
        present: [R, T] mask that is false for trailing padding.
        discount: The fraction by which StableEmit lowers each stop probability.

    Returns:
        [R, T] log-probabilities of stopping at each frame. The remaining mass never stops.
    """
    log_stop, log_passed = _compute_stop_terms(energies, discount)
    log_stops = log_stop + log_passed + (log_starts - log_passed).logcumsumexp(1)
    return log_stops.masked_fill(~present, MASKED_LOGIT)


def _compute_stop_terms(energies: Tensor, discount: float) -> tuple[Tensor, Tensor]:
    """Return [..., T] log-probabilities of stopping at a frame, and of passing all before it."""
    log_stop = logsigmoid(energies)
    log_pass = logsigmoid(-energies)
    if discount:
        log_stop = log_stop + math.log1p(-discount)
        log_pass = torch.log1p(-log_stop.exp())
    return log_stop, log_pass.cumsum(-1) - log_pass


def compute_confined_stops(
    energies: Tensor, span_offsets: Tensor, in_span: Tensor, first_start: int, discount: float
) -> tuple[Tensor, Tensor]:
    """Compute the stops of U scans at once, each confined to a span of K frames.

    Scan u starts where scan u - 1 stopped, so the stops form a Markov chain over spans. Its forward
    probabilities are prefix products of [K, K] transition matrices, which take log₂ U rounds.

    Args:
        energies: [B, U, W] stop logits in each scan's window, which begins at the previous span.
            The first scan starts at index `first_start` of its window.
        span_offsets: [B, U] index in its window at which each span begins.
        in_span: [B, U, K] mask of the frames at which each scan may stop.
        first_start: 1 if a scan starts after the previous stop, and 0 if it starts on it.
        discount: As in `compute_monotonic_attention`.

    Returns:
        [B, U, K] log-probabilities of each stop, given that it and all earlier ones lie in their
        spans, and the [B, U] log-probabilities of that condition.
    """
    span_width = in_span.shape[2]
    span_index = torch.arange(span_width, device=energies.device)
    stops = span_offsets[..., None] + span_index
    starts = span_index[:, None] + first_start
    log_stop, log_passed = _compute_stop_terms(energies, discount)
    transitions = (log_stop + log_passed).gather(2, stops.clamp(min=0))[:, :, None]
    transitions = transitions - log_passed[..., first_start : first_start + span_width, None]
    is_allowed = in_span[:, :, None] & (stops[:, :, None] >= starts)
    products = transitions.masked_fill(~is_allowed, MASKED_LOGIT)
    stride = 1
    while stride < products.shape[1]:
        joined = (products[:, :-stride, :, :, None] + products[:, stride:, None]).logsumexp(3)
        products = torch.cat([products[:, :stride], joined], 1)
        stride *= 2
    log_forward = products[:, :, 0]
    log_stops = log_forward.log_softmax(2).masked_fill(~in_span, MASKED_LOGIT)
    return log_stops, log_forward.logsumexp(2)


@use_cpu_kernel(CHUNK_ATTENTION)
def compute_chunk_attention(stops: Tensor, energies: Tensor, width: int) -> Tensor:
    """Spread each stop's probability over the chunk that ends there.

    Args:
        stops: [R, T] probabilities of stopping at each frame.
        energies: [R, T] logits of the softmax within a chunk.
        width: The number of frames in a chunk.

    Returns:
        [R, T] attention weights.
    """
    length = energies.shape[1]
    chunks = pad(energies, (width - 1, 0)).unfold(1, width, 1)
    is_frame = torch.arange(1 - width, length, device=stops.device).unfold(0, width, 1) >= 0
    weights = pad(stops[..., None] * compute_masked_softmax(chunks, is_frame), (0, 0, 0, width - 1))
    by_lag = [weights[:, lag : lag + length, width - 1 - lag] for lag in range(width)]
    return torch.stack(by_lag).sum(0)


def compute_no_stop_log_prob(energies: Tensor, log_starts: Tensor, present: Tensor) -> Tensor:
    """Return [R] log-probabilities that a scan passes the last frame.

    `energies`, `log_starts` and `present` are those of `compute_monotonic_attention`.
    """
    log_pass_rest = (logsigmoid(-energies) * present).flip(1).cumsum(1).flip(1)
    # A scan that resumes after the last frame cannot stop, and is missing from `log_starts`.
    log_starts = log_starts.masked_fill(~present, MASKED_LOGIT)
    log_past_end = (1 - log_starts.exp().sum(1, keepdim=True)).clamp(min=1e-6).log()
    return torch.cat([log_starts + log_pass_rest, log_past_end], 1).logsumexp(1)
