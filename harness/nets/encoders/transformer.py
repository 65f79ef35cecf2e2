"""Self-attention, then a feed-forward network.

Positions are relative (rotary, with a bias towards near frames), so a stream can be of any length.
"""

from typing import Any

import torch
from torch import Tensor, nn

from harness.nets.encoders import KindTraits, LayerShape
from harness.nets.layers import ChannelDropout, FeedForward, Pointwise
from harness.nets.self_attention import AttentionLayer, split_heads
from harness.nets.streaming_layer import StreamingLayer

TRAITS = KindTraits(has_self_attention=True)
HEAD_COUNT = 4


class SelfAttention(AttentionLayer):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape.left_context, shape.right_context, shape.full_context)
        self.norm = nn.LayerNorm(shape.width)
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.project = nn.Linear(shape.width, shape.width)
        self.dropout = ChannelDropout(shape.dropout)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        assert present is not None
        normalized = self.norm(frames)
        center = slice(self.left_context, frames.shape[1] - self.right_context)
        positions = torch.arange(frames.shape[1], device=frames.device)
        keys, values = split_heads(self.key_value(normalized), 2 * HEAD_COUNT).chunk(2, 1)
        queries = split_heads(self.query(normalized[:, center]), HEAD_COUNT)
        mixed = self.compute_attention(
            _apply_rotary_embedding(queries, positions[center]),
            _apply_rotary_embedding(keys, positions),
            values,
            present,
            slopes=0.5 * 0.35 ** torch.arange(HEAD_COUNT, device=frames.device),
        )
        return frames[:, center] + self.dropout(self.project(mixed)), None


def _apply_rotary_embedding(heads: Tensor, positions: Tensor) -> Tensor:
    pair_count = heads.shape[-1] // 2
    exponents = -torch.arange(pair_count, device=heads.device) / pair_count
    angles = positions[:, None] * 100.0**exponents
    cos = angles.cos().to(heads.dtype)
    sin = angles.sin().to(heads.dtype)
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def create_feed_forward_layer(shape: LayerShape) -> StreamingLayer:
    return Pointwise(FeedForward(shape.width, shape.hidden, shape.dropout), residual=True)


def layer(shape: LayerShape) -> list[StreamingLayer]:
    return [SelfAttention(shape), create_feed_forward_layer(shape)]
