"""The encoder interface, and the settings that all encoders have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, Self

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from harness.arrays import IntArray
from harness.data.features import FRAME_MS
from harness.errors import format_suggestion
from harness.nets.encoders import KINDS, get_kind_traits
from harness.nets.pretrained.spec import PRETRAINED_FRAME_MS, PretrainedSpec
from harness.settings import Settings

MAX_CHUNK_MS = 20_000
PRETRAINED_FIELDS = {"pretrained_layers", "trained_layers"}
BUILT_IN_FIELDS = {"layers", "downsampling_method", "self_attention", "look_back_ms", "dropout"}


class EncoderOptions(Settings):
    kind: str = "conv"
    """`conv`, `tdnn`, `lstm`, `blstm`, `transformer`, `conformer`, or your own `module:Class`."""
    layers: int | None = Field(None, ge=1, le=64)
    """By default 6, or 3 for `lstm`, `blstm` and `conformer`, whose layers are larger."""
    width: int | None = Field(None, ge=8, le=4096, multiple_of=8)
    """The size of a frame between layers. By default it follows from `budget.parameters`."""
    hidden: int | None = Field(None, ge=1, le=32_768)
    """The size inside a layer. With `budget.parameters` the harness solves for it."""
    downsampling: int = Field(4, ge=1, le=16)
    """The length of an encoder frame, in units of 10 ms."""
    downsampling_method: Literal["stack", "conv", "pyramid", "pooling"] = "stack"
    """`stack` and `conv` act before the first layer; `pyramid` and `pooling` between layers."""
    look_ahead_ms: int = Field(120, ge=0, le=4000, multiple_of=FRAME_MS)
    """Right context, in total over all layers. A pretrained encoder reads it past each chunk."""
    self_attention: Literal["truncated", "full"] = "truncated"
    """`full` attends to the whole utterance, so the model does not stream."""
    look_back_ms: int = Field(640, ge=0, le=60_000)
    """Left context of each trainable layer of truncated or chunked self-attention."""
    chunk_ms: int | None = Field(None, ge=FRAME_MS, le=MAX_CHUNK_MS)
    """Chunked attention: a frame attends to its own chunk and to the past. Without it a pretrained
    encoder has full context."""
    random_chunks_ms: list[int | None] | None = Field(None, min_length=1)
    """Dynamic chunk training: train on all these chunk sizes, where `null` is full context.
    `chunk_ms` then picks one of them for decoding, and needs no new training."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The fraction of channels dropped from each layer's output, with one mask an utterance."""
    pretrained: str | None = Field(None, min_length=1)
    """A Whisper, wav2vec2, HuBERT or data2vec model, as a Hub id or a directory. Its encoder
    replaces the log-mels under the trainable layers."""
    pretrained_layers: int | None = Field(None, ge=1)
    """Use only this many of its layers, from the bottom. By default all."""
    trained_layers: int = Field(0, ge=0)
    """Fine-tune this many of those, from the top. They count towards `budget.parameters`."""
    # Filled in by the planner, from the section of a user's encoder.
    options: dict[str, Any] = {}  # noqa: RUF012

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in KINDS and not all(kind.partition(":")):
            raise ValueError(
                f"there is no encoder {kind}. {format_suggestion(kind, KINDS)} Name your own as "
                "module:Class"
            )
        return kind

    @model_validator(mode="after")
    def _validate_attention(self) -> Self:
        if self.self_attention == "full" and not self.has_self_attention:
            raise ValueError(f"self_attention is full, but a {self.kind} encoder has none")
        if self.chunk_ms or self.random_chunks_ms:
            if not (self.pretrained or self.has_self_attention):
                raise ValueError(f"chunk_ms limits attention, but a {self.kind} encoder has none")
            if self.self_attention == "full":
                raise ValueError("chunk_ms and self_attention: full contradict each other")
        if self.random_chunks_ms and self.chunk_ms not in self.random_chunks_ms:
            raise ValueError(
                f"chunk_ms is {self.chunk_ms or 'null'}, which is not in random_chunks_ms"
            )
        for chunk_ms in self.training_chunks_ms:
            if chunk_ms is not None and (
                chunk_ms % self.frame_ms or not 0 < chunk_ms <= MAX_CHUNK_MS
            ):
                raise ValueError(
                    f"a chunk of {chunk_ms} ms must be a multiple of the encoder frame, "
                    f"{self.frame_ms} ms, and at most {MAX_CHUNK_MS} ms"
                )
        return self

    @model_validator(mode="after")
    def _validate_pretrained(self) -> Self:
        if not self.pretrained:
            return self
        if self.frame_ms % PRETRAINED_FRAME_MS or self.look_ahead_ms % PRETRAINED_FRAME_MS:
            raise ValueError(
                f"a pretrained encoder has frames of {PRETRAINED_FRAME_MS} ms, so downsampling "
                f"must be even and look_ahead_ms a multiple of {PRETRAINED_FRAME_MS}"
            )
        if self.trained_layers and not self.is_built_in:
            raise ValueError(f"trained_layers needs a built-in kind, and kind is {self.kind}")
        return self

    @property
    def is_built_in(self) -> bool:
        return self.kind in KINDS

    @property
    def has_self_attention(self) -> bool:
        return self.is_built_in and get_kind_traits(self.kind).has_self_attention

    @property
    def frame_ms(self) -> int:
        return FRAME_MS * self.downsampling

    @property
    def training_chunks_ms(self) -> list[int | None]:
        return self.random_chunks_ms or [self.chunk_ms]

    @property
    def is_chunked(self) -> bool:
        """Whether `chunk_ms` decides the right context, which is unlimited if it is None."""
        return bool(self.pretrained or self.chunk_ms or self.random_chunks_ms)

    @property
    def has_full_context(self) -> bool:
        """Whether these settings ask for attention over the whole utterance."""
        return self.self_attention == "full" or (self.is_chunked and self.chunk_ms is None)

    def reset_decoding_fields(self) -> Self:
        """Return these options as training uses them, whichever chunk size is decoded."""
        return self.model_copy(update={"chunk_ms": self.training_chunks_ms[0]})

    def get_unused_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others."""
        unused = set() if self.pretrained else set(PRETRAINED_FIELDS)
        if not self.is_built_in:
            unused |= BUILT_IN_FIELDS
        is_limited = any(self.training_chunks_ms) or not self.has_full_context
        if not (is_limited and (self.has_self_attention or self.trained_layers)):
            unused.add("look_back_ms")
        if self.pretrained:
            looks_ahead = is_limited
        else:
            is_causal = self.is_built_in and not get_kind_traits(self.kind).is_bidirectional
            looks_ahead = is_causal and is_limited and not self.is_chunked
        return unused if looks_ahead else unused | {"look_ahead_ms"}


@dataclass(frozen=True)
class EncoderSetup:
    """The sizes that the harness gives an encoder.

    Attributes:
        input_size: The size of an input frame.
        input_frame_ms: The time between two input frames.
        width: The suggested size of an output frame.
        hidden: The size that the harness solves for to meet `budget.parameters`. The parameter
            count must grow with it.
        stride: The input frames for each output frame that `encoder.downsampling` asks for.
        shared: The whole `encoder` section.
        pretrained: The model that produces the input frames, if any.
    """

    input_size: int
    input_frame_ms: int
    width: int
    hidden: int
    stride: int
    shared: EncoderOptions
    pretrained: PretrainedSpec | None = None


class EncoderStream(Protocol):
    """The state of an encoder on a batch of streams."""

    def push(self, features: Tensor, lengths: IntArray, final: bool) -> Tensor | None:
        """Encode the next input frames.

        Args:
            features: [B, T, input_size] with T >= 1. They are zero after a stream's end.
            lengths: [B] total input frames. Huge for a stream that has not ended.
            final: Whether these are the last frames.

        Returns:
            The [B, T', width] frames that are now complete, or None if there are none. All results
            concatenated must equal the result of the encoder's `forward`.
        """


class Encoder(nn.Module, ABC):
    """Maps a front end's frames to the frames that every family reads.

    Attributes:
        Options: The class of the encoder's own options.
        input_kind: `log_mels` for standardized log-mels, or a pretrained model's frames if
            `encoder.pretrained` is set. `waveform` for the samples, in frames of 160.
        width: The size of an output frame.
        stride: Input frames for each output frame.
        look_ahead_ms: The right context of an output frame, or None if the encoder needs the
            whole utterance and so does not stream.
    """

    Options: ClassVar[type[Settings]] = Settings
    input_kind: ClassVar[Literal["log_mels", "waveform"]] = "log_mels"

    def __init__(self, options: Any, setup: EncoderSetup) -> None:
        super().__init__()
        self.options = options
        self.setup = setup
        self.width = setup.width
        self.stride = setup.stride
        self.look_ahead_ms: int | None = None

    @abstractmethod
    def forward(self, features: Tensor, lengths: IntArray) -> Tensor:
        """Map [B, T, input_size] frames, zero beyond `lengths` [B], to [B, ⌈T / stride⌉, width].

        Padding must not change an utterance's output frames.
        """

    def create_stream(self) -> EncoderStream:
        """Return a new stream. The default calls `forward` at the end: override it to stream."""
        return WholeUtteranceStream(self)

    def compute_output_lengths(self, input_lengths: IntArray) -> IntArray:
        return -(-input_lengths // self.stride)


class WholeUtteranceStream:
    """Buffers the input until the streams end."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._chunks: list[Tensor] = []

    def push(self, features: Tensor, lengths: IntArray, final: bool) -> Tensor | None:
        self._chunks.append(features)
        return self._encoder(torch.cat(self._chunks, 1), lengths) if final else None
