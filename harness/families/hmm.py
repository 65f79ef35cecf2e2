"""The hybrid HMM/DNN (Bourlard and Morgan 1994): state posteriors over priors act as likelihoods.

A word is a left-to-right chain of its tokens' states, with optional silence between words. Unlike
the classic recipe, states are context-independent, transitions have no probabilities, and training
sums over all alignments from a flat start. Decoding is a Viterbi beam search through the training
vocabulary, so it cannot output a new word. It has no language model unless `decode.lm` adds one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from harness.arrays import UNKNOWN_LENGTH, BoolArray, IntArray
from harness.data.lexicon import WordTree
from harness.data.tokens import PAD_ID
from harness.families.base import (
    Aid,
    Encoded,
    Family,
    FamilyOptions,
    LossTerms,
    Setup,
    Targets,
    copy_to_device,
)
from harness.families.timing import MS_PER_NAT, WARM_START
from harness.lattice import topologies
from harness.lattice.nodes import expand_ranges
from harness.search.base import Search, SearchOptions
from harness.search.lexicon_moves import SILENCE_COLUMN, LexiconMoves, build_decoding_graph
from harness.search.scorer import FrameScorer
from harness.search.step_synchronous import StepSearch

PRIOR_UPDATE_RATE = 0.02
MIN_PRIOR = 1e-5
FREE_OFFSET_MS = 40  # in the warm start, a state is free this far outside its reference span


class HMMOptions(FamilyOptions):
    AIDS: ClassVar[dict[str, Aid]] = {"warm_start": WARM_START}
    DECODING = ("word_penalty", "beam_factor", "recombination_tokens")
    VERSION_1_DEFAULTS: ClassVar = {"recombination_tokens": None}

    word_ms: int = Field(160, ge=10, le=1000)
    """A token that is a whole word gets as many states as this has frames. Parts of words get one
    state for every two letters, up to that number."""
    prior_scale: float = Field(0.5, ge=0, le=1)
    """The exponent of the state priors that posteriors are divided by."""
    warm_start: float = Field(0.3, ge=0, le=1)
    """The first fraction of the budget in which states are held near the forced alignment."""
    word_penalty: float = Field(6.0, ge=0)
    """The word insertion penalty in decoding, in nats."""
    beam_factor: int = Field(16, ge=1, le=256)
    """States kept for each unit of `decode.beam`. Many, as a word is chosen at its start."""
    recombination_tokens: int | None = Field(3, ge=0, le=64)
    """With a language model, paths in one state recombine if this many last tokens are equal.
    Without one they always do. Null recombines only paths with equally many tokens."""


class StateChains(NamedTuple):
    """The HMM of each transcript.

    Attributes:
        columns: [B, S] output column of each state.
        first_frames: [B, S] start of each state in the forced alignment.
        last_frames: [B, S] end of each state in the forced alignment.
        counts: [B] numbers of states.
    """

    columns: Tensor
    first_frames: Tensor
    last_frames: Tensor
    counts: Tensor


class HMM(Family):
    Options = HMMOptions
    mixed_precision = True
    exact_scores = False
    priors: Tensor

    def __init__(self, options: HMMOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self._state_counts = self._count_token_states()
        self._column_offsets = np.append(0, np.cumsum(self._state_counts))
        column_count = int(self._column_offsets[-1])
        self.output = nn.Linear(setup.width, column_count)
        self.register_buffer("priors", torch.full((column_count,), 1 / column_count))

    def _count_token_states(self) -> IntArray:
        """Return the [V] number of states of each token. Id 0 is silence, with one state."""
        tokens = self.setup.tokens
        if tokens.kind == "phoneme":
            return np.ones(len(tokens), np.int64)
        word_states = self.setup.convert_ms_to_frames(self.options.word_ms)
        words = set() if tokens.kind == "char" else set(tokens.words)
        counts = np.array([min(word_states, (len(piece) + 1) // 2) for piece in tokens.pieces])
        counts[self._is_word_start & [piece.strip() in words for piece in tokens.pieces]] = (
            word_states
        )
        counts[SILENCE_COLUMN] = 1
        return counts

    @cached_property
    def _is_word_start(self) -> BoolArray:
        tokens = self.setup.tokens
        return np.array([tokens.is_word_start(token) for token in range(len(tokens))], np.bool_)

    def compute_likelihoods(self, frames: Tensor, present: Tensor | None = None) -> Tensor:
        """Map [B, T, width] `frames` to the scaled log-likelihoods of all states.

        In training, the frames where `present` [B, T] is true also update the priors.
        """
        log_posteriors = self.output(frames).float().log_softmax(-1)
        if self.training and present is not None:
            occupancy = (log_posteriors.detach().exp() * present[..., None]).sum((0, 1))
            self.priors.lerp_((occupancy / present.sum()).clamp(min=MIN_PRIOR), PRIOR_UPDATE_RATE)
        return log_posteriors - self.options.prior_scale * self.priors.log()

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        likelihoods = self.compute_likelihoods(encoded.frames, encoded.present)
        chains = self._build_chains(targets)
        frame_count = likelihoods.shape[1]
        emissions = likelihoods.gather(2, chains.columns[:, None].expand(-1, frame_count, -1))
        if targets.progress < self.options.warm_start:
            emissions = emissions - self._compute_alignment_penalty(chains, frame_count)
        is_silence = chains.columns == SILENCE_COLUMN
        return {"hmm": -topologies.chain(emissions, is_silence, encoded.lengths, chains.counts)}

    def _build_chains(self, targets: Targets) -> StateChains:
        """Expand each label to its states, after a silence state if it starts a word."""
        # One more position after the last label has no states, and brings the final silence.
        labels = np.pad(targets.host_labels, ((0, 0), (0, 1)), constant_values=PAD_ID)
        position = np.arange(labels.shape[1])
        is_label = labels != PAD_ID
        is_final = position == targets.host_counts[:, None]
        has_silence = is_final | is_label & (self._is_word_start[labels] | (position == 0))
        state_counts = self._state_counts[labels] * is_label
        starts = np.where(is_final, UNKNOWN_LENGTH, np.pad(targets.starts, ((0, 0), (0, 1))))
        ends = np.pad(targets.ends, ((0, 0), (0, 1)))
        previous_ends = np.pad(targets.ends, ((0, 0), (1, 0)))

        owner, state = expand_ranges(-has_silence.astype(np.int64), state_counts)
        is_silence = state < 0
        start = starts.ravel()[owner]
        duration = ends.ravel()[owner] - start
        divisor = np.maximum(state_counts.ravel()[owner], 1)
        counts = (state_counts + has_silence).sum(1)
        table = np.zeros((3, len(labels), counts.max()), np.int64)
        table[:, np.arange(counts.max()) < counts[:, None]] = (
            np.where(
                is_silence, SILENCE_COLUMN, self._column_offsets[labels.ravel()[owner]] + state
            ),
            np.where(is_silence, previous_ends.ravel()[owner], start + duration * state // divisor),
            start + duration * (state + 1) // divisor,
        )
        return StateChains(*(copy_to_device(array, targets.device) for array in (*table, counts)))

    def _compute_alignment_penalty(self, chains: StateChains, frame_count: int) -> Tensor:
        """Return the [B, T, S] warm-start penalty in nats for each state at each frame."""
        frame = torch.arange(frame_count, dtype=torch.float32, device=chains.counts.device)[:, None]
        distance = torch.maximum(
            chains.first_frames[:, None].float() - frame,
            frame - chains.last_frames[:, None].float(),
        )
        return (distance * self.setup.frame_ms - FREE_OFFSET_MS).clamp_(min=0) / MS_PER_NAT

    @cached_property
    def _moves(self) -> LexiconMoves:
        tokens = self.setup.tokens
        tree = WordTree(map(tokens.encode_unit, tokens.words))
        graph = build_decoding_graph(tree, tokens.space, self._column_offsets)
        return LexiconMoves(graph, self.options.word_penalty)

    def search(self, options: SearchOptions) -> Search:
        context_size = self.options.recombination_tokens
        if context_size and not options.scorers:  # then no later score depends on the history
            context_size = 0
        state_options = replace(
            options,
            beam=options.beam * self.options.beam_factor,
            margin=options.margin + self.options.word_penalty,
            merging="viterbi",
            context_size=context_size,
        )
        return StepSearch(state_options, FrameScorer(), self.compute_likelihoods, self._moves)

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return bool(frames >= self._state_counts[list(labels)].sum())
