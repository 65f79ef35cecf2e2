"""Monotonic chunkwise attention (Chiu and Raffel 2018): scan to a stop, then attend just before it.

Training uses the expected attention. With the boundary loss, each label's stop is confined to a
span around its reference end: the loss is the log-probability of stopping there, and the end symbol
learns to stop nowhere. It departs from the paper in the initial gain of its energies, and in its
default `stop_rule`: the paper's rule needs nearly binary stop probabilities, which a short training
does not give.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import DoubleArray, IntArray
from harness.data.tokens import END_ID
from harness.families.base import Aid, Encoded, Family, LossTerms, Setup, Targets, cross_entropy
from harness.families.ctc import create_auxiliary_ctc, interpolate_ctc_loss
from harness.families.las import AttentionDecoderOptions
from harness.families.mocha_training import Spans, TeacherForcing
from harness.nets.attention import NormalizedEnergy
from harness.nets.attention_decoder import AttentionDecoder
from harness.nets.mocha_decoder import MarginalScorer, MoChADecoder
from harness.search.base import Search, SearchOptions
from harness.search.label_synchronous import MonotonicSearch, Scan
from harness.search.moves import Plain
from harness.search.prefixes import LENGTH
from harness.search.step_synchronous import Steps, StepSearch

SPAN_MS = (80, 160)  # how far before and after its reference end a label may stop
SCAN_TIMEOUT_MS = 120
MAX_LABELS_PER_MS = 0.25  # at one stop


class MoChAOptions(AttentionDecoderOptions):
    AIDS: ClassVar = {
        "label_smoothing": Aid("label smoothing", 0.0),
        "resume_after": Aid("scan resumes after the stop", False),
        "boundary_weight": Aid("boundary loss from word times", 0.0, uses_word_times=True),
        "quantity_weight": Aid("quantity loss", 0.0),
        "stable_emit": Aid("StableEmit", 0.0),
        "ctc_weight": Aid("auxiliary CTC", 0.0),
    }
    DECODING = ("max_labels_per_second", "stop_rule", "end_margin")
    VERSION_1_DEFAULTS: ClassVar = {"stop_rule": "threshold", "end_margin": None}

    max_labels_per_second: float = Field(40, gt=0)
    """Ends a hypothesis that has grown longer than this, which bounds a loop of a hard scan."""
    stop_rule: Literal["threshold", "cumulative", "marginal"] | None = None
    """`threshold` is the paper's: stop at the first frame whose probability reaches one half.
    `cumulative` stops where the scan's total does. `marginal` searches over stop frames, like a
    transducer. By default, `marginal` with the boundary loss and a beam, else `cumulative`."""
    context: Literal["both", "current"] = "both"
    """`current` keeps the context vector out of the decoder's state. With the boundary loss and no
    quantity loss, training then runs in parallel over labels."""
    chunk: int = Field(4, ge=1, le=64)
    """Frames that the softmax covers. 1 is hard monotonic attention."""
    noise: float = Field(1.0, ge=0)
    """The deviation of the noise on stop energies in training, which makes stops decisive."""
    initial_gain: float = Field(1.0, gt=0, le=100)
    """The initial gain of the stop energy. The paper's is 1/√size."""
    resume_after: bool = True
    """Start each scan one frame after the last stop, not on it. That allows one label a frame."""
    boundary_weight: float = Field(1.0, ge=0)
    """The weight of the boundary loss."""
    quantity_weight: float = Field(0.0, ge=0)
    """The weight of a loss on the expected number of stops."""
    stable_emit: float = Field(0.0, ge=0, lt=1)
    """StableEmit: the fraction by which stop probabilities are lowered in training."""
    ctc_weight: float = Field(0.0, ge=0, lt=1)
    """The fraction of the loss that comes from an auxiliary CTC head."""

    def uses_marginal_search(self, beam: int) -> bool:
        """Return whether a search with `beam` hypotheses sums over stop frames."""
        if self.stop_rule is None:  # only the boundary loss calibrates the stop probabilities
            return self.boundary_weight > 0 and beam > 1
        return self.stop_rule == "marginal"

    def get_unused_fields(self) -> set[str]:
        return {"max_labels_per_second", "end_margin"} if self.stop_rule == "marginal" else set()


