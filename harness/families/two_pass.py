"""Two-pass decoding (U2; Zhang 2020): streaming CTC, rescored by a Transformer decoder.

CTC prefix search gives the partial results. When a stream ends, the decoder scores the beam's
hypotheses in one teacher-forced batch, and the best weighted sum wins. Unlike the paper's, the
decoder is by default anchored at CTC's alignment, and it rescores only the end of a long stream.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import DoubleArray, IntArray
from harness.data.tokens import END_ID, PAD_ID
from harness.families.base import (
    Aid,
    Encoded,
    Family,
    FamilyOptions,
    LossTerms,
    Setup,
    Targets,
    copy_to_device,
    cross_entropy,
)
from harness.families.ctc import CTC, CTCOptions, interpolate_ctc_loss
from harness.families.timing import WARM_START
from harness.lattice import topologies
from harness.nets.transformer_decoder import HEAD_COUNT, TransformerDecoder, prepend_start
from harness.search.base import Search, SearchOptions
from harness.search.memory import EncoderFrameBuffer, View
from harness.search.moves import Collapsing
from harness.search.prefixes import HASH, LABEL, STEP
from harness.search.scorer import FrameScorer
from harness.search.step_synchronous import StepSearch

MAX_RESCORED_MS = 40_000  # of a longer stream, only the labels in this last span are rescored
MAX_RESCORED_CELLS = 2_000_000  # hypotheses × labels × frames in one call of the decoder


class TwoPassOptions(FamilyOptions):
    AIDS: ClassVar = {
        "label_smoothing": Aid("label smoothing", 0.0),
        "anchored": Aid("attention anchored at CTC's alignment", False),
        "warm_start": WARM_START,
    }
    DECODING = ("rescoring_weight", "hypotheses_per_beam")

    size: int = Field(64, ge=HEAD_COUNT, le=4096, multiple_of=HEAD_COUNT)
    """The model dimension of the Transformer decoder, a multiple of 4."""
    layers: int = Field(2, ge=1, le=24)
    """The number of decoder layers."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The decoder's dropout rate."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The fraction of each target that is spread uniformly over the vocabulary."""
    ctc_weight: float = Field(0.3, gt=0, lt=1)
    """CTC's fraction of the training loss."""
    warm_start: float = Field(0.3, ge=0, le=1)
    """As `ctc.warm_start`, for the CTC head."""
    anchored: bool = True
    """Bias cross-attention toward the frame at which CTC emitted the previous label."""
    rescoring_weight: float = Field(1.0, ge=0, le=100)
    """The weight of the decoder's score, added to the first pass's. 0 gives the first pass."""
    hypotheses_per_beam: int = Field(4, ge=1, le=64)
    """The first pass keeps this many hypotheses for each unit of `decode.beam`."""


