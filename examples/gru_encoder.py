"""An encoder of your own, in one file: frame stacking and a GRU. It streams with no look-ahead.

Use it as `encoder.kind: examples.gru_encoder:GRUEncoder`.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from harness.arrays import IntArray
from harness.nets.encoder import Encoder, EncoderSetup
from harness.settings import Settings


class GRUOptions(Settings):
    layers: int = Field(2, ge=1)
    """Set it in an experiment as `gruencoder.layers`."""


class GRUEncoder(Encoder):
    Options = GRUOptions

    def __init__(self, options: GRUOptions, setup: EncoderSetup) -> None:
        super().__init__(options, setup)
        self.look_ahead_ms = 0
        stacked_size = setup.stride * setup.input_size
        self.gru = nn.GRU(stacked_size, setup.hidden, options.layers, batch_first=True)
        self.output = nn.Sequential(nn.Linear(setup.hidden, setup.width), nn.LayerNorm(setup.width))

    def forward(self, features: Tensor, lengths: IntArray) -> Tensor:
        return self.encode_frames(features, None)[0]

    def create_stream(self) -> "GRUStream":
        return GRUStream(self)

    def encode_frames(self, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """Map [B, T, input_size] features to [B, ⌈T / stride⌉, width] frames and the GRU state."""
        padded = nn.functional.pad(features, (0, 0, 0, -features.shape[1] % self.stride))
        hidden, state = self.gru(padded.unflatten(1, (-1, self.stride)).flatten(2), state)
        return self.output(hidden), state


class GRUStream:
    """Keeps the GRU's state, and the input frames that do not yet fill an output frame."""

    def __init__(self, encoder: GRUEncoder) -> None:
        self.encoder = encoder
        self.pending: list[Tensor] = []
        self.state: Tensor | None = None

    def push(self, features: Tensor, lengths: IntArray, final: bool) -> Tensor | None:
        features = torch.cat([*self.pending, features], 1)
        ready_count = features.shape[1] - (0 if final else features.shape[1] % self.encoder.stride)
        self.pending = [features[:, ready_count:]]
        if not ready_count:
            return None
        frames, self.state = self.encoder.encode_frames(features[:, :ready_count], self.state)
        return frames
