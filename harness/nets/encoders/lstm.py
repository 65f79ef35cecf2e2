"""A unidirectional LSTM with a projection and a residual connection.

Its look-ahead is a depthwise convolution over future frames, as in Deep Speech 2.
"""

from typing import Any

import torch
from torch import Tensor, nn

from harness.nets.encoders import KindTraits, LayerShape
from harness.nets.layers import ChannelDropout, DepthwiseConv
from harness.nets.streaming_layer import StreamingLayer

TRAITS = KindTraits(default_depth=3)


class LSTMLayer(StreamingLayer):
    def __init__(self, shape: LayerShape, directions: int = 1) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.width)
        self.lstms = nn.ModuleList(
            nn.LSTM(shape.width, shape.hidden, batch_first=True) for _ in range(directions)
        )
        self.project = nn.Linear(directions * shape.hidden, shape.width)
        self.dropout = ChannelDropout(shape.dropout)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        # oneDNN has a bfloat16 LSTM only on processors with bfloat16. cuDNN runs in float32.
        use_bfloat16 = torch.is_autocast_enabled("cpu") and torch.cpu._is_avx512_bf16_supported()
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=use_bfloat16):
            output, state = self._run_lstms(
                self.norm(frames if use_bfloat16 else frames.float()), present, state
            )
        return frames + self.dropout(self.project(output)), state

    def _run_lstms(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        output, state = self.lstms[0](frames, state)
        return output, state


class LookAheadConv(StreamingLayer):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.right_context = shape.right_context
        self.mix = DepthwiseConv(shape.width, shape.right_context + 1)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        return frames[:, : -self.right_context] + 0.5 * self.mix(frames), None


def layer(shape: LayerShape) -> list[StreamingLayer]:
    return [LookAheadConv(shape), LSTMLayer(shape)] if shape.right_context else [LSTMLayer(shape)]
