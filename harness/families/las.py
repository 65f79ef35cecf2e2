"""Listen, Attend and Spell (Chan 2015), with Chorowski's (2015) location-aware attention.

The decoder attends to the whole utterance for each label, so it cannot stream. It has no CTC loss:
that is `hybrid`. It uses the shared encoder, not the paper's pyramidal BLSTM. A Transformer
decoder can replace the paper's LSTM.
"""

from typing import ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import pad

from harness.data.tokens import END_ID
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
from harness.nets.attention_decoder import AttentionDecoder, ContextUse
from harness.nets.soft_attention import (
    KeyedFrames,
    RecurrentDecoder,
    SoftAttention,
    SoftAttentionKind,
)
from harness.nets.transformer_decoder import (
    HEAD_COUNT,
    DecoderOutput,
    TransformerDecoder,
    TransformerScorer,
    find_median_frames,
    prepend_start,
)
from harness.search.base import Search, SearchOptions
from harness.search.label_synchronous import LabelSearch
from harness.search.scorer import Scorer

GUIDE_SLACK_MS = 120  # how far after a label's reference end its attention is not penalized
ANCHOR_SLACK_MS = 240  # how far from a label's reference times its anchor may lie in training
LABEL_RATE_MARGIN = 1.5  # the default length cap, relative to the highest rate in training
MAX_LABELS_PER_SECOND = 40  # the length cap where that rate is unknown


class AttentionDecoderOptions(FamilyOptions):
    size: int = Field(64, ge=2, le=4096)
    """The size of the decoder and of its attention."""
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    """The fraction of each target that is spread uniformly over the vocabulary."""
    end_margin: float | None = Field(3.0, ge=0)
    """Beam search ends a hypothesis only where the end symbol is within this many nats of the best
    label. With null it may end anywhere, which truncates long utterances."""


class LASOptions(AttentionDecoderOptions):
    AIDS: ClassVar = {
        "label_smoothing": Aid("label smoothing", 0.0),
        "coverage": Aid("summed past attention", False),
        "positions": Aid("positional encoding of the frames", False),
        "guide_weight": Aid("attention guided by word times", 0.0, uses_word_times=True),
    }
    DECODING: ClassVar[tuple[str, ...]] = ("max_labels_per_second", "end_margin")
    VERSION_1_DEFAULTS: ClassVar = {"positions": False, "end_margin": None}

    max_labels_per_second: float | None = Field(None, gt=0)
    """The length cap that ends a decoding loop. By default, 1.5 times training's highest rate."""
    decoder: Literal["lstm", "transformer"] = "lstm"
    """`transformer` trains in parallel over labels, which suits long utterances and GPUs."""
    layers: int = Field(2, ge=1, le=24)
    """The number of layers of the Transformer decoder."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The dropout rate of the Transformer decoder."""
    attention: SoftAttentionKind = "location"
    """`windowed` is `additive` near the previous median. `none` gives one summary vector."""
    reach_ms: int = Field(1200, ge=10, le=60_000)
    """How far the location filter extends each way, or the window forward (a quarter back)."""
    context: ContextUse = "both"
    """Whether the context vector feeds the next state, the current output, or both."""
    teacher_forcing: float = Field(1.0, ge=0, le=1)
    """The probability that training feeds back the reference label, and not a sampled one."""
    coverage: bool = True
    """Let the location filter also read the sum of all earlier attention weights."""
    positions: bool = True
    """Add sinusoidal positions to the keys and values of `dot` and `additive` attention."""
    guide_weight: float = Field(0.5, ge=0)
    """The weight of the guided-attention loss, on attention outside its label's reference times.
    Unless it is 0, a Transformer decoder is also anchored at the previous label's attention."""

    @model_validator(mode="after")
    def _require_whole_heads(self) -> Self:
        if self.decoder == "transformer" and self.size % HEAD_COUNT:
            raise ValueError(
                f"size {self.size} must be a multiple of the Transformer's {HEAD_COUNT} heads"
            )
        return self

    def get_unused_fields(self) -> set[str]:
        if self.decoder == "transformer":
            return {"attention", "reach_ms", "context", "teacher_forcing", "coverage", "positions"}
        is_used = {
            "layers": False,
            "dropout": False,
            "guide_weight": self.attention != "none",
            "reach_ms": self.attention in ("location", "windowed"),
            "coverage": self.attention == "location",
            "positions": self.attention in ("dot", "additive"),
        }
        return {field for field in is_used if not is_used[field]}


