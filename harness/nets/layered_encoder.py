"""The built-in encoder: downsampling and a stack of layers of one kind."""

import math

import torch
from torch import Tensor, nn

from harness.arrays import IntArray
from harness.nets.downsampling import FramePooling, FrameStacking, compute_prime_factors
from harness.nets.encoder import Encoder, EncoderSetup
from harness.nets.encoders import LayerShape, build_layer, get_kind_traits
from harness.nets.layers import Pointwise
from harness.nets.pretrained.layer import FineTunedLayer
from harness.nets.self_attention import AttentionLayer
from harness.nets.streaming_layer import LayerStackStream, StreamingLayer
from harness.plugin_loader import import_subclass
from harness.settings import Settings

MIN_INPUT_SPAN = 8  # log-mel frames that the first projection reads


def find_encoder_class(kind: str) -> type[Encoder]:
    """Return the class for a value of `encoder.kind`."""
    return import_subclass(kind, Encoder, "encoder") if ":" in kind else LayeredEncoder  # type: ignore[type-abstract]


class LayeredEncoder(Encoder):
    """Training and streaming run the same `StreamingLayer`s through the same driver."""

    def __init__(self, options: Settings, setup: EncoderSetup) -> None:
        super().__init__(options, setup)
        self.layers = nn.ModuleList([*self._build_fine_tuned_layers(), *self._build_layers()])
        self._set_chunk_size(setup.shared.chunk_ms)
        self.look_ahead_ms = self._compute_look_ahead_ms()

    def forward(self, features: Tensor, lengths: IntArray) -> Tensor:
        shared = self.setup.shared
        if self.training and (chunks_ms := shared.random_chunks_ms):
            self._set_chunk_size(chunks_ms[int(torch.randint(len(chunks_ms), ()))])
        encoded = self.create_stream().push(features, lengths, final=True)
        self._set_chunk_size(shared.chunk_ms)
        assert encoded is not None
        return encoded

    def create_stream(self) -> LayerStackStream:
        return LayerStackStream(self.layers)

    def _set_chunk_size(self, chunk_ms: int | None) -> None:
        if self.setup.shared.is_chunked:
            frame_ms = self.setup.input_frame_ms
            for layer in self._get_layers():
                if isinstance(layer, AttentionLayer):
                    layer.set_chunk_size(chunk_ms and chunk_ms // frame_ms)
                frame_ms *= layer.stride

    def _get_layers(self) -> list[StreamingLayer]:
        return [layer for layer in self.layers if isinstance(layer, StreamingLayer)]

    def _compute_look_ahead_ms(self) -> int | None:
        """Sum the layers' right contexts. The wait for a chunk's end is not included."""
        total_ms = 0
        frame_ms = self.setup.input_frame_ms
        for layer in self._get_layers():
            if layer.needs_whole_utterance:
                return None
            total_ms += layer.right_context * frame_ms
            frame_ms *= layer.stride
        return total_ms

    def _build_fine_tuned_layers(self) -> list[StreamingLayer]:
        if not (spec := self.setup.pretrained) or not self.setup.shared.trained_layers:
            return []
        look_back = self.setup.shared.look_back_ms // self.setup.input_frame_ms
        layers = [FineTunedLayer(spec, look_back) for _ in range(self.setup.shared.trained_layers)]
        return [*layers, Pointwise(nn.LayerNorm(spec.width))]

    def _build_layers(self) -> list[StreamingLayer]:
        shared = self.setup.shared
        method = shared.downsampling_method
        depth = shared.layers or get_kind_traits(shared.kind).default_depth
        has_look_ahead = not shared.pretrained and "look_ahead_ms" not in shared.get_unused_fields()
        look_ahead = has_look_ahead * shared.look_ahead_ms // self.setup.input_frame_ms
        output_look_ahead, input_look_ahead = divmod(look_ahead, self.stride)
        factors = compute_prime_factors(self.stride) if method != "stack" else []
        inner_strides = factors[: depth - 1] if method != "conv" else []
        input_strides = factors[len(inner_strides) :] if method != "stack" else [self.stride]
        layers = self._build_input_layers(input_strides or [1], input_look_ahead)
        frame_ms = self.setup.input_frame_ms * math.prod(input_strides)
        for index, stride in enumerate(inner_strides):
            layers += self._build_layer(index, 0, frame_ms)
            if method == "pyramid":
                layers.append(FrameStacking(self.width, self.width, stride, stride))
            else:
                layers.append(FramePooling(stride))
            frame_ms *= stride
        for index in range(len(inner_strides), depth):  # earlier layers get the larger contexts
            right_context = (output_look_ahead + depth - 1 - index) // (depth - len(inner_strides))
            layers += self._build_layer(index, right_context, frame_ms)
        return [*layers, Pointwise(nn.LayerNorm(self.width))]

    def _build_input_layers(self, strides: list[int], right_context: int) -> list[StreamingLayer]:
        """The first layer takes the look-ahead that is shorter than an output frame."""
        first_stride, *later_strides = strides
        activate = self.setup.shared.downsampling_method == "conv"
        span = max(2 * first_stride, first_stride + right_context)
        if self.setup.pretrained:  # its frames are wide and already hold their context
            span = first_stride
        elif not later_strides:
            span = max(span, MIN_INPUT_SPAN)
        size = self.setup.input_size
        return [
            FrameStacking(size, self.width, span, first_stride, right_context, activate),
            *(
                FrameStacking(self.width, self.width, stride + 1, stride, activate=activate)
                for stride in later_strides
            ),
        ]

    def _build_layer(self, index: int, right_context: int, frame_ms: int) -> list[StreamingLayer]:
        shared = self.setup.shared
        shape = LayerShape(
            index=index,
            width=self.width,
            hidden=self.setup.hidden,
            dropout=shared.dropout,
            right_context=right_context,
            left_context=shared.look_back_ms // frame_ms,
            full_context=shared.self_attention == "full",
        )
        return build_layer(shared.kind, shape)
