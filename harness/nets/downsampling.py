"""Layers that lower the frame rate."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from harness.nets.streaming_layer import StreamingLayer


class FrameStacking(StreamingLayer):
    """Concatenates `span` adjacent frames and projects them, once every `stride` frames."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        span: int,
        stride: int,
        right_context: int = 0,
        activate: bool = False,
    ) -> None:
        super().__init__()
        self.left_context = span - stride - right_context
        self.right_context = right_context
        self.stride = stride
        self.span = span
        self.activate = activate
        self.project = nn.Linear(input_size * span, output_size)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        projected = self.project(frames.unfold(1, self.span, self.stride).mT.flatten(2))
        return functional.silu(projected) if self.activate else projected, None


class FramePooling(StreamingLayer):
    """Averages each group of `stride` frames."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        return frames.unflatten(1, (-1, self.stride)).mean(2), None


def compute_prime_factors(number: int) -> list[int]:
    for factor in range(2, number + 1):
        if number % factor == 0:
            return [factor, *compute_prime_factors(number // factor)]
    return []
