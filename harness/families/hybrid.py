"""Hybrid CTC/attention (Kim 2017; Hori 2017): LAS and CTC on one encoder, decoded in one pass.

CTC's prefix score reads every frame, so the model cannot stream. Audio over 40 s is cut at CTC's
blanks and decoded one segment at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator
from torch import Tensor

from harness.data.tokens import BLANK_ID
from harness.families.base import Encoded, LossTerms, Setup, Targets
from harness.families.ctc import create_auxiliary_ctc, interpolate_ctc_loss
from harness.families.las import LAS, LASOptions
from harness.families.timing import WARM_START
from harness.nets.soft_attention import KeyedFrames
from harness.search.base import Search, SearchOptions
from harness.search.ctc_prefix import CtcPrefixScorer, CtcPrefixState
from harness.search.label_synchronous import LabelSearch
from harness.search.memory import View
from harness.search.scorer import Scorer
from harness.search.segmented import SegmentedSearch, Segmenter


class HybridOptions(LASOptions):
    AIDS: ClassVar = LASOptions.AIDS | {"warm_start": WARM_START}
    DECODING = (*LASOptions.DECODING, "decode_ctc_weight", "segmentation")
    VERSION_1_DEFAULTS: ClassVar = LASOptions.VERSION_1_DEFAULTS | {"segmentation": False}

    ctc_weight: float = Field(0.3, ge=0, le=1)
    """CTC's fraction of the training loss."""
    decode_ctc_weight: float | None = Field(None, ge=0, le=1)
    """CTC's fraction of the score in decoding. By default, `ctc_weight`."""
    warm_start: float = Field(0.3, ge=0, le=1)
    """As `ctc.warm_start`, for the CTC head."""
    segmentation: bool = True
    """Decode audio over 40 s in segments cut at pauses, for a cost linear in its length."""

    @model_validator(mode="after")
    def _require_trained_heads(self) -> Self:
        if self.ctc_weight in (0, 1) and self.decode_ctc_weight not in (None, self.ctc_weight):
            raise ValueError(
                f"ctc_weight {self.ctc_weight:g} leaves one head untrained, so decode_ctc_weight "
                f"must be {self.ctc_weight:g} too"
            )
        return self


class JointState(NamedTuple):
    attention: Any
    ctc: CtcPrefixState


@dataclass(frozen=True)
class JointScorer:
    """Interpolates the attention decoder's log-probabilities with CTC's prefix scores."""

    attention: Scorer
    ctc: CtcPrefixScorer
    ctc_weight: float

    def start(self, view: View) -> JointState:
        return JointState(self.attention.start(view), self.ctc.start(view))

    def score(self, state: JointState, view: View) -> tuple[Tensor, JointState]:
        attention_scores, attention_state = self.attention.score(state.attention, view)
        ctc_scores, ctc_state = self.ctc.score(state.ctc, view)
        scores = (1 - self.ctc_weight) * attention_scores + self.ctc_weight * ctc_scores.float()
        return scores, JointState(attention_state, ctc_state)

    def feed(self, state: JointState, symbols: Tensor) -> JointState:
        return JointState(
            self.attention.feed(state.attention, symbols), self.ctc.feed(state.ctc, symbols)
        )


class Hybrid(LAS):
    Options = HybridOptions

    def __init__(self, options: HybridOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.ctc = create_auxiliary_ctc(options.ctc_weight, setup, options.warm_start)

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        terms = super().loss(encoded, targets)
        return interpolate_ctc_loss(self.ctc, self.options.ctc_weight, terms, encoded, targets)

    def search(self, options: SearchOptions) -> Search:
        ctc = self.ctc
        if ctc is None:
            return super().search(options)

        def compute_log_probs(frames: KeyedFrames) -> Tensor:
            return ctc.compute_log_probs(frames.values)

        weight = self.options.decode_ctc_weight
        weight = self.options.ctc_weight if weight is None else weight
        scorer = self.create_scorer()
        if weight:
            scorer = JointScorer(scorer, CtcPrefixScorer(compute_log_probs), weight)
        if not self.options.segmentation:
            return LabelSearch(
                options, scorer, self.prepare_frames, self.labels_per_frame, self.options.end_margin
            )
        segmenter = Segmenter(
            lambda frames: compute_log_probs(frames)[..., BLANK_ID], self.setup.frame_ms
        )
        return SegmentedSearch(
            options,
            scorer,
            self.prepare_frames,
            self.labels_per_frame,
            segmenter,
            self.options.end_margin,
        )

    def can_align(self, frames: int, labels: Sequence[int]) -> bool:
        return self.ctc is None or self.ctc.can_align(frames, labels)
