"""Full, truncated and chunked self-attention. Limited contexts cost time linear in the length."""

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from harness.nets.streaming_layer import StreamingLayer

MIN_BLOCK_FRAMES = 64  # queries that attend to one window of keys


class AttentionLayer(StreamingLayer):
    """A layer that attends within its declared context.

    Args:
        look_back: Keys before a query, or before its chunk.
        look_ahead: Keys after a query, without chunks.
        full_context: Whether to attend to the whole utterance instead.
    """

    needs_mask = True

    def __init__(self, look_back: int, look_ahead: int = 0, full_context: bool = False) -> None:
        super().__init__()
        self._look_back = look_back
        self._look_ahead = look_ahead
        self.set_chunk_size(None if full_context else 1)

    def set_chunk_size(self, chunk_size: int | None) -> None:
        """Attend within chunks of `chunk_size` frames, or with None to the whole utterance."""
        self.needs_whole_utterance = chunk_size is None
        self.chunk_size = chunk_size or 1
        self.left_context = self._look_back if chunk_size else 0
        self.right_context = self._look_ahead if chunk_size else 0

    def compute_attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        present: Tensor,
        slopes: Tensor | None = None,
    ) -> Tensor:
        """Attend in blocks of queries, each with only the keys that it can see.

        Args:
            queries: [B, H, T, D].
            keys: [B, H, left_context + T + right_context, D].
            values: Shaped as `keys`.
            present: [B, left_context + T + right_context], false for padding.
            slopes: [H] penalties for each frame of distance, if any.

        Returns:
            [B, T, H * D].
        """
        batch_size, _, length, _ = queries.shape
        context = self.left_context + self.right_context
        block = -(-max(MIN_BLOCK_FRAMES, context) // self.chunk_size) * self.chunk_size
        if not self.needs_whole_utterance and length > 2 * block:
            padding = -length % block
            queries = _split_blocks(queries, block, 0, padding)
            keys = _split_blocks(keys, block, context, padding)
            values = _split_blocks(values, block, context, padding)
            present = pad(present, (0, padding)).unfold(1, block + context, block).flatten(0, 1)
        bias = self._compute_bias(queries.shape[2], present, slopes)
        mixed = scaled_dot_product_attention(
            queries, keys, values, bias if slopes is None else bias.to(values.dtype)
        )
        return merge_heads(mixed).unflatten(0, (batch_size, -1)).flatten(1, 2)[:, :length]

    def _compute_bias(self, query_count: int, present: Tensor, slopes: Tensor | None) -> Tensor:
        query_indices = torch.arange(query_count, device=present.device)[:, None]
        key_indices = torch.arange(present.shape[1], device=present.device) - self.left_context
        offsets = key_indices - query_indices
        is_visible = present[:, None, None] | (offsets == 0)  # an empty row would give NaN
        if not self.needs_whole_utterance:
            from_chunk = offsets + query_indices % self.chunk_size
            is_before_end = from_chunk < self.chunk_size + self.right_context
            is_visible = is_visible & ((from_chunk >= -self.left_context) & is_before_end)
        if slopes is None:
            return is_visible
        return torch.where(is_visible, -slopes[:, None, None] * offsets.abs(), -torch.inf)


def split_heads(frames: Tensor, head_count: int) -> Tensor:
    """[B, T, H * D] to [B, H, T, D]."""
    return frames.unflatten(2, (head_count, -1)).transpose(1, 2)


def merge_heads(heads: Tensor) -> Tensor:
    """[B, H, T, D] to [B, T, H * D]."""
    return heads.transpose(1, 2).flatten(2)


def _split_blocks(heads: Tensor, block: int, context: int, padding: int) -> Tensor:
    """[B, H, N * block + context - padding, D] to [B * N, H, block + context, D]."""
    windows = pad(heads, (0, 0, 0, padding)).unfold(2, block + context, block)
    return windows.permute(0, 2, 1, 4, 3).flatten(0, 1).contiguous()