class MoChA(Family):
    Options = MoChAOptions
    ranks_by_length = True

    def __init__(self, options: MoChAOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        size = options.size
        width = setup.width
        self.speller = AttentionDecoder(setup.vocabulary, width, size, options.context)
        self.stop_energy = NormalizedEnergy(size, width, size, -4.0, options.initial_gain)
        self.chunk_energy = (
            NormalizedEnergy(size, width, size, 0.0, 1.0) if options.chunk > 1 else None
        )
        self.ctc = create_auxiliary_ctc(options.ctc_weight, setup)
        self.decoder = MoChADecoder(
            self.speller, self.stop_energy, self.chunk_energy, options.chunk
        )
        # A search over stop frames merges hypotheses whose states have read different chunks.
        self.exact_scores = options.context == "current" or not options.uses_marginal_search(beam=2)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        options = self.options
        teacher_forcing = TeacherForcing(
            self.decoder, encoded, targets, options.noise, options.resume_after, options.stable_emit
        )
        spans = self.find_spans(encoded, targets) if options.boundary_weight else None
        if spans and options.context == "current" and not options.quantity_weight:
            log_probs, boundary_loss, log_stops = teacher_forcing.run_in_parallel(spans)
        else:
            log_probs, boundary_loss, log_stops = teacher_forcing.run_in_sequence(spans)
        symbols = pad(targets.labels, (0, 1), value=END_ID)
        loss = cross_entropy(log_probs, symbols, targets.counts + 1, options.label_smoothing)
        terms = {"attention": loss}
        if boundary_loss is not None:
            terms["boundary"] = options.boundary_weight * boundary_loss
        if options.quantity_weight and log_stops is not None:
            step_index = torch.arange(symbols.shape[1], device=symbols.device)
            is_counted = step_index <= targets.counts[:, None]
            stop_counts = (log_stops.exp().sum(2) * is_counted).sum(1)
            expected_counts = targets.counts + (spans is None)
            terms["quantity"] = options.quantity_weight * (expected_counts - stop_counts).abs()
        return interpolate_ctc_loss(self.ctc, options.ctc_weight, terms, encoded, targets)

    def find_spans(self, encoded: Encoded, targets: Targets) -> Spans:
        """Return the frames around each reference end in `targets` at which its label may stop."""
        lengths = encoded.host_lengths
        ends = targets.ends
        if self.options.resume_after:
            ends = targets.constrain_steps(ends, lengths, 1)
        before, after = map(self.setup.convert_ms_to_frames, SPAN_MS)
        starts = np.pad(ends - before, ((0, 0), (0, 1)))
        frames = starts[..., None] + np.arange(before + 1 + after)
        is_label = np.arange(starts.shape[1]) < targets.host_counts[:, None]
        is_frame = (frames >= 0) & (frames < lengths[:, None, None])
        return Spans(starts, is_label[..., None] & is_frame)

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return not self.options.resume_after or frames >= len(labels)

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        lags = torch.tensor(steps)[:, None] - torch.arange(encoded.frames.shape[1])
        return "stops and chunks", (lags == 0) + 0.2 * ((lags > 0) & (lags < self.options.chunk))

    def search(self, options: SearchOptions) -> Search:
        decoder = self.decoder
        frame_ms = self.setup.frame_ms
        several = not self.options.resume_after
        labels_per_stop = math.ceil(MAX_LABELS_PER_MS * frame_ms) if several else 1
        if self.options.uses_marginal_search(options.beam):
            steps = Steps(back=decoder.chunk - 1, most_labels=labels_per_stop)
            return LengthNormalizedStepSearch(
                options, MarginalScorer(decoder), decoder.prepare_frames, Plain(several), steps
            )
        is_cumulative = self.options.stop_rule != "threshold"
        fires = decoder.compute_stop_logits if is_cumulative else decoder.detect_stops
        timeout = self.setup.convert_ms_to_frames(SCAN_TIMEOUT_MS)
        scan = Scan(fires, decoder.chunk, labels_per_stop, timeout, is_cumulative)
        labels_per_frame = self.options.max_labels_per_second * frame_ms / 1000
        return MonotonicSearch(
            options,
            decoder,
            decoder.prepare_frames,
            labels_per_frame,
            scan,
            self.options.end_margin,
        )


class LengthNormalizedStepSearch(StepSearch):
    """Ranks its final hypotheses as a `LabelSearch` does, by score / length ** exponent."""

    def _get_candidates(self) -> tuple[IntArray, DoubleArray]:
        nodes, scores = super()._get_candidates()
        if self.memory.closed:
            lengths = self.beam.prefixes.table[nodes, LENGTH] + 1
            scores = scores / lengths**self.options.length_exponent
        return nodes, scores
