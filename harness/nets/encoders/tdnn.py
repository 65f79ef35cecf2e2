"""A time-delay layer: it reads three frames of its span, further apart in later layers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.nets.encoders import LayerShape
from harness.nets.layers import ChannelDropout
from harness.nets.streaming_layer import StreamingLayer


class TDNNLayer(StreamingLayer):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        spacing = min(1 + shape.index, 4)
        self.right_context = shape.right_context
        self.left_context = spacing if shape.right_context else 2 * spacing
        self.offsets = (0, spacing, self.left_context + self.right_context)
        self.expand = nn.Linear(3 * shape.width, shape.hidden)
        self.norm = nn.LayerNorm(shape.hidden)
        self.shrink = nn.Linear(shape.hidden, shape.width)
        self.dropout = ChannelDropout(shape.dropout)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        count = frames.shape[1] - self.left_context - self.right_context
        stacked = torch.cat([frames.narrow(1, offset, count) for offset in self.offsets], 2)
        residual = self.shrink(functional.silu(self.norm(self.expand(stacked))))
        return frames.narrow(1, self.left_context, count) + self.dropout(residual), None


def layer(shape: LayerShape) -> list[StreamingLayer]:
    return [TDNNLayer(shape)]
