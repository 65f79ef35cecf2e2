"""A Conformer layer. Its convolution is causal, and LayerNorm replaces BatchNorm, which would let
the other utterances of a batch change an utterance's output."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from harness.nets.encoders import KindTraits, LayerShape
from harness.nets.encoders.transformer import SelfAttention, create_feed_forward_layer
from harness.nets.layers import ChannelDropout, DepthwiseConv, Pointwise
from harness.nets.streaming_layer import StreamingLayer

TRAITS = KindTraits(default_depth=3, has_self_attention=True)
KERNEL_SIZE = 9


class Convolution(StreamingLayer):
    left_context = KERNEL_SIZE - 1

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        width = shape.width
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.mix = DepthwiseConv(width, KERNEL_SIZE)
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, width)
        self.dropout = ChannelDropout(shape.dropout)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        residual = self.project(functional.silu(self.norm(self.mix(self.gate(frames)))))
        return frames[:, self.left_context :] + self.dropout(residual), None


def layer(shape: LayerShape) -> list[StreamingLayer]:
    norm = Pointwise(nn.LayerNorm(shape.width))
    return [
        create_feed_forward_layer(shape),
        SelfAttention(shape),
        Convolution(shape),
        create_feed_forward_layer(shape),
        norm,
    ]
