"""The Transformer layer of Whisper and wav2vec2, with its attention left to the caller."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from harness.nets.pretrained.spec import PretrainedSpec
from harness.nets.self_attention import AttentionLayer, split_heads

# Maps [B, H, T, D] queries, and [B, H, left_context + T, D] keys and values, to [B, T, H * D].
AttentionFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class PretrainedLayer(nn.Module):
    def __init__(self, spec: PretrainedSpec) -> None:
        super().__init__()
        self.spec = spec
        self.attention_norm = nn.LayerNorm(spec.width, spec.norm_epsilon)
        self.query = nn.Linear(spec.width, spec.width)
        self.key = nn.Linear(spec.width, spec.width, bias=False)  # a bias cancels in the softmax
        self.value = nn.Linear(spec.width, spec.width)
        self.project = nn.Linear(spec.width, spec.width)
        self.feed_forward_norm = nn.LayerNorm(spec.width, spec.norm_epsilon)
        self.expand = nn.Linear(spec.width, spec.hidden)
        self.shrink = nn.Linear(spec.hidden, spec.width)

    def forward(self, frames: Tensor, attend: AttentionFunction, left_context: int = 0) -> Tensor:
        """Map [B, left_context + T, width] frames to [B, T, width]."""
        inputs = self.attention_norm(frames) if self.spec.is_pre_norm else frames
        projections = (self.query(inputs[:, left_context:]), self.key(inputs), self.value(inputs))
        mixed = attend(*(split_heads(part, self.spec.head_count) for part in projections))
        frames = frames[:, left_context:] + self.project(mixed)
        if self.spec.is_pre_norm:
            return frames + self._apply_feed_forward(self.feed_forward_norm(frames))
        frames = self.attention_norm(frames)
        return self.feed_forward_norm(frames + self._apply_feed_forward(frames))

    def _apply_feed_forward(self, frames: Tensor) -> Tensor:
        return self.shrink(nn.functional.gelu(self.expand(frames)))


class FineTunedLayer(AttentionLayer):
    """A pretrained layer inside the trainable encoder. It looks back `look_back` frames."""

    def __init__(self, spec: PretrainedSpec, look_back: int) -> None:
        super().__init__(look_back)
        self.pretrained = PretrainedLayer(spec)

    def forward(self, frames: Tensor, present: Tensor | None, state: Any) -> tuple[Tensor, Any]:
        assert present is not None
        attend = partial(self.compute_attention, present=present)
        return self.pretrained(frames, attend, self.left_context), None
