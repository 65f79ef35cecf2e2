"""A keyword spotter: one logit for each frame, trained to be high just after the keyword ends.

The loss is binary cross-entropy, and the detector fires on a threshold with a refractory period. It
does not transcribe, but shares the recognizers' encoder and streaming path, so that the two can be
compared on the detection task.
"""

import numpy as np
from pydantic import Field
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from harness.arrays import FloatArray, IntArray
from harness.data.text import split_units
from harness.data.tokens import BLANK_ID, PAD_ID
from harness.errors import InputError
from harness.families.base import (
    Encoded,
    Family,
    FamilyOptions,
    LossTerms,
    Setup,
    Targets,
    copy_to_device,
)
from harness.search.base import Search, SearchOptions
from harness.search.beam import Arcs
from harness.search.moves import Moves
from harness.search.scorer import FrameScorer
from harness.search.step_synchronous import StepSearch

INITIAL_LOGIT = -3.0


class TriggerOptions(FamilyOptions):
    DECODING = ("hold_off_ms",)

    word: str = ""
    """Filled in from `evaluation.trigger_word`."""
    span_ms: int = Field(160, ge=10, le=5000)
    """How long after the word's end the target is 1. A longer span offsets the class imbalance."""
    hold_off_ms: int = Field(320, ge=0, le=60_000)
    """The refractory period: how long after firing it cannot fire again."""


class _ThresholdMoves(Moves):
    """Emits `token` when the logit plus the other scorers' score is positive.

    The position is the number of frames left in the refractory period.
    """

    def __init__(self, token: int, hold_off_frames: int) -> None:
        self._token = token
        self._hold_off_frames = hold_off_frames

    def compute_arcs(
        self,
        model_scores: FloatArray,
        extra_scores: FloatArray | None,
        positions: IntArray,
        beam_width: int,
    ) -> Arcs:
        logits = model_scores
        if extra_scores is not None:
            logits = logits + extra_scores[:, self._token, None]
        fires = (logits > 0) & (positions[:, None] == 0)
        return Arcs(
            scores=np.zeros(fires.shape, np.float32),
            labels=np.where(fires, self._token, BLANK_ID),
            positions=np.where(fires, self._hold_off_frames, np.maximum(positions[:, None] - 1, 0)),
            is_open=np.zeros_like(fires),
            label_log_probs=-np.logaddexp(np.float32(0), -model_scores),
        )


class Trigger(Family):
    Options = TriggerOptions
    mixed_precision = True
    transcribes = False

    def __init__(self, options: TriggerOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        word_tokens = setup.tokens.encode_unit(options.word)
        if not word_tokens or len(word_tokens) > 1:
            raise InputError(
                f"The trigger word '{options.word}' must be in the training text, and one token. "
                "Set tokens.kind to word."
            )
        self._token = word_tokens[0]
        self.output = nn.Linear(setup.width, 1)
        nn.init.constant_(self.output.bias, INITIAL_LOGIT)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        # With subwords the same token can also begin a longer word.
        next_labels = np.pad(targets.host_labels[:, 1:], ((0, 0), (0, 1)), constant_values=PAD_ID)
        starts_word = np.vectorize(self.setup.tokens.is_word_start)(next_labels)
        is_keyword = (targets.host_labels == self._token) & ((next_labels == PAD_ID) | starts_word)
        frames_since_end = np.arange(encoded.frames.shape[1]) - targets.ends[..., None]
        span_frames = self.setup.convert_ms_to_frames(self.options.span_ms)
        is_in_span = (frames_since_end >= 0) & (frames_since_end < span_frames)
        is_positive = np.asarray((is_in_span & is_keyword[..., None]).any(1), np.float32)
        losses = binary_cross_entropy_with_logits(
            self.output(encoded.frames)[..., 0].float(),
            copy_to_device(is_positive, targets.device),
            reduction="none",
        )
        return {"detection": (losses * encoded.present).sum(1)}

    def search(self, options: SearchOptions) -> Search:
        hold_off_frames = self.setup.convert_ms_to_frames(self.options.hold_off_ms)
        moves = _ThresholdMoves(self._token, hold_off_frames)
        return StepSearch(options, FrameScorer(), self.output, moves)

    def get_scored_text(self, text: str) -> str:
        return " ".join(unit for unit in split_units(text) if unit == self.options.word)