class TwoPass(Family):
    Options = TwoPassOptions
    mixed_precision = True
    exact_scores = False  # the anchors depend on the path that the first pass kept

    def __init__(self, options: TwoPassOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.ctc = CTC(CTCOptions(warm_start=options.warm_start), setup)
        self.decoder = TransformerDecoder(
            setup.vocabulary,
            setup.width,
            setup.frame_ms,
            options.size,
            options.layers,
            options.dropout,
            options.anchored,
        )

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        options = self.options
        anchors = self._find_anchors(encoded, targets) if options.anchored else None
        memory = self.decoder.create_memory(encoded.frames, encoded.present)
        log_probs = self.decoder(prepend_start(targets.labels), memory, anchors).log_probs
        symbols = pad(targets.labels, (0, 1), value=END_ID)
        loss = cross_entropy(log_probs, symbols, targets.counts + 1, options.label_smoothing)
        return interpolate_ctc_loss(
            self.ctc, options.ctc_weight, {"attention": loss}, encoded, targets
        )

    def _find_anchors(self, encoded: Encoded, targets: Targets) -> Tensor:
        """Return [B, U + 1] frames: 0, then each label's likeliest onset under the CTC head."""
        with torch.no_grad():
            log_probs = self.ctc.compute_log_probs(encoded.frames)
        with torch.enable_grad():
            # The gradient for a bonus on an onset is the posterior probability of that onset.
            shape = (*log_probs.shape[:2], targets.labels.shape[1])
            bonus = log_probs.new_zeros(shape, requires_grad=True)
            total = topologies.ctc(
                log_probs, targets.labels, encoded.lengths, targets.counts, bonus
            )
            (posteriors,) = torch.autograd.grad(total.sum(), bonus)
        return pad(posteriors.argmax(1), (1, 0))

    def search(self, options: SearchOptions) -> Search:
        beam = options.beam * self.options.hypotheses_per_beam
        return RescoringSearch(replace(options, beam=beam), self)

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return self.ctc.can_align(frames, labels)

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        return self.ctc.compute_alignment_matrix(encoded, labels, steps)

    def score_hypotheses(
        self, frames: Tensor, labels: Sequence[IntArray], onsets: Sequence[IntArray]
    ) -> DoubleArray:
        """Compute the decoder's log-probability of K hypotheses of one utterance.

        Args:
            frames: [1, T, width] encoder frames without padding.
            labels: The token ids of each hypothesis.
            onsets: The frame at which the first pass emitted each of those labels.

        Returns:
            [K] log-probabilities, including the end symbol's.
        """
        counts = np.array([len(hypothesis) for hypothesis in labels])
        table = np.full((2, len(labels), counts.max()), PAD_ID)
        for index, count in enumerate(counts):
            table[:, index, :count] = labels[index], onsets[index]
        padded_labels, padded_onsets = copy_to_device(table, frames.device)
        present = torch.ones(frames.shape[:2], dtype=torch.bool, device=frames.device)
        memory = self.decoder.create_memory(frames, present)
        batch_size = max(1, MAX_RESCORED_CELLS // ((table.shape[2] + 1) * frames.shape[1]))
        log_probs = [
            self.decoder(inputs, memory, anchors, inputs.new_zeros(len(inputs))).log_probs
            for inputs, anchors in zip(
                prepend_start(padded_labels).split(batch_size),
                pad(padded_onsets, (1, 0)).split(batch_size),
                strict=True,
            )
        ]
        symbols = pad(padded_labels, (0, 1), value=END_ID)
        step_counts = copy_to_device(counts + 1, frames.device)
        return (
            -cross_entropy(torch.cat(log_probs), symbols, step_counts, 0.0).double().cpu().numpy()
        )


class RescoringSearch(StepSearch):
    """CTC prefix search, whose hypotheses `family` rescores for the final result."""

    def __init__(self, options: SearchOptions, family: TwoPass) -> None:
        super().__init__(options, FrameScorer(), family.ctc.compute_log_probs, Collapsing())
        self._family = family
        self._max_frames = family.setup.convert_ms_to_frames(MAX_RESCORED_MS)
        self._encoded = EncoderFrameBuffer(options.streams)
        self._is_rescored = np.zeros(options.streams, np.bool_)
        self._decoder_scores = np.zeros((options.streams, options.beam))

    def push(self, encoded: Tensor | None, lengths: IntArray, final: bool) -> None:
        super().push(encoded, lengths, final)
        if not self._family.options.rescoring_weight:
            return
        self._encoded.append(encoded, lengths, final)
        for stream in np.flatnonzero((lengths <= self._encoded.size) & ~self._is_rescored):
            self._rescore_stream(int(stream))
            self._is_rescored[stream] = True
        # Evicting copies the buffer, so it is done once for each `_max_frames` frames.
        self._encoded.evict_frames_before(
            (self._encoded.size // self._max_frames - 1) * self._max_frames
        )

    def _rescore_stream(self, stream: int) -> None:
        """Fill the stream's row of `_decoder_scores`, scoring each label sequence once."""
        length = int(self._encoded.lengths[stream])
        start = max(0, length - self._max_frames)
        nodes, scores = (part[stream] for part in Search._get_candidates(self))
        prefixes = self.beam.prefixes
        indices = np.flatnonzero(scores > -np.inf)
        if not length or not len(indices):
            return
        _, first, inverse = np.unique(
            prefixes.table[nodes[indices], HASH], return_index=True, return_inverse=True
        )
        paths = [prefixes.table[prefixes.find_path(node)] for node in nodes[indices[first]]]
        # All hypotheses skip the same number of labels, so that their scores are comparable.
        skipped_count = min(np.count_nonzero(path[:, STEP] < start) for path in paths)
        paths = [path[skipped_count:] for path in paths]
        decoder_scores = self._family.score_hypotheses(
            View(self._encoded, np.array([stream]), start, length - start).frames,
            [path[:, LABEL] for path in paths],
            [np.maximum(path[:, STEP] - start, 0) for path in paths],
        )
        self._decoder_scores[stream, indices] = decoder_scores[inverse]

    def get_first_pass_best(self) -> tuple[IntArray, DoubleArray]:
        """Return what `get_best` would without rescoring: [S] nodes, and their [S] scores."""
        nodes, scores = super()._get_candidates()
        merged = self.beam.merge_equal_sequences(nodes, scores)
        return nodes[np.arange(len(nodes)), merged.argmax(1)], merged.max(1)

    def _get_candidates(self) -> tuple[IntArray, DoubleArray]:
        nodes, scores = super()._get_candidates()
        if self.memory.closed:
            scores = scores + self._family.options.rescoring_weight * self._decoder_scores
        return nodes, scores
