"""MoChA's teacher-forced pass with expected attention, label by label or for all labels at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import BoolArray, IntArray
from harness.data.tokens import END_ID
from harness.families.base import Encoded, Targets, copy_to_device
from harness.nets.attention import MASKED_LOGIT, compute_weighted_sum
from harness.nets.kernels.lstm import create_fused_lstm_cell
from harness.nets.mocha_decoder import MoChADecoder, MoChAFrames
from harness.nets.monotonic import (
    compute_chunk_attention,
    compute_confined_stops,
    compute_monotonic_attention,
    compute_no_stop_log_prob,
)

WINDOW_MULTIPLE = 8  # of frames in a scan window, which keeps the tensor shapes few


class Spans(NamedTuple):
    """The K frames at which each of N = U + 1 steps may stop. The end symbol has none."""

    starts: IntArray  # [B, N] first frames, which may be negative
    is_allowed: BoolArray  # [B, N, K]

    @property
    def width(self) -> int:
        return self.is_allowed.shape[2]

    def create_mask(self, frame_count: int) -> BoolArray:
        """Return the [B, N, frame_count] frames at which each step may stop."""
        mask = np.zeros((*self.starts.shape, frame_count), np.bool_)
        rows, steps, offsets = np.nonzero(self.is_allowed)
        mask[rows, steps, self.starts[rows, steps] + offsets] = True
        return mask


class TeacherForcedOutput(NamedTuple):
    """The result of a teacher-forced pass.

    Attributes:
        log_probs: [B, N, V] log-probabilities at each step.
        boundary_loss: [B] negative log-probabilities that each label stops in its span and the end
            symbol nowhere, or None without spans.
        log_stops: [B, N, T] log-probabilities of each step's stop, or None from a parallel pass.
    """

    log_probs: Tensor
    boundary_loss: Tensor | None
    log_stops: Tensor | None


@dataclass(frozen=True)
class TeacherForcing:
    """Runs `decoder` along the reference labels of one batch.

    Attributes:
        noise: The standard deviation of the noise on stop energies.
        resume_after: Whether a scan starts after the previous stop, and not on it.
        discount: The fraction by which StableEmit lowers each stop probability.
    """

    decoder: MoChADecoder
    encoded: Encoded
    targets: Targets
    noise: float
    resume_after: bool
    discount: float

    def run_in_sequence(self, spans: Spans | None) -> TeacherForcedOutput:
        """Scan all frames for one label after another. With `spans`, stops are confined to them."""
        decoder = self.decoder
        speller = decoder.speller
        present = self.encoded.present
        symbols = pad(self.targets.labels, (0, 1), value=END_ID)
        frames = decoder.prepare_frames(self.encoded.frames)
        stop_energy = decoder.stop_energy.create_energy_function()
        chunk_energy = decoder.chunk_energy and decoder.chunk_energy.create_energy_function()
        outside = spans and copy_to_device(~spans.create_mask(present.shape[1]), present.device)
        noise = self._draw_noise(symbols.shape[1], *present.shape)
        log_starts = self._create_initial_stops(present.shape[1])
        state = speller.create_state(len(symbols))
        cell = create_fused_lstm_cell(speller.cell, *symbols.T.shape)
        steps = []
        for index, labels in enumerate(symbols.unbind(1)):
            energies = stop_energy(state.query, frames.stop_keys) + noise[index]
            log_stops = compute_monotonic_attention(energies, log_starts, present, self.discount)
            kept = log_stops if outside is None else _confine_stops(log_stops, outside[:, index])
            weights = kept.exp()
            if chunk_energy:
                chunk_energies = chunk_energy(state.query, frames.chunk_keys)
                weights = compute_chunk_attention(weights, chunk_energies, decoder.chunk)
            context = compute_weighted_sum(weights, frames.values)
            steps.append((state.query, context, energies, log_starts, log_stops))
            state = speller.advance_state(state, labels, context, cell)
            log_starts = pad(kept, (1, -1), value=MASKED_LOGIT) if self.resume_after else kept
        queries, contexts, energies, log_starts, log_stops = (
            torch.stack(part, 1) for part in zip(*steps, strict=True)
        )
        log_probs = speller.compute_log_probs(queries, contexts)
        if outside is None:
            return TeacherForcedOutput(log_probs, None, log_stops)
        log_in_span = log_stops.masked_fill(outside, MASKED_LOGIT).logsumexp(2)
        end = self._get_end_steps()
        log_no_stop = compute_no_stop_log_prob(energies[end], log_starts[end], present)
        boundary_loss = -(log_in_span * ~outside.all(2)).sum(1) - log_no_stop
        return TeacherForcedOutput(log_probs, boundary_loss, log_stops)

    def run_in_parallel(self, spans: Spans) -> TeacherForcedOutput:
        """Equal `run_in_sequence` for a decoder whose state reads no context vector.

        Each scan reads only the frames from the previous label's span through its own.
        """
        decoder = self.decoder
        first_start = int(self.resume_after)
        window_frames, span_offsets, in_span = (
            copy_to_device(array, self.targets.device)
            for array in (*self._find_scan_windows(spans), spans.is_allowed)
        )
        frames = decoder.prepare_frames(self.encoded.frames)
        queries = decoder.speller.compute_queries(self.targets.labels)
        stop_keys = _gather_frames(frames.stop_keys, window_frames)
        energies = decoder.stop_energy(queries.flatten(0, 1), stop_keys).view(window_frames.shape)
        energies = energies + self._draw_noise(*energies.shape)
        log_stops, log_in_spans = compute_confined_stops(
            energies, span_offsets, in_span, first_start, self.discount
        )
        contexts = self._compute_span_contexts(queries, frames, spans, log_stops)
        end = self._get_end_steps()
        last_stops = torch.cat([self._create_initial_stops(spans.width)[:, None], log_stops], 1)[
            end
        ]
        padding = first_start, energies.shape[2] - spans.width - first_start
        log_no_stop = compute_no_stop_log_prob(
            energies[end],
            pad(last_stops, padding, value=MASKED_LOGIT),
            window_frames[end] < self.encoded.lengths[:, None],
        )
        boundary_loss = -pad(log_in_spans, (1, 0))[end] - log_no_stop
        log_probs = decoder.speller.compute_log_probs(queries, contexts)
        return TeacherForcedOutput(log_probs, boundary_loss, None)

    def _find_scan_windows(self, spans: Spans) -> tuple[IntArray, IntArray]:
        """Return the [B, N, W] frames that each scan reads, and the [B, N] offsets of its span.

        The end symbol's window extends to the end of the utterance.
        """
        first_start = int(self.resume_after)
        counts = self.targets.host_counts
        starts = np.pad(spans.starts[:, :-1], ((0, 0), (1, 0)), constant_values=-first_start)
        span_offsets = (spans.starts - starts) * (np.arange(starts.shape[1]) < counts[:, None])
        end_widths = self.encoded.host_lengths - starts[np.arange(len(counts)), counts]
        width = max(span_offsets.max() + spans.width + first_start, end_widths.max())
        width = -(-width // WINDOW_MULTIPLE) * WINDOW_MULTIPLE
        return starts[..., None] + np.arange(width), span_offsets

    def _compute_span_contexts(
        self, queries: Tensor, frames: MoChAFrames, spans: Spans, log_stops: Tensor
    ) -> Tensor:
        """Return the [B, N, width] expected context vectors of [B, N, K] `log_stops`."""
        chunk = self.decoder.chunk
        host_indices = spans.starts[..., None] + np.arange(1 - chunk, spans.width)
        indices = copy_to_device(host_indices, queries.device)
        weights = pad(log_stops.exp().flatten(0, 1), (chunk - 1, 0))
        if self.decoder.chunk_energy is not None:
            keys = _gather_frames(frames.chunk_keys, indices)
            energies = self.decoder.chunk_energy(queries.flatten(0, 1), keys)
            energies = energies.masked_fill(indices.flatten(0, 1) < 0, MASKED_LOGIT)
            weights = compute_chunk_attention(weights, energies, chunk)
        contexts = compute_weighted_sum(weights, _gather_frames(frames.values, indices))
        return contexts.unflatten(0, queries.shape[:2])

    def _draw_noise(self, *shape: int) -> Tensor:
        noise = self.encoded.frames.new_zeros(shape)
        return noise.normal_(std=self.noise) if self.decoder.speller.training else noise

    def _create_initial_stops(self, width: int) -> Tensor:
        """Return [B, width] log-probabilities with all mass at index 0."""
        frames = self.encoded.frames
        return pad(frames.new_zeros(len(frames), 1), (0, width - 1), value=MASKED_LOGIT)

    def _get_end_steps(self) -> tuple[Tensor, Tensor]:
        """Return the index of each utterance's end symbol in a [B, N, ...] tensor."""
        counts = self.targets.counts
        return torch.arange(len(counts), device=counts.device), counts


def _gather_frames(frames: Tensor, indices: Tensor) -> Tensor:
    """Map [B, T, C] `frames` and [B, N, W] `indices`, which it clamps, to [B × N, W, C]."""
    batch_size, length, _ = frames.shape
    first_rows = length * torch.arange(batch_size, device=frames.device)[:, None, None]
    rows = (indices.clamp(0, length - 1) + first_rows).flatten()
    return frames.flatten(0, 1).index_select(0, rows).unflatten(0, (-1, indices.shape[2]))


def _confine_stops(log_stops: Tensor, outside: Tensor) -> Tensor:
    """Condition [B, T] `log_stops` on not stopping at the frames `outside`."""
    confined = log_stops.masked_fill(outside, MASKED_LOGIT).log_softmax(1)
    return confined.masked_fill(outside, MASKED_LOGIT)
