"""The Neural Transducer (Jaitly et al. 2016, arXiv:1511.04868).

Each window of frames emits some labels and then an end-of-block symbol, which is the blank here.
Training is cross-entropy along one alignment. That comes from the forced alignment, as in the
paper's study of window sizes, or from the model's own search. Unlike in the paper, that search runs
on every batch and is not cached, because augmented utterances never repeat. Look-back and
look-ahead follow Sainath et al. (2018). With `history: labels` the decoder reads only labels, and
the loss is the exact sum over alignments.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import pad

from harness.arrays import IntArray
from harness.data.tokens import BLANK_ID, PAD_ID, START_ID
from harness.families.base import (
    Aid,
    Encoded,
    Family,
    LossTerms,
    Setup,
    Targets,
    copy_to_device,
    cross_entropy,
)
from harness.families.timing import TransducerTimingOptions
from harness.lattice import topologies
from harness.lattice.nodes import LatticeNodes, NodeRanges
from harness.nets.block_decoder import BlockAttention, BlockAttentionKind, LabelDecoder, PathDecoder
from harness.search.base import Search, SearchOptions
from harness.search.moves import Plain
from harness.search.prefixes import STEP
from harness.search.scorer import ForcedDecodingScorer
from harness.search.step_synchronous import Steps, StepSearch

# With `alignments: search`, labels are spread evenly over the windows for this part of the budget.
UNIFORM_ALIGNMENT_FRACTION = 0.1


class NeuralTransducerOptions(TransducerTimingOptions):
    AIDS: ClassVar = TransducerTimingOptions.AIDS | {
        "positions": Aid("position vectors in the window", False),
        "direct_path": Aid("direct path from context to output", False),
    }

    window_ms: int = Field(160, ge=10, le=60_000)
    """The duration of a window (a block). It is rounded to whole encoder frames."""
    attention: BlockAttentionKind = "dot"
    """How a window is read. `none` takes its last frame."""
    look_back_ms: int = Field(0, ge=0, le=60_000)
    """How far before the window attention also reaches."""
    look_ahead_ms: int = Field(0, ge=0, le=60_000)
    """How far after the window attention also reaches. This adds to the emission latency."""
    alignments: Literal["aligner", "search"] = "aligner"
    """Train along the forced alignment, or along the best path of the model's own search."""
    history: Literal["alignment", "labels"] = "alignment"
    """What the decoder reads: the alignment, as published, or only labels."""
    size: int = Field(64, ge=2, le=4096)
    """The size of the decoder."""
    max_labels_per_second: float = Field(50, gt=0)
    """Sets how many labels a window can hold, in proportion to its duration."""
    positions: bool = True
    """Add a learned position vector to each frame of the window."""
    direct_path: bool = True
    """Let the output layer read the context vector as well as the second LSTM."""

    @model_validator(mode="after")
    def _validate_history(self) -> Self:
        if self.history == "labels" and self.attention == "lstm":
            raise ValueError(
                "attention lstm runs along the alignment, so it needs history: alignment"
            )
        if self.history == "alignment" and (self.fast_emit or self.delay_penalty):
            raise ValueError(
                "fast_emit and delay_penalty act on a sum, so they need history: labels"
            )
        return self

    def get_unused_fields(self) -> set[str]:
        unused = {"positions", "look_back_ms"} if self.attention == "none" else set()
        return unused | (
            {"alignments", "direct_path"} if self.history == "labels" else {"warm_start"}
        )


