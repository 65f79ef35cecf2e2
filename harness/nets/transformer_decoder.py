"""A pre-norm Transformer decoder, which trains and rescores in parallel over labels.

Self-attention has linear distance penalties (ALiBi). Cross-attention locates a label in one of two
ways. Either labels and frames carry sinusoidal positions, or the decoder is anchored: each step is
given the frame of the previous label, and each head has a learned penalty on the distance from it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from harness.data.tokens import START_ID
from harness.nets.attention import MASKED_LOGIT, create_sinusoidal_positions
from harness.search.memory import View

HEAD_COUNT = 4
SELF_ATTENTION_SLOPES = (1.0, 0.5, 0.25, 0.06)  # nats per label, for each head
# The initial penalties of each head in nats per second, before and after the anchor.
ANCHOR_SLOPES = ((12.0, 8.0, 4.0, 2.0), (4.0, 8.0, 2.0, 1.0))
MAX_PENALTY = 30.0  # keeps attention weights above the denormal range, which is slow on CPUs


class KeysAndValues(NamedTuple):
    """One attention layer's projections, each [rows, heads, length, head size]."""

    keys: Tensor
    values: Tensor


class EncoderMemory(NamedTuple):
    """What cross-attention reads of S utterances."""

    layers: list[KeysAndValues]
    mask: Tensor  # [S, 1, 1, T] term of the energies, `MASKED_LOGIT` for padding


class DecoderOutput(NamedTuple):
    """The decoder's output for N steps of R rows.

    Attributes:
        log_probs: [R, N, V] log-probabilities of the next symbol.
        alignment: [R, N, T] weights of the last layer's first cross-attention head.
        cache: Each layer's self-attention keys and values, including these steps.
    """

    log_probs: Tensor
    alignment: Tensor
    cache: tuple[KeysAndValues, ...]


class RowLayout:
    """Arranges the steps of R rows by utterance, so that no utterance's frames are copied.

    Args:
        streams: [R] ascending utterance indices, or None if row r belongs to utterance r.
        stream_count: The number S of utterances.
    """

    def __init__(self, streams: Tensor | None, stream_count: int) -> None:
        self._index = None
        if streams is not None:
            ranks = torch.arange(len(streams), device=streams.device)
            ranks -= torch.searchsorted(streams, streams)
            self._index = streams, ranks
            self._shape = stream_count, int(ranks.max()) + 1

    def group_rows(self, rows: Tensor) -> Tensor:
        """Map [R, N, ...] to [S, K × N, ...], where an utterance has at most K rows."""
        if self._index is None:
            return rows
        grouped = rows.new_zeros(*self._shape, *rows.shape[1:])
        return grouped.index_put_(self._index, rows).flatten(1, 2)

    def select_rows(self, grouped: Tensor) -> Tensor:
        """Invert `group_rows`."""
        if self._index is None:
            return grouped
        return grouped.unflatten(1, (self._shape[1], -1))[self._index]


