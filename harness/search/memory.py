"""The buffer of received encoder frames, and the views of it that scorers read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.arrays import UNKNOWN_LENGTH, IntArray

# One [..., C] tensor, or a named tuple of such tensors in which unused fields are None.
PreparedFrames = Any


class EncoderFrameBuffer:
    """Prepared encoder frames, indexed by stream and absolute frame index.

    All streams advance together. A stream that has ended is padded.

    Attributes:
        lengths: [S] frame count of each stream, or `UNKNOWN_LENGTH` until it has ended.
        size: The number of frames appended to each stream, including padding and evicted frames.
        closed: Whether all streams have ended.
    """

    def __init__(self, stream_count: int) -> None:
        self.lengths = np.full(stream_count, UNKNOWN_LENGTH)
        self.size = 0
        self.closed = False
        self._evicted_count = 0
        self._chunks: list[Tensor] = []
        # A named tuple's fields are stored side by side, so that one gather serves all of them.
        self._tuple_type: Any = None
        self._field_slices: list[slice | None] = []

    def append(self, frames: PreparedFrames | None, lengths: IntArray, final: bool) -> None:
        """Append [S, T, C] `frames`, and set `lengths` and `closed`."""
        if frames is not None:
            self._chunks.append(frames if isinstance(frames, Tensor) else self._pack_fields(frames))
            self.size += self._chunks[-1].shape[1]
        self.lengths = lengths
        self.closed = final

    def evict_frames_before(self, frame_index: int) -> None:
        """Drop the frames before `frame_index`, which bounds the memory of a long stream."""
        count = min(frame_index, self.size) - self._evicted_count
        if count > 0:
            self._chunks = [] if frame_index >= self.size else [self._join_chunks()[:, count:]]
            self._evicted_count += count

    @property
    def device(self) -> torch.device:
        return self._chunks[0].device

    def gather_frames(self, streams: IntArray, frame_indices: IntArray) -> PreparedFrames:
        """Return the [R, W, C] frames at [R, W] `frame_indices` of [R] `streams`.

        An index outside the buffer is clamped to it.
        """
        frames = self._join_chunks()
        _, length, channels = frames.shape
        offsets = np.minimum(np.maximum(frame_indices - self._evicted_count, 0), length - 1)
        index = torch.from_numpy((streams[:, None] * length + offsets).ravel())
        rows = frames.reshape(-1, channels).index_select(0, index.to(frames.device))
        gathered = rows.view(len(streams), -1, channels)
        if self._tuple_type is None:
            return gathered
        return self._tuple_type._make(
            None if field is None else gathered[..., field] for field in self._field_slices
        )

    def _pack_fields(self, frames: PreparedFrames) -> Tensor:
        self._tuple_type = type(frames)
        self._field_slices = []
        offset = 0
        for field in frames:
            width = 0 if field is None else field.shape[-1]
            self._field_slices.append(None if field is None else slice(offset, offset + width))
            offset += width
        return torch.cat([field for field in frames if field is not None], -1)

    def _join_chunks(self) -> Tensor:
        if len(self._chunks) > 1:
            self._chunks = [torch.cat(self._chunks, 1)]
        elif not self._chunks[0].is_contiguous():  # or every gather would copy the whole buffer
            self._chunks = [self._chunks[0].contiguous()]
        return self._chunks[0]


@dataclass
class View:
    """The frames that R hypotheses read in one step.

    Attributes:
        memory: The buffer that holds the frames.
        streams: [R] stream index of each hypothesis.
        starts: The first frame index, for all hypotheses or as an [R] array.
        width: The number of frames for each hypothesis.
    """

    memory: EncoderFrameBuffer
    streams: IntArray
    starts: IntArray | int
    width: int

    @cached_property
    def _frame_indices(self) -> IntArray:
        return np.asarray(self.starts).reshape(-1, 1) + np.arange(self.width)

    @cached_property
    def frames(self) -> PreparedFrames:
        """[R, width, C] output of `prepare`. Values are finite but arbitrary unless `present`."""
        return self.memory.gather_frames(self.streams, self._frame_indices)

    @cached_property
    def present(self) -> Tensor:
        """[R, width] mask of the frames that have been received and are not padding."""
        received = np.minimum(self.memory.lengths[self.streams], self.memory.size)[:, None]
        present = (self._frame_indices >= 0) & (self._frame_indices < received)
        return torch.from_numpy(present).to(self.memory.device)