class NeuralTransducer(Family):
    Options = NeuralTransducerOptions

    def __init__(self, options: NeuralTransducerOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.exact_scores = options.history == "labels"
        frames = setup.convert_ms_to_frames(options.window_ms)
        self.steps = Steps(
            frames,
            back=setup.convert_ms_to_frames(options.look_back_ms),
            ahead=setup.convert_ms_to_frames(options.look_ahead_ms),
            most_labels=math.ceil(options.max_labels_per_second * frames * setup.frame_ms / 1000),
        )
        attention = BlockAttention(
            options.attention, setup.width, options.size, self.steps.width, options.positions
        )
        self.decoder = (
            PathDecoder(attention, options.size, setup.vocabulary, options.direct_path)
            if options.history == "alignment"
            else LabelDecoder(attention, options.size, setup.vocabulary)
        )

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        windows, present = self._split_windows(encoded)
        blocks = Encoded(windows, -(-encoded.host_lengths // self.steps.frames))
        if isinstance(self.decoder, LabelDecoder):
            ranges = NodeRanges.from_lengths(
                blocks.host_lengths, targets.host_counts, windows.shape[1]
            )
            nodes = LatticeNodes.from_ranges(ranges, targets.labels)
            blank, label = self.decoder.compute_arcs(windows, present, targets.labels, nodes)
            frame_ms = self.setup.frame_ms
            label = self.options.timed(label, blocks, targets, frame_ms, self.steps.frames)
            total = topologies.transducer(blank, label, blocks.lengths, targets.counts)
            return {"transducer": -total}
        label_windows = self.assign_windows(encoded, targets, blocks.host_lengths)
        alignment = _build_alignment(label_windows, targets, blocks.host_lengths)
        symbols = copy_to_device(alignment, targets.device)
        closes_window = (symbols == BLANK_ID).long()
        window_index = (closes_window.cumsum(1) - closes_window).clamp(max=windows.shape[1] - 1)
        index = torch.arange(len(symbols), device=targets.device)[:, None], window_index
        previous = pad(symbols[:, :-1], (1, 0), value=START_ID)
        log_probs = self.decoder.forward_teacher_forced(previous, windows[index], present[index])
        step_counts = blocks.lengths + targets.counts
        return {"cross_entropy": cross_entropy(log_probs, symbols, step_counts, smoothing=0.0)}

    def search(self, options: SearchOptions) -> Search:
        return StepSearch(
            options,
            self.decoder,
            self.decoder.attention.prepare_frames,
            Plain(several=True),
            self.steps,
            reads_blank=isinstance(self.decoder, PathDecoder),
        )

    @property
    def look_ahead_ms(self) -> int:
        return self.steps.ahead * self.setup.frame_ms

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return len(labels) <= math.ceil(frames / self.steps.frames) * self.steps.most_labels

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        window = torch.arange(encoded.frames.shape[1]) // self.steps.frames
        return "windows", torch.maximum(window == torch.tensor(steps)[:, None], 0.1 * (window % 2))

    def assign_windows(self, encoded: Encoded, targets: Targets, counts: IntArray) -> IntArray:
        """Return the [B, U] window in which each label is emitted, given [B] window `counts`."""
        if self.options.alignments == "aligner":
            preferred = targets.ends // self.steps.frames
        elif targets.progress < UNIFORM_ALIGNMENT_FRACTION:
            fractions = np.arange(1, targets.ends.shape[1] + 1) / (targets.host_counts[:, None] + 1)
            preferred = (fractions * counts[:, None]).astype(np.int64)
        else:
            preferred = self._search_alignment(encoded, targets)
        return targets.constrain_steps(preferred, counts, self.steps.most_labels)

    @torch.no_grad()
    def _search_alignment(self, encoded: Encoded, targets: Targets) -> IntArray:
        """Run the paper's search: after each window, keep the best path for each label count."""
        batch_size, max_labels = targets.host_labels.shape
        forced = ForcedDecodingScorer(targets.host_labels.tolist(), self.setup.vocabulary)
        options = SearchOptions(batch_size, 2 * max_labels + 2, margin=math.inf, merging="best")
        search = self.search(options.add_scorer(1.0, forced))
        search.push(encoded.frames, encoded.host_lengths, final=True)
        label_windows = np.zeros((batch_size, max_labels), np.int64)
        for item, node in enumerate(search.get_best()[0]):
            steps = search.beam.prefixes.read_sequence(node, STEP)
            label_windows[item, : len(steps)] = steps
        return label_windows

    def _split_windows(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Return [B, N, W, C] windows of prepared frames, and their [B, N, W] mask."""
        steps = self.steps
        padding = steps.back, steps.ahead + -encoded.frames.shape[1] % steps.frames
        frames = pad(self.decoder.attention.prepare_frames(encoded.frames), (0, 0, *padding))
        present = pad(encoded.present, padding).unfold(1, steps.width, steps.frames)
        return frames.unfold(1, steps.width, steps.frames).mT, present


def _build_alignment(label_windows: IntArray, targets: Targets, counts: IntArray) -> IntArray:
    """Return [B, N + U] symbols: each window's labels, then the blank that closes it."""
    symbols = np.full((len(counts), (counts + targets.host_counts).max()), BLANK_ID)
    item, index = np.nonzero(targets.host_labels != PAD_ID)
    symbols[item, index + label_windows[item, index]] = targets.host_labels[item, index]
    return symbols