class LAS(Family):
    Options: ClassVar[type[FamilyOptions]] = LASOptions
    streams = False
    ranks_by_length = True
    decoder: RecurrentDecoder | TransformerDecoder
    max_label_rate: Tensor  # the most labels per frame of any training example so far

    def __init__(self, options: LASOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        unused_fields = options.get_unused_fields()
        self._is_guided = options.guide_weight > 0 and "guide_weight" not in unused_fields
        self.register_buffer("max_label_rate", torch.zeros(()))
        self.register_load_state_dict_pre_hook(_insert_missing_label_rate)
        if options.decoder == "transformer":
            self.decoder = TransformerDecoder(
                setup.vocabulary,
                setup.width,
                setup.frame_ms,
                options.size,
                options.layers,
                options.dropout,
                is_anchored=self._is_guided,
            )
            return
        reach = setup.convert_ms_to_frames(options.reach_ms)
        self.speller = AttentionDecoder(
            setup.vocabulary, setup.width, options.size, options.context
        )
        self.attention = SoftAttention(
            options.attention, setup.width, options.size, reach, options.coverage
        )
        uses_positions = options.positions and "positions" not in unused_fields
        self.decoder = RecurrentDecoder(
            self.speller, self.attention, options.teacher_forcing, uses_positions
        )

    def loss(self, encoded: Encoded, targets: Targets) -> LossTerms:
        options = self.options
        if self.training:
            self.max_label_rate.clamp_(
                min=float((targets.host_counts / encoded.host_lengths).max())
            )
        symbols = pad(targets.labels, (0, 1), value=END_ID)
        if isinstance(self.decoder, TransformerDecoder):
            log_probs, weights, _ = self._run_transformer(self.decoder, encoded, targets)
        else:
            log_probs, weights = self.decoder.forward_teacher_forced(
                encoded.frames, encoded.present, symbols
            )
        loss = cross_entropy(log_probs, symbols, targets.counts + 1, options.label_smoothing)
        terms = {"attention": loss}
        if self._is_guided:
            guide_loss = self._compute_guided_attention_loss(weights, encoded, targets)
            terms["guided_attention"] = options.guide_weight * guide_loss
        return terms

    def _run_transformer(
        self, decoder: TransformerDecoder, encoded: Encoded, targets: Targets
    ) -> DecoderOutput:
        """Run `decoder` along the reference labels, all steps at once.

        A search anchors each step at the previous step's attention, which is sequential. Here a
        first pass, anchored at the reference times, estimates where that attention falls.
        """
        inputs = prepend_start(targets.labels)
        memory = decoder.create_memory(encoded.frames, encoded.present)
        if not decoder.is_anchored:
            return decoder(inputs, memory)
        starts, ends = copy_to_device(np.stack([targets.starts, targets.ends]), targets.device)
        with torch.no_grad():
            alignment = decoder(inputs, memory, pad(ends, (1, 0))).alignment
        slack = self.setup.convert_ms_to_frames(ANCHOR_SLACK_MS)
        anchors = find_median_frames(alignment[:, :-1]).clamp(starts - slack, ends + slack)
        return decoder(inputs, memory, pad(anchors, (1, 0)))

    def _compute_guided_attention_loss(
        self, weights: Tensor, encoded: Encoded, targets: Targets
    ) -> Tensor:
        """Return [B] negative log-masses of [B, U + 1, T] `weights` within each label's span.

        The span of the end symbol is the rest of the utterance.
        """
        end_steps = np.arange(len(weights)), targets.host_counts
        starts = np.pad(targets.starts, ((0, 0), (0, 1)))
        starts[end_steps] = targets.ends.max(1, initial=0)
        ends = np.pad(targets.ends, ((0, 0), (0, 1)))
        ends[end_steps] = encoded.host_lengths
        ends += self.setup.convert_ms_to_frames(GUIDE_SLACK_MS)
        first_frames, last_frames = copy_to_device(np.stack([starts, ends]), weights.device)
        frame_index = torch.arange(weights.shape[2], device=weights.device)
        in_span = (frame_index >= first_frames[..., None]) & (frame_index <= last_frames[..., None])
        mass = (weights * in_span).sum(2)
        is_counted = torch.arange(mass.shape[1], device=mass.device) <= targets.counts[:, None]
        return -((mass + 1e-4).log() * is_counted).sum(1)

    def compute_alignment_matrix(
        self, encoded: Encoded, labels: list[int], steps: list[int]
    ) -> tuple[str, Tensor]:
        frames = encoded.frames
        symbols = torch.tensor([[*labels, END_ID]], device=frames.device)
        if isinstance(self.decoder, TransformerDecoder):
            weights = self.decoder.compute_alignment(frames, encoded.present, symbols[:, :-1])
        else:
            _, weights = self.decoder.forward_teacher_forced(frames, encoded.present, symbols)
        return "attention", (weights / weights.amax(2, keepdim=True))[0, :-1]

    def search(self, options: SearchOptions) -> Search:
        return LabelSearch(
            options,
            self.create_scorer(),
            self.prepare_frames,
            self.labels_per_frame,
            self.options.end_margin,
        )

    def create_scorer(self) -> Scorer:
        """Return the decoder's scorer for one search."""
        decoder = self.decoder
        return TransformerScorer(decoder) if isinstance(decoder, TransformerDecoder) else decoder

    def prepare_frames(self, frames: Tensor) -> KeyedFrames:
        """Return what the scorer reads of [S, T, width] encoder `frames`."""
        if isinstance(self.decoder, TransformerDecoder):
            return KeyedFrames(frames, frames[..., :0])
        return self.decoder.prepare_frames(frames)

    @property
    def labels_per_frame(self) -> float:
        """The length cap of the search."""
        labels_per_second = self.options.max_labels_per_second
        if labels_per_second is None and (training_rate := float(self.max_label_rate)):
            return LABEL_RATE_MARGIN * training_rate
        return float((labels_per_second or MAX_LABELS_PER_SECOND) * self.setup.frame_ms / 1000)


def _insert_missing_label_rate(
    family: LAS, state_dict: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Give a model file of format version 1, which has no `max_label_rate`, an unknown rate."""
    state_dict.setdefault(f"{prefix}max_label_rate", torch.zeros(()))
