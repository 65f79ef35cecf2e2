"""A bidirectional LSTM. It needs the whole utterance."""

from typing import Any

import torch
from torch import Tensor

from harness.nets.encoders import KindTraits, LayerShape
from harness.nets.encoders.lstm import LSTMLayer
from harness.nets.streaming_layer import StreamingLayer

TRAITS = KindTraits(default_depth=3, is_bidirectional=True)


class BLSTMLayer(LSTMLayer):
    needs_whole_utterance = True
    needs_mask = True

    def _run_lstms(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        assert present is not None
        # Reversing each utterance within its length is much faster on a CPU than packing.
        positions = torch.arange(frames.shape[1], device=frames.device)
        reversed_indices = (present.sum(1, keepdim=True) - 1 - positions).clamp(min=0)[..., None]
        backward = self.lstms[1](frames.take_along_dim(reversed_indices, 1))[0].take_along_dim(
            reversed_indices, 1
        )
        return torch.cat([self.lstms[0](frames)[0], backward], 2), None


def layer(shape: LayerShape) -> list[StreamingLayer]:
    return [BLSTMLayer(shape, directions=2)]
