"""Small layers that several networks use."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.nets.kernels.depthwise import convolve_depthwise
from harness.nets.streaming_layer import StreamingLayer


class ChannelDropout(nn.Module):
    """Dropout with one mask for all frames of an utterance.

    On a CPU, drawing a mask for each frame costs as much as the matrix products.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, frames: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return frames
        ones = frames.new_ones(len(frames), 1, frames.shape[-1])
        return frames * functional.dropout(ones, self.rate)


class DepthwiseConv(nn.Module):
    """Convolves each channel over time: [B, T + kernel_size - 1, C] to [B, T, C]."""

    def __init__(self, width: int, kernel_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(width, 1, 1, kernel_size) / kernel_size**0.5)

    def forward(self, frames: Tensor) -> Tensor:
        taps = self.weight[:, 0, 0].T
        if frames.shape[1] == len(taps):  # one output frame, as is usual in a live stream
            return (frames * taps).sum(1, keepdim=True)
        return convolve_depthwise(frames, taps)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, hidden)
        self.shrink = nn.Linear(hidden, width)
        self.dropout = ChannelDropout(dropout)

    def forward(self, frames: Tensor) -> Tensor:
        return self.dropout(self.shrink(functional.silu(self.expand(self.norm(frames)))))


class Pointwise(StreamingLayer):
    """Applies `module` to each frame independently."""

    def __init__(self, module: nn.Module, residual: bool = False) -> None:
        super().__init__()
        self.module = module
        self.residual = residual

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        output = self.module(frames)
        return frames + output if self.residual else output, None


def compute_tanh(values: Tensor) -> Tensor:
    """tanh from the sigmoid: `torch.tanh` uses MKL, which is several times slower on AMD CPUs."""
    return 2 * torch.sigmoid(2 * values) - 1
