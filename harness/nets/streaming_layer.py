"""Layers with a declared context, and the driver that runs them on utterances and on streams."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.arrays import IntArray


class StreamingLayer(nn.Module):
    """A layer whose output depends on a known window of its input, and on a recurrent state.

    Attributes:
        left_context: Input frames that it reads before its own.
        right_context: Input frames that it reads after its own.
        stride: Input frames for each output frame.
        chunk_size: It runs on multiples of this many output frames.
        needs_whole_utterance: Whether it runs once, after the input has ended.
        needs_mask: Whether `forward` needs `present` even if no frame is padding.
    """

    left_context = 0
    right_context = 0
    stride = 1
    chunk_size = 1
    needs_whole_utterance = False
    needs_mask = False

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        """Compute T output frames.

        Args:
            frames: [B, left_context + T * stride + right_context, C]. Frames outside an utterance
                are zero wherever they can reach one of its outputs.
            present: [B, frames], false outside an utterance; or None.
            state: The state that the previous call returned, or None.

        Returns:
            [B, T, C'] frames, and the next state.
        """
        raise NotImplementedError


class LayerStream:
    """Buffers the input frames that one layer will read again."""

    def __init__(self, layer: StreamingLayer) -> None:
        self.layer = layer
        self._start = -layer.left_context  # the index of the first buffered frame
        self._buffer: list[Tensor] = []
        self._state: Any = None

    def push(self, frames: Tensor | None, lengths: IntArray, final: bool) -> Tensor | None:
        layer = self.layer
        if frames is not None:
            needs_padding = not self._buffer and layer.left_context
            self._buffer.append(
                pad(frames, (0, 0, layer.left_context, 0)) if needs_padding else frames
            )
        if not self._buffer or (layer.needs_whole_utterance and not final):
            return None
        window = torch.cat(self._buffer, 1) if len(self._buffer) > 1 else self._buffer[0]
        pending_count = window.shape[1] - layer.left_context
        step = layer.stride * layer.chunk_size
        if final and (padding := layer.right_context + -pending_count % step):
            window = pad(window, (0, 0, 0, padding))
        context = layer.left_context + layer.right_context
        consumed = (window.shape[1] - context) // step * step
        if consumed <= 0:
            self._buffer = [window]
            return None
        self._buffer = [window[:, consumed:]] if window.shape[1] > consumed else []
        if consumed + context < window.shape[1]:
            window = window[:, : consumed + context]
        output = self._run_layer(window, lengths)
        self._start += consumed
        if final and layer.chunk_size > 1:
            return output[:, : -(-pending_count // layer.stride)]
        return output

    def _run_layer(self, window: Tensor, lengths: IntArray) -> Tensor:
        layer = self.layer
        present = None
        end = self._start + window.shape[1]
        reads_padding = (layer.right_context or layer.stride > 1) and end > lengths.min()
        if reads_padding or layer.needs_mask:
            indices = np.arange(self._start, end)
            is_inside = (indices >= 0) & (indices < lengths[:, None])
            present = torch.from_numpy(is_inside).to(window.device, non_blocking=True)
            window = window * present[..., None].to(window.dtype)
        output, self._state = layer(window, present, self._state)
        return output


class LayerStackStream:
    """An `EncoderStream` over a sequence of `StreamingLayer`s."""

    def __init__(self, layers: Iterable[Any]) -> None:
        self._streams = [LayerStream(layer) for layer in layers]

    def push(self, features: Tensor | None, lengths: IntArray, final: bool) -> Tensor | None:
        for stream in self._streams:
            features = stream.push(features, lengths, final)
            if stream.layer.stride > 1:
                lengths = -(-lengths // stream.layer.stride)
        return features
