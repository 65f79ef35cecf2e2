"""A depthwise convolution and a feed-forward network, inside one residual connection."""

from typing import Any

from torch import Tensor

from harness.nets.encoders import LayerShape
from harness.nets.layers import DepthwiseConv, FeedForward
from harness.nets.streaming_layer import StreamingLayer

KERNEL_SIZE = 9


class ConvBlock(StreamingLayer):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.right_context = shape.right_context
        self.left_context = max(KERNEL_SIZE - 1 - shape.right_context, shape.right_context)
        self.mix = DepthwiseConv(shape.width, self.left_context + 1 + self.right_context)
        self.feed_forward = FeedForward(shape.width, shape.hidden, shape.dropout)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        residual = self.feed_forward(self.mix(frames))
        return frames.narrow(1, self.left_context, residual.shape[1]) + residual, None


def layer(shape: LayerShape) -> list[StreamingLayer]:
    return [ConvBlock(shape)]
