"""The frozen layers of a pretrained encoder, as a front end."""

import copy
import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from harness.arrays import IntArray
from harness.data.front_end import FrontEnd
from harness.nets.pretrained.loading import (
    SEGMENT_FRAMES,
    PretrainedNetwork,
    load_verified_network,
)
from harness.nets.pretrained.spec import PRETRAINED_FRAME_MS, PretrainedSpec
from harness.nets.pretrained.stems import FRAME_SAMPLES, STEM_CLASSES
from harness.nets.self_attention import merge_heads

PADDING_MULTIPLE = 25  # frames; with full context, utterances of equal padded length are batched
NETWORK_LOCK = threading.Lock()  # the feature cache calls a front end from several threads


class ChunkState(NamedTuple):
    """The past of a batch of streams.

    Attributes:
        frame_count: Frames released so far.
        position: Of those, the frames in the current attention segment.
        keys_and_values: For each layer index, [2, B, H, position, D].
    """

    frame_count: int
    position: int
    keys_and_values: dict[int, Tensor]


class PretrainedFrontEnd(FrontEnd):
    """Runs the frozen layers chunk by chunk, so cached and live frames are the same computation.

    A chunk attends to itself, to its look-ahead, and to the cached keys and values of the past.
    The look-ahead frames are computed again with the next chunk, so right context does not grow
    with depth. Attention restarts every 30 s, with or without chunks.

    Args:
        spec: The pretrained model. Its weights are loaded on first use.
        layer_count: The frozen layers.
        chunk_ms: The chunk size, or None for full context.
        look_ahead_ms: The audio after a chunk that it attends to.
        is_final: Whether no pretrained layer follows, so that the output is normalized.
    """

    frame_samples = FRAME_SAMPLES
    is_expensive = True

    def __init__(
        self,
        spec: PretrainedSpec,
        layer_count: int,
        chunk_ms: int | None,
        look_ahead_ms: int,
        is_final: bool = True,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.layer_count = layer_count
        self.feature_size = spec.width
        self.is_normalized = is_final
        self.step_samples = None
        if chunk_ms:
            self.step_samples = chunk_ms // PRETRAINED_FRAME_MS * FRAME_SAMPLES
            self.left_samples = STEM_CLASSES[spec.model_type].left_context * FRAME_SAMPLES
            self.right_samples = look_ahead_ms // PRETRAINED_FRAME_MS * FRAME_SAMPLES
        self.cache_key = (spec.fingerprint, layer_count, chunk_ms, self.right_samples, is_final)
        self._networks: list[PretrainedNetwork] = []  # a list keeps it out of the state dict

    def load_network(self, device: torch.device) -> PretrainedNetwork:
        with NETWORK_LOCK, torch.inference_mode(False):
            if not self._networks:
                self._networks.append(load_verified_network(self.spec))
            network = self._networks[0]
            if next(network.parameters()).device != device:
                self._networks[0] = network = copy.deepcopy(network).to(device)
        return network

    def forward(self, window: Tensor, sample_counts: IntArray, state: Any) -> tuple[Tensor, Any]:
        network = self.load_network(window.device)
        if self.step_samples is None:
            return self._encode_utterances(network, window, sample_counts), None
        context = self.left_samples + self.right_samples
        chunks = []
        state = state or ChunkState(0, 0, {})
        for samples in window.unfold(1, self.step_samples + context, self.step_samples).unbind(1):
            frames, state = self._encode_chunk(network, samples, state)
            chunks.append(frames)
        return torch.cat(chunks, 1), state

    def _encode_chunk(
        self, network: PretrainedNetwork, samples: Tensor, state: ChunkState
    ) -> tuple[Tensor, ChunkState]:
        left_frames = self.left_samples // FRAME_SAMPLES
        block_frames = samples.shape[1] // FRAME_SAMPLES - left_frames
        chunk_frames = block_frames - self.right_samples // FRAME_SAMPLES
        if state.position + block_frames > SEGMENT_FRAMES:
            state = ChunkState(state.frame_count, 0, {})
        past_frames = min(left_frames, state.frame_count)
        samples = samples[:, (left_frames - past_frames) * FRAME_SAMPLES :]
        frames = network.stem(samples, past_frames, state.position)
        position = state.position + chunk_frames
        cache = state.keys_and_values
        frames = self._run_layers(network, frames, cache, position)[:, :chunk_frames]
        return frames, ChunkState(state.frame_count + chunk_frames, position, cache)

    def _encode_utterances(
        self, network: PretrainedNetwork, samples: Tensor, sample_counts: IntArray
    ) -> Tensor:
        """Each utterance is padded by its own length alone, so its batch does not change it."""
        frame_counts = self.count_frames(np.maximum(sample_counts, 1))
        padded_counts = -(-frame_counts // PADDING_MULTIPLE) * PADDING_MULTIPLE
        output_count = samples.shape[1] // FRAME_SAMPLES
        samples = pad(samples, (0, PADDING_MULTIPLE * FRAME_SAMPLES))
        output = samples.new_zeros(len(samples), output_count + PADDING_MULTIPLE, self.feature_size)
        for start in range(0, padded_counts.max(), SEGMENT_FRAMES):
            ends = np.minimum(padded_counts, start + SEGMENT_FRAMES)
            for end in np.unique(ends[ends > start]).tolist():
                rows = np.flatnonzero(ends == end).tolist()
                segment = samples[rows, start * FRAME_SAMPLES : end * FRAME_SAMPLES]
                output[rows, start:end] = self._run_layers(network, network.stem(segment, 0, 0))
        return output[:, :output_count]

    def _run_layers(
        self,
        network: PretrainedNetwork,
        frames: Tensor,
        cache: dict[int, Tensor] | None = None,
        cached_count: int = 0,
    ) -> Tensor:
        """Attend to `frames` and to `cache`, and leave the first `cached_count` frames in it."""

        def attend_with_cache(index: int, queries: Tensor, *keys_and_values: Tensor) -> Tensor:
            stacked = torch.stack(keys_and_values)
            if cache is not None:
                stacked = torch.cat([cache[index], stacked], 3) if index in cache else stacked
                cache[index] = stacked[:, :, :, :cached_count]
            return merge_heads(scaled_dot_product_attention(queries, stacked[0], stacked[1]))

        for index in range(self.layer_count):
            frames = network.layers[index](frames, partial(attend_with_cache, index))
        frames = network.stem.final_norm(frames) if self.is_normalized else frames
        return frames.half().float()  # the precision of the feature cache