def _split_heads(vectors: Tensor, part_count: int) -> tuple[Tensor, ...]:
    """Map [R, N, part_count × size] to `part_count` tensors of [R, heads, N, head size]."""
    return vectors.unflatten(2, (part_count, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4).unbind()


def _compute_attention(
    queries: Tensor, source: KeysAndValues, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return [R, N, size] context vectors, and the [R, heads, N, length] weights."""
    energies = (queries * queries.shape[-1] ** -0.5) @ source.keys.mT
    weights = (energies + bias).softmax(-1)
    return (weights @ source.values).transpose(1, 2).flatten(2), weights


class DecoderLayer(nn.Module):
    """Self-attention, cross-attention and a feed-forward block, each with a residual path."""

    def __init__(self, width: int, size: int, dropout: float, is_anchored: bool) -> None:
        super().__init__()
        self.self_input = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.self_output = nn.Linear(size, size)
        self.cross_query = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, size))
        self.cross_source = nn.Linear(width, 2 * size, bias=False)
        self.cross_output = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.SiLU(), nn.Linear(2 * size, size)
        )
        self.dropout = nn.Dropout(dropout)
        if is_anchored:  # flat, so that weight decay leaves it alone
            self.log_slopes = nn.Parameter(torch.tensor(ANCHOR_SLOPES).log().flatten())

    def attend_to_labels(
        self, hidden: Tensor, bias: Tensor, past: KeysAndValues | None
    ) -> tuple[Tensor, KeysAndValues]:
        """Return [R, N, size] `hidden` after self-attention, and `past` extended by its steps."""
        queries, keys, values = _split_heads(self.self_input(hidden), 3)
        if past is not None:
            keys = torch.cat([past.keys, keys], 2)
            values = torch.cat([past.values, values], 2)
        source = KeysAndValues(keys, values)
        context, _ = _compute_attention(queries, source, bias)
        return hidden + self.dropout(self.self_output(context)), source

    def attend_to_frames(
        self, hidden: Tensor, source: KeysAndValues, bias: Tensor, layout: RowLayout
    ) -> tuple[Tensor, Tensor]:
        """Return `hidden` after the rest of the layer, and the grouped cross-attention weights."""
        (queries,) = _split_heads(layout.group_rows(self.cross_query(hidden)), 1)
        context, weights = _compute_attention(queries, source, bias)
        hidden = hidden + self.dropout(self.cross_output(layout.select_rows(context)))
        return hidden + self.dropout(self.feed_forward(hidden)), weights

    def compute_anchor_penalty(self, distances: Tensor) -> Tensor:
        """Map [S, 2, Q, T] seconds before and after the anchors to [S, heads, Q, T] nats."""
        slopes = self.log_slopes.exp().view(2, HEAD_COUNT).T.expand(len(distances), -1, -1)
        penalty = torch.bmm(slopes, distances.flatten(2)).clamp(max=MAX_PENALTY)
        return penalty.unflatten(2, distances.shape[2:])


class TransformerDecoder(nn.Module):
    """The decoder of `two_pass`, and optionally of `las` and `hybrid`.

    Args:
        vocabulary: The number of token ids.
        width: The size of an encoder frame.
        frame_ms: The duration of an encoder frame.
        size: The model dimension, a multiple of `HEAD_COUNT`.
        layer_count: The number of layers.
        dropout: The dropout rate on each residual branch.
        is_anchored: Whether `forward` takes anchors, instead of absolute positions.
    """

    layers: Any  # a ModuleList of DecoderLayer
    self_slopes: Tensor

    def __init__(
        self,
        vocabulary: int,
        width: int,
        frame_ms: int,
        size: int,
        layer_count: int,
        dropout: float,
        is_anchored: bool,
    ) -> None:
        super().__init__()
        self.is_anchored = is_anchored
        self.frame_ms = frame_ms
        self.embed = nn.Embedding(vocabulary, size)
        self.layers = nn.ModuleList(
            DecoderLayer(width, size, dropout, is_anchored) for _ in range(layer_count)
        )
        self.output = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, vocabulary))
        slopes = torch.tensor(SELF_ATTENTION_SLOPES)[:, None, None]
        self.register_buffer("self_slopes", slopes, persistent=False)

    def create_memory(self, frames: Tensor, present: Tensor) -> EncoderMemory:
        """Project [S, T, width] `frames`, whose [S, T] mask `present` is false for padding."""
        if not self.is_anchored:
            frames = frames + create_sinusoidal_positions(frames)
        layers = [
            KeysAndValues(*map(Tensor.contiguous, _split_heads(layer.cross_source(frames), 2)))
            for layer in self.layers
        ]
        return EncoderMemory(layers, torch.where(present, 0.0, MASKED_LOGIT)[:, None, None])

    def forward(
        self,
        inputs: Tensor,
        memory: EncoderMemory,
        anchors: Tensor | None = None,
        streams: Tensor | None = None,
        cache: tuple[KeysAndValues, ...] | None = None,
    ) -> DecoderOutput:
        """Run N steps of R rows.

        Args:
            inputs: [R, N] previous symbol at each step.
            memory: The result of `create_memory`.
            anchors: [R, N] frame of each previous symbol. Only an anchored decoder reads them.
            streams: [R] ascending index of each row's utterance. By default, R is S.
            cache: The `cache` of the earlier steps, if any.
        """
        step_count = inputs.shape[1]
        past_count = cache[0].keys.shape[2] if cache else 0
        layout = RowLayout(streams, len(memory.mask))
        hidden = self.embed(inputs)
        if self.is_anchored:
            assert anchors is not None
            distances = self._compute_distances(layout.group_rows(anchors), memory.mask.shape[3])
        else:
            hidden = hidden + create_sinusoidal_positions(hidden, past_count)
        self_bias = self._create_self_bias(past_count, step_count)
        new_cache = []
        for index, layer in enumerate(self.layers):
            hidden, past = layer.attend_to_labels(
                hidden, self_bias, cache[index] if cache else None
            )
            new_cache.append(past)
            bias = memory.mask
            if self.is_anchored:
                bias = bias - layer.compute_anchor_penalty(distances)
            hidden, weights = layer.attend_to_frames(hidden, memory.layers[index], bias, layout)
        log_probs = self.output(hidden).float().log_softmax(-1)
        return DecoderOutput(log_probs, layout.select_rows(weights[:, 0]), tuple(new_cache))

    def compute_alignment(self, frames: Tensor, present: Tensor, labels: Tensor) -> Tensor:
        """Return the [S, U + 1, T] alignment that a search has along [S, U] `labels`.

        `frames` and `present` are those of `create_memory`.
        """
        memory = self.create_memory(frames, present)
        anchors = labels.new_zeros(len(labels), 1)
        cache = None
        alignments = []
        for inputs in prepend_start(labels).split(1, 1):
            _, alignment, cache = self(inputs, memory, anchors, cache=cache)
            anchors = find_median_frames(alignment)
            alignments.append(alignment)
        return torch.cat(alignments, 1)

    def _compute_distances(self, anchors: Tensor, frame_count: int) -> Tensor:
        """Return how many seconds each frame lies before and after each anchor, [S, 2, Q, T]."""
        frame_index = torch.arange(frame_count, device=anchors.device, dtype=torch.float32)
        seconds = (frame_index - anchors[..., None]) * (self.frame_ms / 1000)
        return torch.stack([-seconds, seconds], 1).relu_()

    def _create_self_bias(self, past_count: int, step_count: int) -> Tensor:
        """Return the causal [heads, N, past_count + N] term of the self-attention energies."""
        step_index = torch.arange(past_count + step_count, device=self.self_slopes.device)
        lags = step_index[past_count:, None] - step_index
        penalty = (self.self_slopes * lags).clamp(max=MAX_PENALTY)
        return torch.where(lags >= 0, -penalty, MASKED_LOGIT)


def prepend_start(labels: Tensor) -> Tensor:
    """Return the [R, U + 1] decoder inputs for [R, U] `labels`."""
    return pad(labels, (1, 0), value=START_ID)


def find_median_frames(alignment: Tensor) -> Tensor:
    """Return the [...] median frames of [..., T] attention weights."""
    return (alignment.cumsum(-1) < 0.5).sum(-1)


class TransformerState(NamedTuple):
    """The search state of R hypotheses."""

    streams: Tensor  # [R]
    inputs: Tensor  # [R, 1]
    anchors: Tensor  # [R, 1]
    cache: tuple[KeysAndValues, ...]


class TransformerScorer:
    """Steps `decoder` in a `LabelSearch` over `KeyedFrames`. Each search needs its own.

    A step's anchor is the median of the previous step's alignment.
    """

    def __init__(self, decoder: TransformerDecoder) -> None:
        self._decoder = decoder

    def start(self, view: View) -> TransformerState:
        utterances = View(view.memory, np.arange(len(view.memory.lengths)), 0, view.width)
        self._memory = self._decoder.create_memory(utterances.frames.values, utterances.present)
        keys = self._memory.layers[0].keys
        streams = torch.from_numpy(view.streams).to(keys.device)
        empty = keys.new_zeros(len(streams), HEAD_COUNT, 0, keys.shape[3])
        cache = (KeysAndValues(empty, empty),) * len(self._memory.layers)
        anchors = torch.zeros_like(streams)[:, None]
        return TransformerState(streams, anchors + START_ID, anchors, cache)

    def score(self, state: TransformerState, view: View) -> tuple[Tensor, TransformerState]:
        output = self._decoder(
            state.inputs, self._memory, state.anchors, state.streams, state.cache
        )
        anchors = find_median_frames(output.alignment)
        return output.log_probs[:, 0], state._replace(anchors=anchors, cache=output.cache)

    def feed(self, state: TransformerState, symbols: Tensor) -> TransformerState:
        return state._replace(inputs=symbols[:, None])
